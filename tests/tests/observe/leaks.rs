//! Who was orphaned by whom and why, and the zombies that follow.

use reaper_tests::{needs, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::stage::{Stage, assert_has, await_ready, lab, node, run, signal, start, start_family};

#[test]
fn each_way_for_a_parent_to_end_has_its_cause() {
    needs!();
    let stage = Stage::new();
    for (how, expected) in [
        ("exited", json!({"cause": "parent-exited", "exit_code": 0, "signal": null})),
        ("failed", json!({"cause": "parent-failed", "exit_code": 7})),
        ("killed", json!({"cause": "parent-killed", "exit_code": null, "signal": "SIGKILL"})),
        ("detached", json!({"cause": "detached"})),
    ] {
        let workload = run(&stage.lab, how, "reaping", &format!("./family orphan {how}; :"));
        let event = &stage.expect_reparents(&workload, 1)[0];
        let orphan = workload.process("family");
        assert_has(event, json!({"pid": orphan.pid, "ns_pid": orphan.ns_pid, "name": "family"}));
        assert_has(event, json!({"to": {"pid": orphan.parent, "ns_pid": 1, "name": "adopter"}}));
        assert_has(event, expected);
        let labels = [("cgroup", workload.path()), ("cause", event["cause"].as_str().unwrap())];
        stage.daemon.wait_for_metric("reaper_reparents_total", &labels, 1);
        stage.expect_metric(&workload, "reaper_orphans", 1);
    }
}

#[test]
fn wrappers_that_exit_before_their_commands_leave_zombies_to_an_agent() {
    needs!();
    let stage = Stage::new();
    for wrapper in ["tool-a.sh", "tool-b.sh"] {
        stage.lab.scratch.write(wrapper, "sleep 600 &\n");
    }
    let workload = run(&stage.lab, "agent", "deaf", "sh tool-a.sh; sh tool-b.sh; sh tool-a.sh");
    let events = stage.expect_reparents(&workload, 3);
    let mut wrappers: Vec<_> = events.iter().map(|event| event["from"]["name"].as_str()).collect();
    wrappers.sort_unstable();
    assert_eq!(wrappers, ["tool-a.sh", "tool-a.sh", "tool-b.sh"].map(Some));
    for (ended, event) in events.iter().enumerate() {
        assert_has(event, json!({"cause": "parent-exited", "adopter": "namespace-init"}));
        signal(event["pid"].as_u64().unwrap() as u32, Signal::TERM);
        stage.expect_zombies(&workload, "adopted", ended + 1);
    }
    let age = |name| stage.daemon.metrics().sum(name, &[("cgroup", workload.path())]);
    assert!(age("reaper_oldest_zombie_age_seconds") >= Some(2));
    stage.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn a_subreaper_that_never_waits_is_the_adopter_and_pid_1_is_not() {
    needs!();
    let stage = Stage::new();
    crate::stage::install_fixture(&stage.lab, "manager");
    let script = "exec ./manager deaf ./family double-forks 12";
    let workload = start(&stage.lab, "managed", "reaping", script);
    let manager = workload.process("manager").pid;
    for event in stage.expect_reparents(&workload, 12) {
        assert_has(&event, json!({"adopter": "subreaper", "to": {"pid": manager}}));
    }
    stage.expect_metric(&workload, "reaper_reparents_to_init_total", 0);
    stage.expect_zombies(&workload, "adopted", 12);
    stage.expect_recovery(&workload, manager);
}

#[test]
fn zombies_are_their_parents_own_until_it_dies() {
    needs!();
    let stage = Stage::new();
    let workload = start_family(&stage.lab, "careless", "deaf", "brood dead 5 1");
    stage.expect_zombies(&workload, "own", 5);
    stage.expect_reparents(&workload, 0);
    signal(workload.process("family").pid, Signal::TERM);
    stage.expect_zombies(&workload, "adopted", 5);
    stage.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn processes_older_than_the_daemon_come_from_its_first_snapshot() {
    needs!();
    let lab = lab();
    let adopted = run(&lab, "adopted", "deaf", "./family double-forks 9");
    let own = start_family(&lab, "own", "reaping", "brood dead 4 1");
    let living = start(&lab, "living", "reaping", "./family brood alive 3 1; :");
    await_ready(&lab);
    wait_until("the zombies", || adopted.zombies().len() == 9);
    let stage = Stage::over(lab);
    // Moved, so that they go before the lab does.
    let (adopted, own, living) = (adopted, own, living);
    stage.expect_zombies(&adopted, "adopted", 9);
    stage.expect_zombies(&own, "own", 4);
    stage.expect_reparents(&adopted, 0);
    let zombie = node(&stage.lab, adopted.zombies()[0].pid);
    assert_has(&zombie, json!({"orphaned": {"cause": "unknown", "evidence": "proven"}}));

    let parent = living.process("family").pid;
    signal(parent, Signal::KILL);
    for event in stage.expect_reparents(&living, 3) {
        assert_has(&event, json!({"from": {"pid": parent}, "cause": "parent-killed"}));
    }
    stage.expect_recovery(&adopted, adopted.container.pid());
}
