//! A daemon in a PID and cgroup namespace of its own, as on a kind node.

use reaper_tests::{
    Container, Lab, ProcessRow, assert_fits, needs, processes_in, signal, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

/// Starts the daemon, and then runs `script` in the cgroup `/job` once the file `go` is there.
/// The lab's own commands reach that daemon through its socket.
fn start_node(lab: &Lab, script: &str) -> Container {
    lab.scratch.reaper();
    let version = if lab.scope.directory().join("cgroup.controllers").exists() { "2" } else { "1" };
    let script = format!(
        "./reaper daemon --cgroup cgroup --socket reaper.sock --config reaper.toml \
             --audit-log audit.jsonl --state-dir state --zombie-grace 1s 2>daemon.log &
         until [ -e go ]; do sleep 0.05; done
         mkdir cgroup/job && echo 0 >cgroup/job/cgroup.procs && cat /proc/self/cgroup >cgroups
         {script}"
    );
    let init = lab.command(&["./adopter", "node", version, "sh", "-c", &script]);
    let node = Container::start(&lab.scope, init).unwrap();
    lab.scratch.wait_for_text("daemon.log", "ready:");
    node
}

fn oldest_of_family(node: &Container) -> ProcessRow {
    processes_in(node).into_iter().find(|row| row.comm == "family").unwrap()
}

#[test]
fn it_reports_the_numbers_and_paths_that_are_seen_there() {
    needs!();
    let lab = Lab::default().with_families();
    let host = start_node(&lab, "./family orphan failed; ./family double-forks 3; sleep 600");
    let watch = lab.watch(&[]);
    lab.scratch.write("go", "");
    let event = watch.wait_for("reparent", |event| event["cause"] == "parent-failed");
    assert!(lab.scratch.read("cgroups").contains(":/job\n"));
    let orphan = oldest_of_family(&host);
    assert_fits(&event, json!({"pid": orphan.ns_pid, "ns_pid": orphan.ns_pid, "cgroup": "/job"}));
    assert_fits(&event, json!({"to": {"pid": 1, "name": "adopter"}, "adopter": "host-init"}));

    let finding = lab.finding("unreaped-orphans", |finding| finding["count"] == 3);
    let zombies: Vec<_> = processes_in(&host)
        .into_iter()
        .filter(ProcessRow::is_zombie)
        .map(|row| row.ns_pid)
        .collect();
    assert_fits(&finding, json!({"cgroup": "/job", "pids": zombies}));
    assert_fits(&lab.node(1), json!({"name": "adopter", "cgroup": "/"}));
}

/// Only in a namespace of its own can a test choose a PID that the daemon sees.
#[test]
fn a_reused_pid_inherits_nothing() {
    needs!();
    let lab = Lab::default().with_families();
    let script = "./family orphan killed
                  until [ -s pid ]; do sleep 0.05; done
                  exec ./family with-pid $(cat pid)";
    let host = start_node(&lab, script);
    let watch = lab.watch(&[]);
    lab.scratch.write("go", "");
    watch.wait_for("reparent", |event| event["cause"] == "parent-killed");
    let first = oldest_of_family(&host);
    signal(first.pid, Signal::TERM);
    wait_until("a zombie", || lab.node(first.ns_pid)["state"] == "zombie");
    signal(host.pid(), Signal::USR1);
    wait_until("its reap", || processes_in(&host).iter().all(|row| row.pid != first.pid));
    lab.scratch.write("pid", first.ns_pid.to_string());
    lab.wait_for_ready();

    let second = lab.node(first.ns_pid);
    assert_fits(&second, json!({"state": "alive", "parentage": "own"}));
    assert_fits(&second, json!({"orphaned": null, "ended": null}));
    assert_eq!(second["birth_parent"]["pid"], oldest_of_family(&host).ns_pid);
    assert_eq!(watch.events("reparent").len(), 1);
}
