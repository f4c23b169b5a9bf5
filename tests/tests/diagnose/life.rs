//! Findings open, change and resolve, and `explain` tells their story.

use reaper_tests::{
    ABANDON_A_SLEEP, LEAK_A_ZOMBIE, Lab, Watch, assert_fits, container_id, fits, needs, signal,
    wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Makes twenty zombies at each SIGUSR1, and collects them all at SIGUSR2.
const PARENT: &str = "
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2]); open('up', 'w'); children = []
while True:
    if signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1:
        children += [os.fork() or os._exit(0) for _ in range(1 if not children else 20)]
    else:
        while children: os.waitpid(children.pop(), 0)
";

#[track_caller]
fn change(watch: &Watch, change: &str, finding: Value) -> Value {
    let pattern = json!({"change": change, "finding": finding});
    watch.wait_for("finding", |event| fits(event, &pattern))["finding"].clone()
}

fn changes(watch: &Watch, id: &Value) -> Vec<Value> {
    let events = watch.events("finding").into_iter();
    events.filter(|event| event["finding"]["id"] == *id).map(|one| one["change"].clone()).collect()
}

#[test]
fn a_finding_opens_grows_and_stops_in_the_log_watch_and_metrics() {
    needs!("python3");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let watch = lab.watch(&[]);
    lab.scratch.write("parent.py", PARENT);
    let workload = lab.workload(&container_id(), &["python3", "parent.py"]);
    lab.wait_for_file("up");
    let labels = [("cgroup", workload.path()), ("kind", "unreaped-children")];

    signal(workload.container.pid(), Signal::USR1);
    let id =
        change(&watch, "opened", json!({"kind": "unreaped-children", "count": 1}))["id"].clone();
    daemon.wait_for_metric("reaper_finding_processes", &labels, 1);
    daemon.wait_for_metric("reaper_finding_info", &[labels[0], ("culprit", "parent.py")], 1);

    signal(workload.container.pid(), Signal::USR1);
    change(&watch, "changed", json!({"id": id}));
    daemon.wait_for_metric("reaper_finding_processes", &labels, 21);

    signal(workload.container.pid(), Signal::USR2);
    let stopped = json!({"id": id, "resolved": {"reason": "stopped"}, "now": null});
    change(&watch, "resolved", stopped.clone());
    assert_eq!(daemon.metrics().sum("reaper_finding_processes", &labels).unwrap_or(0), 0);
    assert_fits(&lab.json(&["status"]), json!({"resolved": [stopped]}));
    assert!(lab.text(&["status"]).contains("RESOLVED"));
    assert!(lab.text(&["explain", id.as_str().unwrap()]).contains("the leak has stopped"));
    assert_eq!(changes(&watch, &id), ["opened", "changed", "resolved"]);
    assert_eq!(daemon.log().matches(id.as_str().unwrap()).count(), 3, "{}", daemon.log());
}

#[test]
fn a_leak_that_comes_and_goes_settles_into_one_open_finding() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon_with(&["--zombie-grace", "300ms"]);
    let watch = lab.watch(&[]);
    lab.scratch.write("parent.py", PARENT);
    let workload = lab.workload(&container_id(), &["python3", "parent.py"]);
    lab.wait_for_file("up");
    let mut id = Value::Null;
    for _ in 0..6 {
        signal(workload.container.pid(), Signal::USR1);
        id = lab.finding("unreaped-children", |_| true)["id"].clone();
        signal(workload.container.pid(), Signal::USR2);
        wait_until("it to be absent", || lab.findings().is_empty());
    }
    // Each return doubles the patience, so even a stalled machine gets only a few.
    let opened = changes(&watch, &id).iter().filter(|change| *change == "opened").count();
    assert!((1..=3).contains(&opened), "{:?}", changes(&watch, &id));
}

#[test]
fn a_restart_is_not_taken_for_a_cure() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let watch = lab.watch(&[]);
    let script = format!("{LEAK_A_ZOMBIE}; {ABANDON_A_SLEEP}");
    let workload = lab.under_deaf_init(&container_id(), &script);
    let kinds = ["unreaped-orphans", "abandoned"];
    let ids = kinds.map(|kind| change(&watch, "opened", json!({"kind": kind}))["id"].clone());
    drop(workload);
    let _again = lab.under_deaf_init(&container_id(), ":");
    for id in ids {
        let resolved = json!({"reason": "restarted", "summary": "~Expect the leak again"});
        change(&watch, "resolved", json!({"id": id, "resolved": resolved}));
    }
}

#[test]
fn explain_tells_who_started_a_process_and_who_killed_its_parent() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("job.sh", "tail -f /dev/null; :");
    lab.scratch.write("boss.sh", "mkfifo gate; sh job.sh & cat gate; kill -9 $!; sleep 9000");
    let workload = lab.under_tini(&container_id(), "sh boss.sh");
    let orphan = workload.process("tail").pid.to_string();
    lab.scratch.write("gate", "");
    let id = lab.expect_finding(json!({"kind": "abandoned"}))["id"].clone();
    for target in [&orphan, id.as_str().unwrap()] {
        let story = json!({
            "process": {"name": "tail", "state": "alive", "birth_parent": {"name": "job.sh"},
                        "parent": {"name": "tini", "ns_pid": 1},
                        "orphaned": {"cause": "parent-killed", "evidence": "witnessed",
                                     "parent_ended": {"signal": "SIGKILL", "sender": {"name": "boss.sh"}}}},
            "ancestors": [{"name": "job.sh", "state": "reaped"}, {"name": "boss.sh"}],
            "findings": [{"id": id}],
        });
        assert_fits(&lab.json(&["explain", target]), story);
        let text = lab.text(&["explain", target]);
        println!("{text}");
        assert!(text.contains("its parent was killed by boss.sh (SIGKILL)"), "{text}");
    }
    for (target, complaint) in [("f-0000000000", "no finding"), ("4999999", "knows nothing of PID")]
    {
        let output = lab.reaper(&["explain", target]).output().unwrap();
        assert_eq!(output.status.code(), Some(3));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}
