//! Real programs: Chromium, make, runc and promtool.

use std::collections::HashSet;
use std::fs::File;
use std::process::Command;

use reaper_tests::{Hierarchies, Runc, Workload, needs, wait_until};
use serde_json::{Value, json};

use crate::stage::{Stage, assert_has, await_ready, install_fixture, lab_on, run, start};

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

fn probe_with_chromium(stage: &Stage, init: &[&str]) -> (Workload, Vec<Value>) {
    stage.lab.scratch.write("monitor.sh", MONITOR);
    let command = ["sh", "-c", "sh monitor.sh; exec sleep infinity"];
    let workload = stage.lab.workload("monitor", &[init, &command].concat());
    await_ready(&stage.lab);
    stage.catch_up();
    let events = stage.reparents(&workload);
    let killed = events.iter().filter(|event| event["sender"]["name"] == "monitor.sh");
    let browsers: HashSet<_> = killed
        .inspect(|event| assert_has(event, json!({"cause": "parent-killed", "signal": "SIGKILL"})))
        .map(|event| &event["from"]["pid"])
        .collect();
    assert_eq!(browsers.len(), 2, "{events:#?}");
    let crashpads = events.iter().filter(|event| {
        event["cause"] == "detached" && event["name"].as_str().unwrap().contains("crashpad")
    });
    assert_eq!(crashpads.count(), 4, "{events:#?}");
    events.iter().for_each(|event| assert_has(event, json!({"to": {"ns_pid": 1}})));
    (workload, events)
}

#[test]
fn a_killed_chromium_leaves_zombies_under_a_deaf_init() {
    needs!("chromium", "pgrep");
    let stage = Stage::new();
    let (workload, events) = probe_with_chromium(&stage, &["./adopter", "deaf"]);
    wait_until("the last threads to end", || {
        workload.processes().len() == workload.zombies().len() + 2
    });
    let zombies: HashSet<_> = workload.zombies().iter().map(|row| u64::from(row.pid)).collect();
    let events = stage.expect_reparents(&workload, zombies.len().max(events.len()));
    assert_eq!(zombies, events.iter().map(|event| event["pid"].as_u64().unwrap()).collect());
    stage.expect_zombies(&workload, "adopted", zombies.len());
    stage.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn a_killed_chromium_leaves_orphans_but_no_zombies_under_tini() {
    needs!("chromium", "pgrep", "tini");
    let stage = Stage::new();
    let (workload, _) = probe_with_chromium(&stage, &["tini", "--"]);
    stage.expect_zombies(&workload, "adopted", 0);
    stage.expect_metric(&workload, "reaper_orphans", 0);
    wait_until("no finding", || stage.lab.findings().is_empty());
}

#[test]
fn a_parallel_build_orphans_nothing() {
    needs!("make", "gcc");
    let stage = Stage::new();
    let makefile = "all: $(patsubst %,%.o,$(shell seq 100))\n\tgcc -shared -o all.so $^\n\
                    %.c:\n\techo 'int f$*(void) { return 0; }' | cat >$@\n\
                    %.o: %.c\n\tgcc -pipe -c $< && test -s $@\n";
    stage.lab.scratch.write("Makefile", makefile);
    let workload = run(&stage.lab, "build", "reaping", "make -s -j8");
    stage.expect_reparents(&workload, 0);
    let row = stage.row(&workload);
    assert!(row["forks"].as_u64().unwrap() > 700 && row["zombies"] == 0, "{row}");
}

#[test]
fn runc_starts_containers_and_probes_with_hand_overs_only() {
    needs!("runc");
    // On a hybrid host runc picks a place of its own in the v2 hierarchy.
    let lab = lab_on(Hierarchies::PidsOnly);
    let (_daemon, watch) = (lab.daemon(), lab.watch(&["--all"]));
    let shim = lab.scratch.install("observe-fixture", "containerd-shim");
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
    let canary = start(&lab, "canary", "reaping", "./family orphan exited");
    watch.wait_for("reparent", |event| event["cgroup"] == canary.path());
    let mut events = watch.events("reparent");
    events.retain(|event| event["cgroup"] != canary.path());
    events.iter().for_each(|event| assert_has(event, json!({"cause": "handover"})));
    assert!(events.iter().any(|event| event["to"]["name"] == "containerd-shim"), "{events:#?}");
    for row in lab.json(&["status", "--all"])["workloads"].as_array().unwrap() {
        if row["cgroup"] != canary.path() {
            assert_has(row, json!({"reparents": 0, "orphans": 0, "zombies": 0}));
        }
    }
}

#[test]
fn promtool_accepts_the_metrics_whatever_things_are_called() {
    needs!("promtool");
    let stage = Stage::new();
    let name = "q\"\\n} 1\n#\u{e9}";
    install_fixture(&stage.lab, name);
    let init = [
        &format!("./{name}"),
        "deaf",
        "sh",
        "-c",
        "./family double-forks 2; ./family orphan failed",
    ];
    let _workload = stage.lab.workload("a\"b\\x2d{c}", &init);
    stage.daemon.wait_for_metric("reaper_finding_info", &[("kind", "unreaped-orphans")], 1);
    stage.daemon.wait_for_metric("reaper_finding_info", &[("kind", "abandoned")], 1);
    let scrape = stage.lab.scratch.write("scrape", stage.daemon.metrics().0);
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "metrics"]).stdin(File::open(scrape).unwrap()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
