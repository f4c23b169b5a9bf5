//! Who was orphaned by whom and why, and the zombies that follow.

use reaper_tests::{Lab, assert_fits, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn each_way_for_a_parent_to_end_has_its_cause() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    for (how, expected) in [
        ("exited", json!({"cause": "parent-exited", "exit_code": 0, "signal": null})),
        ("failed", json!({"cause": "parent-failed", "exit_code": 7})),
        ("killed", json!({"cause": "parent-killed", "exit_code": null, "signal": "SIGKILL"})),
        ("detached", json!({"cause": "detached"})),
    ] {
        let workload = lab.run_under_adopter(how, "reaping", &format!("./family orphan {how}; :"));
        let event = &lab.expect_reparents(&watch, &workload, 1)[0];
        let orphan = workload.process("family");
        assert_fits(event, json!({"pid": orphan.pid, "ns_pid": orphan.ns_pid, "name": "family"}));
        assert_fits(event, json!({"to": {"pid": orphan.parent, "ns_pid": 1, "name": "adopter"}}));
        assert_fits(event, expected);
        let labels = [("cgroup", workload.path()), ("cause", event["cause"].as_str().unwrap())];
        daemon.wait_for_metric("reaper_reparents_total", &labels, 1);
        daemon.expect_metric(&workload, "reaper_orphans", 1);
    }
}

#[test]
fn wrappers_that_exit_before_their_commands_leave_zombies_to_an_agent() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    for wrapper in ["tool-a.sh", "tool-b.sh"] {
        lab.scratch.write(wrapper, "sleep 600 &\n");
    }
    let workload =
        lab.run_under_adopter("agent", "deaf", "sh tool-a.sh; sh tool-b.sh; sh tool-a.sh");
    let events = lab.expect_reparents(&watch, &workload, 3);
    let mut wrappers: Vec<_> = events.iter().map(|event| event["from"]["name"].as_str()).collect();
    wrappers.sort_unstable();
    assert_eq!(wrappers, ["tool-a.sh", "tool-a.sh", "tool-b.sh"].map(Some));
    for (ended, event) in events.iter().enumerate() {
        assert_fits(event, json!({"cause": "parent-exited", "adopter": "namespace-init"}));
        signal(event["pid"].as_u64().unwrap() as u32, Signal::TERM);
        daemon.expect_zombies(&workload, "adopted", ended + 1);
    }
    let age = |name| daemon.metrics().sum(name, &[("cgroup", workload.path())]);
    assert!(age("reaper_oldest_zombie_age_seconds") >= Some(2));
    daemon.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn a_subreaper_that_never_waits_is_the_adopter_and_pid_1_is_not() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    lab.install_family_as("manager");
    let script = "exec ./manager deaf ./family double-forks 12";
    let workload = lab.under_adopter("managed", "reaping", script);
    let manager = workload.process("manager").pid;
    for event in lab.expect_reparents(&watch, &workload, 12) {
        assert_fits(&event, json!({"adopter": "subreaper", "to": {"pid": manager}}));
    }
    daemon.expect_metric(&workload, "reaper_reparents_to_init_total", 0);
    daemon.expect_zombies(&workload, "adopted", 12);
    daemon.expect_recovery(&workload, manager);
}

#[test]
fn zombies_are_their_parents_own_until_it_dies() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.family("careless", "deaf", "brood dead 5 1");
    daemon.expect_zombies(&workload, "own", 5);
    lab.expect_reparents(&watch, &workload, 0);
    signal(workload.process("family").pid, Signal::TERM);
    daemon.expect_zombies(&workload, "adopted", 5);
    daemon.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn processes_older_than_the_daemon_come_from_its_first_snapshot() {
    needs!();
    let lab = Lab::default().with_families();
    let adopted = lab.run_under_adopter("adopted", "deaf", "./family double-forks 9");
    let own = lab.family("own", "reaping", "brood dead 4 1");
    let living = lab.under_adopter("living", "reaping", "./family brood alive 3 1; :");
    lab.wait_for_ready();
    wait_until("the zombies", || adopted.zombies().len() == 9);
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    daemon.expect_zombies(&adopted, "adopted", 9);
    daemon.expect_zombies(&own, "own", 4);
    lab.expect_reparents(&watch, &adopted, 0);
    let zombie = lab.node(adopted.zombies()[0].pid);
    assert_fits(&zombie, json!({"orphaned": {"cause": "unknown", "evidence": "proven"}}));

    let parent = living.process("family").pid;
    signal(parent, Signal::KILL);
    for event in lab.expect_reparents(&watch, &living, 3) {
        assert_fits(&event, json!({"from": {"pid": parent}, "cause": "parent-killed"}));
    }
    daemon.expect_recovery(&adopted, adopted.container.pid());
}
