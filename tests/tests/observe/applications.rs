//! Real programs: Chromium, make, runc and promtool.

use std::collections::HashSet;
use std::fs::File;
use std::process::Command;

use reaper_tests::{Hierarchies, Lab, Runc, Watch, Workload, assert_fits, needs, wait_until};
use serde_json::{Value, json};

/// Twice: starts a browser, waits for its page, and kills only the top process.
const MONITOR: &str = r#"
for probe in 1 2; do
    chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
        --disable-background-networking --disable-component-update --disable-sync \
        --user-data-dir="profile-$probe" --remote-debugging-port=0 about:blank &
    until [ -s "profile-$probe/DevToolsActivePort" ] && pgrep -f -- --type=renderer; do
        sleep 0.2
    done
    kill -KILL $!
    wait $!
    while pgrep -r D,R,S chrom; do sleep 0.2; done
done
: >ready
"#;

fn probe_with_chromium(lab: &Lab, watch: &Watch, init: &[&str]) -> (Workload, Vec<Value>) {
    lab.scratch.write("monitor.sh", MONITOR);
    let command = ["sh", "-c", "sh monitor.sh; exec sleep infinity"];
    let workload = lab.workload("monitor", &[init, &command].concat());
    lab.wait_for_ready();
    lab.catch_up(watch);
    let events = watch.events_in(&workload, "reparent");
    let killed = events.iter().filter(|event| event["sender"]["name"] == "monitor.sh");
    let browsers: HashSet<_> = killed
        .inspect(|event| assert_fits(event, json!({"cause": "parent-killed", "signal": "SIGKILL"})))
        .map(|event| &event["from"]["pid"])
        .collect();
    assert_eq!(browsers.len(), 2, "{events:#?}");
    let crashpads = events.iter().filter(|event| {
        event["cause"] == "detached" && event["name"].as_str().unwrap().contains("crashpad")
    });
    assert_eq!(crashpads.count(), 4, "{events:#?}");
    events.iter().for_each(|event| assert_fits(event, json!({"to": {"ns_pid": 1}})));
    (workload, events)
}

#[test]
fn a_killed_chromium_leaves_zombies_under_a_deaf_init() {
    needs!("chromium", "pgrep");
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let (workload, events) = probe_with_chromium(&lab, &watch, &["./adopter", "deaf"]);
    wait_until("the last threads to end", || {
        workload.processes().len() == workload.zombies().len() + 2
    });
    let zombies: HashSet<_> = workload.zombies().iter().map(|row| u64::from(row.pid)).collect();
    let events = lab.expect_reparents(&watch, &workload, zombies.len().max(events.len()));
    assert_eq!(zombies, events.iter().map(|event| event["pid"].as_u64().unwrap()).collect());
    daemon.expect_zombies(&workload, "adopted", zombies.len());
    daemon.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn a_killed_chromium_leaves_orphans_but_no_zombies_under_tini() {
    needs!("chromium", "pgrep", "tini");
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let (workload, _) = probe_with_chromium(&lab, &watch, &["tini", "--"]);
    daemon.expect_zombies(&workload, "adopted", 0);
    daemon.expect_metric(&workload, "reaper_orphans", 0);
    wait_until("no finding", || lab.findings().is_empty());
}

#[test]
fn a_parallel_build_orphans_nothing() {
    needs!("make", "gcc");
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let makefile = "all: $(patsubst %,%.o,$(shell seq 100))\n\tgcc -shared -o all.so $^\n\
                    %.c:\n\techo 'int f$*(void) { return 0; }' | cat >$@\n\
                    %.o: %.c\n\tgcc -pipe -c $< && test -s $@\n";
    lab.scratch.write("Makefile", makefile);
    let workload = lab.run_under_adopter("build", "reaping", "make -s -j8");
    lab.expect_reparents(&watch, &workload, 0);
    let row = lab.row(&workload);
    assert!(row["forks"].as_u64().unwrap() > 700 && row["zombies"] == 0, "{row}");
}

#[test]
fn runc_starts_containers_and_probes_with_hand_overs_only() {
    needs!("runc");
    // On a hybrid host runc picks a place of its own in the v2 hierarchy.
    let lab = Lab::on(Hierarchies::PidsOnly).with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&["--all"]));
    let shim = lab.install_family_as("containerd-shim");
    let (runtime, shims) = (lab.scope.child("runtime").unwrap(), lab.scope.child("shims").unwrap());
    let container = Runc::start(&runtime, &lab.scratch, &["sleep", "600"], None);
    for _ in 0..3 {
        let mut probe = container.exec(&["sh", "-c", "sleep 0.3; true"]);
        assert!(probe.status().unwrap().success());
        // As under containerd: runc exits at once, and the shim collects the probe.
        let mut detached = Command::new(&shim);
        detached.args(["shim", "runc"]).current_dir(probe.get_current_dir().unwrap());
        for argument in probe.get_args() {
            detached.arg(argument).args((argument == "exec").then_some("--detach"));
        }
        shims.adopt(&mut detached).unwrap();
        assert!(detached.status().unwrap().success());
    }
    let canary = lab.under_adopter("canary", "reaping", "./family orphan exited");
    watch.wait_for("reparent", |event| event["cgroup"] == canary.path());
    let mut events = watch.events("reparent");
    events.retain(|event| event["cgroup"] != canary.path());
    events.iter().for_each(|event| assert_fits(event, json!({"cause": "handover"})));
    assert!(events.iter().any(|event| event["to"]["name"] == "containerd-shim"), "{events:#?}");
    for row in lab.json(&["status", "--all"])["workloads"].as_array().unwrap() {
        if row["cgroup"] != canary.path() {
            assert_fits(row, json!({"reparents": 0, "orphans": 0, "zombies": 0}));
        }
    }
}

#[test]
fn promtool_accepts_the_metrics_whatever_things_are_called() {
    needs!("promtool");
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let name = "q\"\\n} 1\n#\u{e9}";
    lab.install_family_as(name);
    let init = [
        &format!("./{name}"),
        "deaf",
        "sh",
        "-c",
        "./family double-forks 2; ./family orphan failed",
    ];
    let _workload = lab.workload("a\"b\\x2d{c}", &init);
    daemon.wait_for_metric("reaper_finding_info", &[("kind", "unreaped-orphans")], 1);
    daemon.wait_for_metric("reaper_finding_info", &[("kind", "abandoned")], 1);
    let scrape = lab.scratch.write("scrape", daemon.metrics().0);
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "metrics"]).stdin(File::open(scrape).unwrap()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
