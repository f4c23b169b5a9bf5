//! A new daemon takes up where the last one stopped.

use std::fs;
use std::time::Duration;

use reaper_tests::{Lab, assert_fits, needs, text, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

fn essence(finding: &Value) -> [&Value; 6] {
    ["id", "culprit", "evidence", "since", "origins", "fix"].map(|field| &finding[field])
}

#[test]
fn a_finding_keeps_its_culprit_through_a_restart_and_a_crash() {
    needs!("tini");
    for signal in [Signal::TERM, Signal::KILL] {
        let lab = Lab::default().with_leaks();
        let daemon = lab.daemon();
        let leak = lab.leak("worker");
        let before = lab.finding_in(&leak.workload, "abandoned");
        if signal == Signal::KILL {
            lab.scratch.wait_for_text("state/checkpoint", text(&before["id"]));
        }
        daemon.stop(signal);

        let daemon = lab.daemon();
        let status = lab.json(&["status"]);
        assert_eq!(essence(&status["findings"][0]), essence(&before));
        assert!(status["notes"].to_string().contains("is a gap"), "{status}");
        assert_eq!(lab.node(leak.root.pid)["birth_parent"]["name"], "owner.sh");
        assert!(!daemon.log().contains("WARN"), "it must not open again");
        assert_eq!(daemon.metrics().sum("reaper_resyncs_total", &[]), Some(0));
    }
}

#[test]
fn a_rule_ends_a_restored_tree_unless_it_changed_while_no_daemon_ran() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.scratch.write("changer.sh", "until [ -e go ]; do read _ <pipe; done; exec ./worker 600");
    let daemon = lab.daemon();
    let same = lab.leak("worker");
    let changing = lab.under_owner("mkfifo pipe; exec sh changer.sh");
    let changing = reaper_tests::abandon(changing, "changer.sh");
    for leak in [&same, &changing] {
        lab.finding_in(&leak.workload, "abandoned");
    }
    daemon.stop(Signal::TERM);
    lab.scratch.write("go", "");
    lab.scratch.write("pipe", "\n");
    changing.workload.find("worker");

    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.daemon();
    assert_fits(
        &lab.last_record(&same.workload),
        json!({"result": "done", "evidence": "witnessed"}),
    );
    daemon.wait_for_log(&format!("(PID {}): part of its history was lost", changing.root.pid));
    changing.root.assert_alive();
}

#[test]
fn an_ancestor_keeps_the_name_that_it_had_when_it_forked() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.scratch.write("entry.sh", "sh owner.sh 'exec ./worker 600' & exec ./keeper 600");
    let _daemon = lab.daemon();
    let workload = lab.workload("app", &["tini", "--", "sh", "entry.sh"]);
    workload.find("keeper");
    let leak = reaper_tests::abandon(workload, "worker");
    let finding = lab.finding_in(&leak.workload, "abandoned");
    assert_eq!(finding["origins"][0]["lineage"], json!(["tini", "entry.sh", "owner.sh", "worker"]));
    assert!(lab.text(&["explain", text(&finding["id"])]).contains("later became keeper"));
}

#[test]
fn no_argument_is_stored_not_even_from_a_title() {
    needs!("tini", "perl");
    let lab = Lab::default().with_leaks();
    let titled = r#"exec perl -e '$0 = "job HUSH"; fork or exit; open F, ">titled"; sleep 600'"#;
    let titled = lab.under_tini("titled", titled);
    lab.wait_for_file("titled");
    let daemon = lab.daemon();
    let leak = reaper_tests::abandon(lab.under_owner("HUSH=1 exec ./worker 600.4242"), "worker");
    lab.finding_in(&titled, "unreaped-children");
    lab.clean(&lab.finding_id(&leak.workload, "abandoned", 1), &["--yes"]);
    daemon.stop(Signal::TERM);

    let files = fs::read_dir(lab.scratch.join("state")).unwrap();
    let stored: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(
        stored.contains("\"perl\"") && !stored.contains("\"job") && stored.contains("\"worker\""),
        "{stored}"
    );
    assert!(!stored.contains("HUSH") && !stored.contains("600.4242"), "{stored}");
}

#[test]
fn a_daemon_with_nothing_to_tell_writes_only_as_it_starts_and_stops() {
    needs!("tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    lab.wait_for_file("state/checkpoint");
    let first = lab.scratch.read("state/checkpoint");
    let busy = lab.under_tini("busy", "while :; do sleep 0.01; done");
    wait_until("some hundred forks", || lab.row(&busy)["forks"].as_u64() > Some(300));
    assert_eq!(fs::read_dir(lab.scratch.join("state")).unwrap().count(), 1);
    assert_eq!(lab.scratch.read("state/checkpoint"), first);
    daemon.stop(Signal::TERM);
    assert!(lab.scratch.read("state/checkpoint").contains("/busy"));
}

/// The daemon is killed as soon as it begins the checkpoint, and then a little later each time.
#[test]
fn a_kill_at_any_point_of_a_write_leaves_a_whole_checkpoint() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let mut daemon = lab.daemon();
    // Enough that a write takes a while.
    let mut crowd = lab.storm();
    crowd.run("sleepers 2000");
    let leak = lab.leak("worker");
    let before = lab.finding_in(&leak.workload, "abandoned");
    lab.scratch.wait_for_text("state/checkpoint", text(&before["id"]));
    let (next, mut cut_short) = (lab.scratch.join("state/checkpoint.new"), 0);
    for delay in [0, 0, 0, 30, 100, 300, 1000, 3000].map(Duration::from_micros) {
        let _ = fs::remove_file(&next);
        daemon.signal(Signal::TERM);
        while !next.exists() && daemon.process.try_wait().unwrap().is_none() {
            std::hint::spin_loop();
        }
        std::thread::sleep(delay);
        drop(daemon);
        cut_short += u32::from(next.exists());

        daemon = lab.daemon();
        assert!(!daemon.log().contains("skipped"));
        assert_eq!(essence(&lab.finding_in(&leak.workload, "abandoned")), essence(&before));
    }
    println!("{cut_short} writes were cut short");
}
