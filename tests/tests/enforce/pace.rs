//! Dry runs, the rate limit and the back-off.

use reaper_tests::{Lab, ProcessRow, abandon, needs};
use rustix::process::Signal;

use crate::outcomes::{assert_result, expect_spared};

#[test]
fn a_dry_run_decides_the_same_once_and_touches_nothing() {
    needs!("nohup", "tini");
    let lab = Lab::default().with_leaks();
    let rules = ["cgroup = \"*c0ffee*\""];
    lab.policy("mode = \"dry-run\"", &rules);
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner("./keeper 600 & ./containerd-shim 600 & exec ./worker 600");
    let [stopped, _] = ["keeper", "containerd-shim"].map(|name| workload.find(name));
    stopped.signal(Signal::STOP);
    let leak = abandon(workload, "worker");
    let wanted = abandon(lab.under_owner("exec nohup ./worker 600"), "worker");
    let pretended = lab.last_record(&leak.workload);
    assert_result(&pretended, "dry-run");
    expect_spared(&daemon, &wanted.root, "it ignores SIGHUP");
    assert_result(&lab.act_on_canary(), "dry-run");
    assert_eq!(lab.records().len(), 2);
    daemon.wait_for_metric("reaper_actions_total", &[("result", "dry-run")], 2);
    leak.root.assert_alive();
    assert_eq!(ProcessRow::read(stopped.pid).unwrap().state, 'T');

    std::fs::remove_file(lab.scratch.join("audit.jsonl")).unwrap();
    lab.enforce(&rules);
    daemon.signal(Signal::HUP);
    let done = lab.last_record(&leak.workload);
    assert_result(&done, "done");
    for field in ["/by", "/finding", "/spared", "/warnings", "/trees/0/root", "/trees/0/members"] {
        assert_eq!(done.pointer(field).unwrap(), pretended.pointer(field).unwrap(), "{field}");
    }
    wanted.root.assert_alive();
}

#[test]
fn the_rate_limit_holds_back_rules_and_not_people() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.policy("mode = \"on\"\nmax_actions_per_minute = 2", &["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let leaks = [(); 4].map(|()| lab.leak("worker"));
    daemon.wait_for_log("actions are held back: max_actions_per_minute is 2");
    let waiting: Vec<_> = leaks.iter().filter(|leak| leak.root.is_alive()).collect();
    assert_eq!(waiting.len(), 2);
    let findings = waiting.iter().map(|leak| lab.finding_id(&leak.workload, "abandoned", 1));
    let findings: Vec<_> = findings.collect();
    assert_result(&lab.clean(&findings[0], &["--yes"]), "done");
    waiting[1].root.assert_alive();
}

#[test]
fn a_failed_action_is_not_tried_again_at_once_and_holds_up_no_other() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let log = lab.scratch.join("audit.jsonl");
    std::fs::create_dir(&log).unwrap();
    let daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    daemon.wait_for_log("is not tried again for 30s");
    std::fs::remove_dir(&log).unwrap();
    assert_result(&lab.act_on_canary(), "done");
    leak.root.assert_alive();
    daemon.wait_for_metric("reaper_actions_total", &[("result", "failed")], 1);
}
