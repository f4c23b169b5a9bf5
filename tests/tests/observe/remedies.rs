//! One pass through each feature whose mechanism differs between kernels. Their own suites go
//! deeper, with programs that a virtual machine lacks.

use reaper_tests::{Lab, assert_fits, container_id, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn terminate_ends_an_abandoned_tree_and_spares_its_twin() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let [victim, twin] = ["victim", "twin"].map(|name| {
        let workload = lab.under_adopter(name, "reaping", "./family brood alive 3 1; :");
        lab.wait_for_ready();
        workload
    });
    signal(victim.process("sh").pid, Signal::KILL);
    let finding = lab.finding("abandoned", |finding| finding["count"] == 4);
    let action = lab.json(&["clean", "--yes", "--app-adopter", finding["id"].as_str().unwrap()]);
    assert_fits(&action, json!({"action": "terminate", "result": "done"}));
    wait_until("the tree to go", || victim.processes().len() == 1);
    assert_eq!(twin.processes().len(), 6);
}

#[test]
fn collect_clears_adopted_zombies_on_x86_64_and_is_refused_elsewhere() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.run_under_adopter("leak", "deaf", "./family double-forks 30");
    let finding = lab.finding("unreaped-orphans", |finding| finding["count"] == 30);
    let mut clean = lab.reaper(&["clean", "--yes", finding["id"].as_str().unwrap()]);
    if cfg!(target_arch = "x86_64") {
        // A loaded machine may keep the adopter from stopping in time.
        wait_until("the collection", || clean.output().unwrap().status.success());
        daemon.expect_zombies(&workload, "adopted", 0);
    } else {
        let output = clean.output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(1) && said.contains("x86-64"), "{said}");
    }
    assert_eq!(workload.process("adopter").ns_pid, 1);
}

/// Some kernels count a refusal where the fork was made, and others where the limit is.
#[test]
fn forks_that_a_pods_limit_refuses_count_once_for_its_container() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let pod = lab.scope.child("pod").unwrap();
    pod.set_pids_max(20).unwrap();
    let container = pod.child(&container_id()).unwrap();
    let workload = lab.workload_in(container, &["./family", "refused", "7"]);
    daemon.expect_metric(&workload, "reaper_forks_refused_total", 7);
    lab.scratch.write("again", "");
    daemon.expect_metric(&workload, "reaper_forks_refused_total", 14);
    let labels = [("cgroup", workload.path()), ("limit_cgroup", pod.path())];
    daemon.wait_for_metric("reaper_pids_max", &labels, 20);
    daemon.wait_for_metric("reaper_pids_current", &labels, 20);
    lab.finding_in(&workload, "pid-pressure");
}

#[test]
fn an_orphan_that_holds_a_pipe_is_found_with_its_reader() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.under_adopter("held", "reaping", "./family orphan exited | cat");
    let finding = lab.finding("output-held", |_| true);
    assert_eq!(finding["culprit"]["pid"], workload.process("family").pid);
    assert_eq!(finding["reader"]["pid"], workload.process("cat").pid);
}

#[test]
fn run_ends_what_its_command_leaves() {
    needs!();
    let lab = Lab::default().with_families();
    lab.scratch.reaper();
    let workload = lab.family("job", "deaf", "stay");
    let script = "./reaper run --fail-on-leak --grace 0s -- ./family orphan detached";
    assert_eq!(lab.run_in(&workload, script).code(), Some(123));
    assert_eq!(workload.processes().len(), 2);
}

/// A runtime removes the cgroup at once, so only the kernel programs can read its last refusal.
#[test]
fn a_refusal_that_ends_a_container_counts_for_it_and_for_no_later_one_in_its_pod() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let pod = lab.scope.child("pod").unwrap();
    pod.set_pids_max(20).unwrap();
    let sidecar = lab.workload_in(pod.child(&container_id()).unwrap(), &["sleep", "9000"]);
    let script = "while :; do sleep 9000 & done";
    let mut crashed = lab.workload_in(pod.child(&container_id()).unwrap(), &["sh", "-c", script]);
    crashed.container.init.wait().unwrap();
    let path = crashed.path().to_owned();
    drop(crashed);
    daemon.wait_for_metric("reaper_forks_refused_total", &[("cgroup", &path)], 1);
    let next = lab.workload_in(pod.child(&container_id()).unwrap(), &["sleep", "9000"]);
    lab.expect_only_finding(
        json!({"kind": "pid-pressure", "cgroup": path, "culprit": {"name": "sh"}}),
    );
    for innocent in [&sidecar, &next] {
        assert_eq!(lab.row(innocent)["tasks"]["refused"], 0);
    }
}

/// The kernel's structures for these differ from version to version.
#[test]
fn a_users_limit_and_a_held_lock_are_read() {
    needs!();
    let lab = Lab::default().with_families();
    let _daemon = lab.daemon();
    let uid = 2_000_000 + std::process::id();
    let user = lab.family("user", "reaping", &format!("fill-user-limit {uid}"));
    lab.finding_in(&user, "pid-pressure");
    assert_fits(
        &lab.row(&user)["tasks"],
        json!({"limit": "RLIMIT_NPROC", "current": 20, "max": 20}),
    );
    let lock = lab.family("lock", "reaping", "inherit-lock");
    assert_fits(&lab.finding_in(&lock, "lock-held"), json!({"count": 1, "ports": [8000]}));
}
