//! Every reparent is counted once, and nothing else is.

use std::collections::HashSet;

use reaper_tests::{Lab, assert_fits, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn three_thousand_double_forks() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let count = 3000;
    let workload =
        lab.run_under_adopter("storm", "reaping", &format!("./family double-forks {count}"));
    let events = lab.expect_reparents(&watch, &workload, count);
    for event in &events {
        assert_fits(event, json!({"cause": "parent-exited", "from": {"name": "family"}}));
        assert_fits(event, json!({"adopter": "namespace-init", "confirmed": true}));
    }
    let orphans: HashSet<_> = events.iter().map(|event| &event["ns_pid"]).collect();
    assert_eq!(orphans.len(), count);
    daemon.expect_metric(&workload, "reaper_reparents_total", count);
    daemon.expect_metric(&workload, "reaper_reparents_to_init_total", count);
    // Besides the pairs: the shell and the fixture. PID 1 was forked outside.
    daemon.expect_metric(&workload, "reaper_forks_total", 2 * count + 2);
    daemon.expect_metric(&workload, "reaper_exits_total", 2 * count + 2);
    daemon.expect_metric(&workload, "reaper_orphans", 0);
    daemon.expect_zombies(&workload, "adopted", 0);
}

/// Here an orphan that was dead already leaves no trace but the record of its reap, and a kernel
/// may withhold a few of those.
#[test]
fn double_forks_under_an_init_that_ignores_sigchld() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.run_under_adopter("storm", "ignoring", "./family double-forks 600");
    wait_until("nearly all reparents", || lab.row(&workload)["reparents"].as_u64() >= Some(570));
    lab.catch_up(&watch);
    let events = watch.events_in(&workload, "reparent");
    let orphans: HashSet<_> = events.iter().map(|event| &event["ns_pid"]).collect();
    assert!(events.len() <= 600 && orphans.len() == events.len(), "{}", events.len());
    daemon.expect_zombies(&workload, "adopted", 0);
}

#[test]
fn zombies_of_a_storm_match_proc() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.run_under_adopter("storm", "deaf", "./family double-forks 600");
    wait_until("the zombies", || workload.zombies().len() == 600);
    daemon.expect_metric(&workload, "reaper_zombies", 600);
    daemon.expect_metric(&workload, "reaper_reparents_total", 600);
    daemon.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn shell_commands_orphan_nothing() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let script = "i=0; while [ $((i += 1)) -le 400 ]; do \
                  x=$(echo a | (cat; :)); ( (:); : ); : & wait; done";
    let workload = lab.run_under_adopter("shell", "reaping", script);
    lab.expect_reparents(&watch, &workload, 0);
    let row = lab.row(&workload);
    assert!(row["forks"].as_u64().unwrap() >= 2400, "{row}");
}

#[test]
fn threads_are_neither_forks_nor_orphans() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.run_under_adopter("threads", "reaping", "./family thread-churn 2000");
    lab.expect_reparents(&watch, &workload, 0);
    assert_fits(&lab.row(&workload), json!({"forks": 2 + 20, "processes": 1}));
}

fn a_parent_of_a_thousand_is_killed(state: &str, threads: u32) {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let family = format!("brood {state} 1000 {threads}");
    let workload = lab.family("brood", "deaf", &family);
    let parent = workload.process("family");
    assert_eq!(parent.threads, threads);
    signal(parent.pid, Signal::KILL);
    let events = lab.expect_reparents(&watch, &workload, 1000);
    for event in &events {
        assert_fits(event, json!({"cause": "parent-killed", "signal": "SIGKILL"}));
        assert_fits(event, json!({"from": {"pid": parent.pid}, "to": {"ns_pid": 1}}));
    }
    let reported: HashSet<_> = events.iter().map(|event| event["pid"].as_u64().unwrap()).collect();
    let adopted = workload.processes().into_iter().skip(1).map(|row| row.pid.into());
    assert_eq!(reported, adopted.collect());
    let dead = if state == "dead" { 1000 } else { 0 };
    daemon.expect_metric(&workload, "reaper_orphans", 1000 - dead);
    daemon.expect_zombies(&workload, "adopted", dead);
    daemon.expect_recovery(&workload, workload.container.pid());
}

#[test]
fn live_children_of_one_thread() {
    a_parent_of_a_thousand_is_killed("alive", 1);
}

#[test]
fn live_children_of_many_threads() {
    a_parent_of_a_thousand_is_killed("alive", 8);
}

#[test]
fn zombie_children_of_one_thread() {
    a_parent_of_a_thousand_is_killed("dead", 1);
}

#[test]
fn zombie_children_of_many_threads() {
    a_parent_of_a_thousand_is_killed("dead", 8);
}
