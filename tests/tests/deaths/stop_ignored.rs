//! D1 and H23. The test is the containers' runtime.

use std::thread::sleep;
use std::time::Duration;

use reaper_tests::{Hierarchies, Lab, Runc, Workload, needs, signal, text, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::expect_in_history;

const GRACE: Duration = Duration::from_millis(1500);
const DRAIN: &str = "for number in signal.SIGTERM, signal.SIGWINCH, signal.SIGUSR1:
    signal.signal(number, lambda *_: (time.sleep(float(sys.argv[1])), sys.exit()))
open('ready', 'w'); time.sleep(600)";
const PROGRAMS: [(&str, &str); 5] = [
    ("drain.py", DRAIN),
    ("start.sh", "drain.py 0"),
    ("exec.sh", "exec drain.py 0"),
    ("trap.sh", "trap : TERM; drain.py 0"),
    ("plain.py", "open('ready', 'w'); time.sleep(600)"),
];

fn start(lab: &Lab, entrypoint: &str) -> Workload {
    let workload = lab.image(entrypoint, &PROGRAMS);
    wait_until("the container to start", || lab.file_of(&workload, "ready").exists());
    workload
}

/// As a runtime does: the stop signal, the grace period, and SIGKILL.
fn stop(containers: &[(&Workload, Signal)]) {
    containers.iter().for_each(|(one, stop)| signal(one.container.pid(), *stop));
    sleep(GRACE);
    containers.iter().for_each(|(one, _)| signal(one.container.pid(), Signal::KILL));
}

#[test]
fn each_way_to_miss_a_stop_is_told_apart() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let cases = [
        ("start.sh", Signal::TERM, "start.sh", "~drain.py (PID", "~`exec drain.py`"),
        ("trap.sh", Signal::TERM, "trap.sh", "~did not pass it on", "~`exec drain.py`"),
        ("plain.py", Signal::TERM, "plain.py", "~has no handler", "~under an init"),
        ("plain.py", Signal::USR2, "plain.py", "~was sent SIGUSR2", "~handle SIGUSR2"),
        ("drain.py 600", Signal::WINCH, "drain.py", "~was sent SIGWINCH", "~longer grace"),
        ("tini -- drain.py 600", Signal::USR1, "drain.py", "~passed on to", "~longer grace"),
    ];
    let workloads = cases.map(|(entrypoint, ..)| start(&lab, entrypoint));
    let idle = lab.image("sleep 600", &[]);
    idle.process("sleep");
    let mut stops: Vec<_> = workloads.iter().zip(cases).map(|(one, case)| (one, case.1)).collect();
    stops.push((&idle, Signal::TERM));
    stop(&stops);
    for (workload, (_, _, at_fault, summary, fix)) in workloads.iter().zip(cases) {
        let pattern = json!({"kind": "stop-ignored", "cgroup": workload.path(), "severity": "warning",
            "culprit": {"ns_pid": 1}, "at_fault": {"name": at_fault}, "summary": summary, "fix": fix});
        lab.findings();
        expect_in_history(&lab, "findings", pattern);
    }
    expect_in_history(&lab, "findings", json!({"cgroup": idle.path(), "severity": "info"}));
    println!("{}", lab.text(&["status", "--all"]));
    assert_eq!(lab.json(&["history"])["deaths"], json!([]));

    let cgroup = workloads[0].path().to_owned();
    drop(workloads);
    lab.findings();
    let labels = [("cgroup", &*cgroup), ("kind", "stop-ignored"), ("at_fault", "start.sh")];
    assert_eq!(daemon.metrics().sum("reaper_finding_info", &labels), Some(1));
    assert_eq!(daemon.metrics().sum("reaper_stops_ignored_total", &[]), Some(7));
}

#[test]
fn a_drain_that_ends_in_time_and_the_advised_fixes_raise_nothing() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let entrypoints = ["drain.py 2", "exec.sh", "tini -- plain.py", "tini -g -- start.sh"];
    for mut workload in entrypoints.map(|entrypoint| start(&lab, entrypoint)) {
        signal(workload.container.pid(), Signal::TERM);
        wait_for("the container to end", || workload.container.init.try_wait().unwrap());
    }
    lab.findings();
    let history = lab.json(&["history"]);
    assert_eq!((&history["findings"], &history["deaths"]), (&json!([]), &json!([])));
}

#[test]
fn a_real_runtimes_stop_gives_a_story_and_a_bug_report() {
    needs!("runc");
    // On a hybrid host runc picks a place of its own in the v2 hierarchy.
    let lab = Lab::on(Hierarchies::PidsOnly);
    let _daemon = lab.daemon();
    lab.scratch.write("start.sh", "./server 600; :");
    std::os::unix::fs::symlink("/bin/sleep", lab.scratch.join("server")).unwrap();
    let cgroup = lab.scope.child("runtime").unwrap();
    let container = Runc::start(&cgroup, &lab.scratch, &["sh", "start.sh"], None);
    wait_until("the server", || lab.text(&["tree"]).contains("server"));
    container.kill("TERM");
    sleep(GRACE);
    container.kill("KILL");
    let finding = expect_in_history(&lab, "findings", json!({"kind": "stop-ignored"}));

    let story = lab.text(&["explain", &container.pid().to_string()]);
    println!("{story}");
    let signals = ["SIGTERM (dropped: PID 1 has no handler) from runc", "SIGKILL from runc"];
    assert!(signals.map(|one| story.find(one).expect(one)).is_sorted());
    let is_runtime_frame = |line: &&str| line.contains("─ runc") || line.contains("─ the runtime");
    assert_eq!(story.lines().filter(is_runtime_frame).count(), 1);
    assert!(story.lines().count() <= 24);

    let report = lab.text(&["explain", text(&finding["id"]), "--markdown"]);
    println!("{report}");
    let kernel = rustix::system::uname().release().to_str().unwrap().to_owned();
    for wanted in ["# ", "start.sh > server", "`exec server`", &kernel, "- image: ", "reaper 0."] {
        assert!(report.contains(wanted), "{wanted}");
    }
    for unwanted in ["runc", lab.scope.path(), "server 600"] {
        assert!(!report.contains(unwanted), "{unwanted}");
    }
}
