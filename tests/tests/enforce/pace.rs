//! Dry runs, the rate limit and the back-off.

use reaper_tests::needs;
use rustix::process::Signal;

use crate::held::Held;
use crate::stage::{Stage, abandon, assert_result, await_log, await_spared};

#[test]
fn a_dry_run_decides_the_same_once_and_touches_nothing() {
    needs!("nohup", "tini");
    let stage = Stage::new();
    let rules = ["cgroup = \"*c0ffee*\""];
    stage.policy("mode = \"dry-run\"", &rules);
    let daemon = stage.start();
    let workload = stage.owned("./keeper 600 & ./containerd-shim 600 & exec ./worker 600");
    let [stopped, _] = ["keeper", "containerd-shim"].map(|name| Held::find(&workload, name));
    stopped.signal(Signal::STOP);
    let leak = abandon(workload, "worker");
    let wanted = abandon(stage.owned("exec nohup ./worker 600"), "worker");
    let pretended = stage.last_record(&leak.workload);
    assert_result(&pretended, "dry-run");
    await_spared(&daemon, &wanted.root, "it ignores SIGHUP");
    assert_result(&stage.control(), "dry-run");
    assert_eq!(stage.records().len(), 2);
    daemon.wait_for_metric("reaper_actions_total", &[("result", "dry-run")], 2);
    leak.root.assert_alive();
    assert_eq!(reaper_tests::ProcessRow::read(stopped.pid).unwrap().state, 'T');

    std::fs::remove_file(stage.scratch.join("audit.jsonl")).unwrap();
    stage.enforce(&rules);
    daemon.signal(Signal::HUP);
    let done = stage.last_record(&leak.workload);
    assert_result(&done, "done");
    for field in ["/by", "/finding", "/spared", "/warnings", "/trees/0/root", "/trees/0/members"] {
        assert_eq!(done.pointer(field).unwrap(), pretended.pointer(field).unwrap(), "{field}");
    }
    wanted.root.assert_alive();
}

#[test]
fn the_rate_limit_holds_back_rules_and_not_people() {
    needs!("tini");
    let stage = Stage::new();
    stage.policy("mode = \"on\"\nmax_actions_per_minute = 2", &["name = \"worker\""]);
    let daemon = stage.start();
    let leaks = [(); 4].map(|()| stage.leak("worker"));
    await_log(&daemon, "actions are held back: max_actions_per_minute is 2");
    let waiting: Vec<_> = leaks.iter().filter(|leak| leak.root.is_alive()).collect();
    assert_eq!(waiting.len(), 2);
    let findings = waiting.iter().map(|leak| stage.finding_in(&leak.workload, "abandoned", 1));
    let findings: Vec<_> = findings.collect();
    assert_result(&stage.clean(&findings[0], &["--yes"]), "done");
    waiting[1].root.assert_alive();
}

#[test]
fn a_failed_action_is_not_tried_again_at_once_and_holds_up_no_other() {
    needs!("tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\""]);
    let log = stage.scratch.join("audit.jsonl");
    std::fs::create_dir(&log).unwrap();
    let daemon = stage.start();
    let leak = stage.leak("worker");
    await_log(&daemon, "is not tried again for 30s");
    std::fs::remove_dir(&log).unwrap();
    assert_result(&stage.control(), "done");
    leak.root.assert_alive();
    daemon.wait_for_metric("reaper_actions_total", &[("result", "failed")], 1);
}
