//! Shapes that look like leaks to `ps`, and are none.

use std::time::{Duration, Instant};

use reaper_tests::{Lab, ProcessRow, Watch, Workload, assert_fits, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

/// No reparent, orphan, zombie or finding, though a leak begun later has had its finding.
#[track_caller]
fn expect_health(lab: &Lab, watch: &Watch, workload: &Workload) {
    let leak = lab.under_adopter("control", "deaf", "./family double-forks 1");
    lab.finding_in(&leak, "unreaped-orphans");
    lab.expect_reparents(watch, workload, 0);
    let row = lab.row(workload);
    assert!(row["zombies"] == 0 && row["orphans"] == 0, "{row}");
    assert_eq!(watch.events_in(workload, "finding"), [] as [Value; 0]);
}

#[test]
fn an_entered_command_has_its_parent_outside() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.family("pod", "reaping", "stay");
    let mut entered = lab.enter(&workload, &["sleep", "600"]);
    expect_health(&lab, &watch, &workload);
    let node = lab.node(entered.id());
    entered.kill().unwrap();
    entered.wait().unwrap();
    assert_fits(&node, json!({"name": "sleep", "state": "alive", "orphaned": null}));
    assert_fits(&node, json!({"cgroup": workload.path(), "parent": {"pid": std::process::id()}}));
    lab.expect_reparents(&watch, &workload, 0);
}

#[test]
fn workers_of_pid_1_are_no_orphans_whether_or_not_their_birth_was_seen() {
    needs!();
    let workers = |lab: &Lab, name| {
        let workload = lab.workload(name, &["./family", "brood", "alive", "6", "1"]);
        lab.wait_for_ready();
        workload
    };
    let lab = Lab::default().with_families();
    let early = workers(&lab, "early");
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let late = workers(&lab, "late");
    for workload in [&early, &late] {
        expect_health(&lab, &watch, workload);
        assert_eq!(lab.row(workload)["processes"], 7);
    }
}

#[test]
fn a_process_whose_main_thread_has_ended_is_no_zombie_until_the_last_has() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let script = "./family dead-leader & exec sleep 600";
    let workload = lab.under_adopter("leaderless", "reaping", script);
    lab.wait_for_ready();
    let pid = workload.process("family").pid;
    wait_until("ps to show Z", || ProcessRow::read(pid).unwrap().state == 'Z');
    expect_health(&lab, &watch, &workload);
    assert_eq!(lab.node(pid)["state"], "alive");

    signal(pid, Signal::KILL);
    daemon.expect_zombies(&workload, "own", 1);
    let events = lab.expect_reparents(&watch, &workload, 1);
    assert_fits(&events[0], json!({"from": {"pid": pid}, "cause": "parent-killed"}));
}

#[test]
fn a_wait_that_is_twelve_seconds_late_is_within_the_default_grace() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, began) = (lab.daemon_with(&[]), Instant::now());
    let workload = lab.under_adopter("late", "reaping", "./family late-wait 12; : >done");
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
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.family("careless", "reaping", "auto-reaped 300");
    expect_health(&lab, &watch, &workload);
    assert_fits(&lab.row(&workload), json!({"forks": 301, "processes": 2}));
}

#[test]
fn a_child_stays_with_its_process_when_the_thread_that_forked_it_ends() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let workload = lab.family("threads", "reaping", "thread-forks");
    expect_health(&lab, &watch, &workload);
    let [_, parent, child] = &workload.processes()[..] else { panic!("not three processes") };
    let parent = json!({"pid": parent.pid});
    assert_fits(&lab.node(child.pid), json!({"parent": parent, "birth_parent": parent}));
}

#[test]
fn an_exec_by_another_thread_keeps_the_process_and_its_children() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    lab.install_family_as("successor");
    let workload = lab.family("threads", "reaping", "thread-execs");
    expect_health(&lab, &watch, &workload);
    let pid = workload.process("successor").pid;
    assert_fits(&lab.node(pid), json!({"name": "successor", "state": "alive"}));
    assert_fits(&lab.row(&workload), json!({"forks": 2, "processes": 3}));

    signal(pid, Signal::KILL);
    let events = lab.expect_reparents(&watch, &workload, 1);
    assert_fits(&events[0], json!({"from": {"pid": pid, "name": "successor"}}));
    daemon.expect_metric(&workload, "reaper_exits_total", 1);
}

#[test]
fn a_container_that_stops_orphans_nothing() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    for (name, family) in [("live", "brood alive 200 4"), ("dead", "brood dead 200 4")] {
        let script = format!("( (./family {family}; :); : ); :");
        let mut workload = lab.under_adopter(name, "reaping", &script);
        lab.wait_for_ready();
        workload.container.init.kill().unwrap();
        workload.container.init.wait().unwrap();
        lab.expect_reparents(&watch, &workload, 0);
        wait_until("the daemon to see nothing there", || {
            let row = lab.row(&workload);
            row.is_null() || (row["processes"] == 0 && row["zombies"] == 0)
        });
    }
}
