//! Shapes that look like leaks to `ps`, and are none.

use std::time::{Duration, Instant};

use reaper_tests::{ProcessRow, needs, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::stage::{
    Stage, assert_has, await_ready, install_fixture, lab, node, signal, start, start_family,
};

#[test]
fn an_entered_command_has_its_parent_outside() {
    needs!();
    let stage = Stage::new();
    let workload = start_family(&stage.lab, "pod", "reaping", "stay");
    let command = stage.lab.command(&["sleep", "600"]);
    let mut entered = workload.container.enter(&workload.cgroup, command).unwrap();
    stage.expect_health(&workload);
    let node = node(&stage.lab, entered.id());
    entered.kill().unwrap();
    entered.wait().unwrap();
    assert_has(&node, json!({"name": "sleep", "state": "alive", "orphaned": null}));
    assert_has(&node, json!({"cgroup": workload.path(), "parent": {"pid": std::process::id()}}));
    stage.expect_reparents(&workload, 0);
}

#[test]
fn workers_of_pid_1_are_no_orphans_whether_or_not_their_birth_was_seen() {
    needs!();
    let workers = |lab: &reaper_tests::Lab, name| {
        let workload = lab.workload(name, &["./family", "brood", "alive", "6", "1"]);
        await_ready(lab);
        workload
    };
    let lab = lab();
    let early = workers(&lab, "early");
    let stage = Stage::over(lab);
    let (early, late) = (early, workers(&stage.lab, "late"));
    for workload in [&early, &late] {
        stage.expect_health(workload);
        assert_eq!(stage.row(workload)["processes"], 7);
    }
}

#[test]
fn a_process_whose_main_thread_has_ended_is_no_zombie_until_the_last_has() {
    needs!();
    let stage = Stage::new();
    let script = "./family dead-leader & exec sleep 600";
    let workload = start(&stage.lab, "leaderless", "reaping", script);
    await_ready(&stage.lab);
    let pid = workload.process("family").pid;
    wait_until("ps to show Z", || ProcessRow::read(pid).unwrap().state == 'Z');
    stage.expect_health(&workload);
    assert_eq!(node(&stage.lab, pid)["state"], "alive");

    signal(pid, Signal::KILL);
    stage.expect_zombies(&workload, "own", 1);
    let events = stage.expect_reparents(&workload, 1);
    assert_has(&events[0], json!({"from": {"pid": pid}, "cause": "parent-killed"}));
}

#[test]
fn a_wait_that_is_twelve_seconds_late_is_within_the_default_grace() {
    needs!();
    let lab = lab();
    let (_daemon, began) = (lab.daemon_with(&[]), Instant::now());
    let workload = start(&lab, "late", "reaping", "./family late-wait 12; : >done");
    let mut was_seen = false;
    wait_until("the wait", || {
        let (status, tree) = (lab.json(&["status", "--all"]), lab.text(&["tree"]));
        was_seen |= tree.contains("zombie");
        let is_counted = status["workloads"][0]["zombies"].as_u64().is_some_and(|count| count > 0);
        // A loaded machine can make the wait later still.
        assert!(!is_counted || began.elapsed() >= Duration::from_secs(15), "{status:#}");
        std::thread::sleep(Duration::from_millis(400));
        lab.scratch.join("done").exists()
    });
    assert!(was_seen && workload.zombies().is_empty());
}

#[test]
fn children_of_a_parent_that_ignores_sigchld_leave_nothing() {
    needs!();
    let stage = Stage::new();
    let workload = start_family(&stage.lab, "careless", "reaping", "auto-reaped 300");
    stage.expect_health(&workload);
    assert_has(&stage.row(&workload), json!({"forks": 301, "processes": 2}));
}

#[test]
fn a_child_stays_with_its_process_when_the_thread_that_forked_it_ends() {
    needs!();
    let stage = Stage::new();
    let workload = start_family(&stage.lab, "threads", "reaping", "thread-forks");
    stage.expect_health(&workload);
    let [_, parent, child] = &workload.processes()[..] else { panic!("not three processes") };
    let parent = json!({"pid": parent.pid});
    assert_has(&node(&stage.lab, child.pid), json!({"parent": parent, "birth_parent": parent}));
}

#[test]
fn an_exec_by_another_thread_keeps_the_process_and_its_children() {
    needs!();
    let stage = Stage::new();
    install_fixture(&stage.lab, "successor");
    let workload = start_family(&stage.lab, "threads", "reaping", "thread-execs");
    stage.expect_health(&workload);
    let pid = workload.process("successor").pid;
    assert_has(&node(&stage.lab, pid), json!({"name": "successor", "state": "alive"}));
    assert_has(&stage.row(&workload), json!({"forks": 2, "processes": 3}));

    signal(pid, Signal::KILL);
    let events = stage.expect_reparents(&workload, 1);
    assert_has(&events[0], json!({"from": {"pid": pid, "name": "successor"}}));
    stage.expect_metric(&workload, "reaper_exits_total", 1);
}

#[test]
fn a_container_that_stops_orphans_nothing() {
    needs!();
    let stage = Stage::new();
    for (name, family) in [("live", "brood alive 200 4"), ("dead", "brood dead 200 4")] {
        let script = format!("( (./family {family}; :); : ); :");
        let mut workload = start(&stage.lab, name, "reaping", &script);
        await_ready(&stage.lab);
        workload.container.init.kill().unwrap();
        workload.container.init.wait().unwrap();
        stage.expect_reparents(&workload, 0);
        wait_until("the daemon to see nothing there", || {
            let row = stage.row(&workload);
            row.is_null() || (row["processes"] == 0 && row["zombies"] == 0)
        });
    }
}
