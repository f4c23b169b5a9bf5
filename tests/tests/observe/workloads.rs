//! Each process counts for its own workload, and only below `--cgroup`.

use std::fs;

use reaper_tests::{Cgroup, Hierarchies, needs, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::stage::{Stage, assert_has, lab, lab_on, node, run, signal, start, start_family, tree};

fn side_by_side(hierarchies: Hierarchies) {
    needs!();
    let stage = Stage::over(lab_on(hierarchies));
    let id = "9f3c".repeat(16);
    let container = start(&stage.lab, &id, "deaf", "./family double-forks 70");
    let service = start(&stage.lab, "shop.service", "deaf", "./family double-forks 110");
    for (workload, count) in [(&container, 70), (&service, 110)] {
        stage.expect_reparents(workload, count);
        stage.expect_zombies(workload, "adopted", count);
    }
    assert_has(&stage.row(&container), json!({"container_id": id, "zombies": 70}));
    assert_has(&stage.row(&service), json!({"container_id": null, "unit": "shop.service"}));
    stage.expect_recovery(&container, container.container.pid());
    stage.expect_zombies(&service, "adopted", 110);
}

#[test]
fn two_workloads_are_kept_apart() {
    side_by_side(Hierarchies::All);
}

#[test]
fn two_workloads_are_kept_apart_by_the_pids_hierarchy_alone() {
    side_by_side(Hierarchies::PidsOnly);
}

/// On v1, `/proc` puts every zombie in the root cgroup.
#[test]
fn old_zombies_are_placed_by_the_pids_hierarchy_alone() {
    needs!();
    let lab = lab_on(Hierarchies::PidsOnly);
    let workloads = [2, 5]
        .map(|n| (start_family(&lab, &format!("w{n}"), "deaf", &format!("brood dead {n} 1")), n));
    let stage = Stage::over(lab);
    for (workload, count) in workloads {
        stage.expect_zombies(&workload, "own", count);
    }
}

#[test]
fn a_containers_own_cgroups_are_part_of_it() {
    needs!();
    let stage = Stage::new();
    let container = stage.lab.scope.child(&format!("docker-{}.scope", "ab".repeat(32))).unwrap();
    let init = ["./adopter", "deaf", "./family", "double-forks", "4"];
    let _inner = stage.lab.workload_in(container.child("cron.service").unwrap(), &init);
    stage.daemon.wait_for_metric("reaper_zombies", &[("cgroup", container.path())], 4);
    stage.daemon.wait_for_metric("reaper_zombies", &[], 4);
}

#[test]
fn nothing_beyond_the_cgroup_is_seen() {
    needs!();
    let (stage, elsewhere) = (Stage::new(), lab());
    let _leak = run(&elsewhere, "leak", "deaf", "./family double-forks 300");
    assert_eq!(stage.lab.json(&["tree"])["processes"], json!([]));
    // Only moves between cgroups get past the kernel's filter, since any might be a way out.
    assert!(stage.daemon.metrics().sum("reaper_events_total", &[]).unwrap() < 1000);
}

fn move_to(cgroup: &Cgroup, pid: u32) {
    for directory in [cgroup.pids_directory(), cgroup.directory()] {
        fs::write(directory.join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

#[test]
fn a_family_that_moves_in_is_picked_up() {
    needs!();
    let (stage, elsewhere) = (Stage::new(), lab());
    let home = start_family(&stage.lab, "home", "reaping", "stay");
    let visitors = start_family(&elsewhere, "visitors", "deaf", "brood alive 2 1");
    let [init, parent, first, second] = &visitors.processes()[..] else { panic!("not four") };
    // One child comes before its parent, and one after.
    [first, parent, second].iter().for_each(|row| move_to(&home.cgroup, row.pid));
    assert_has(&node(&stage.lab, first.pid), json!({"cgroup": home.path(), "name": "family"}));
    signal(parent.pid, Signal::KILL);
    for event in stage.expect_reparents(&home, 2) {
        assert_has(&event, json!({"from": {"pid": parent.pid}, "to": {"pid": init.pid}}));
        assert_has(&event, json!({"cause": "parent-killed"}));
    }
    signal(first.pid, Signal::KILL);
    stage.expect_metric(&home, "reaper_zombies", 1);
}

#[test]
fn a_process_that_moves_out_is_let_go() {
    needs!();
    let (stage, elsewhere) = (Stage::new(), lab());
    let away = elsewhere.scope.child("away").unwrap();
    let workload = start_family(&stage.lab, "home", "deaf", "brood alive 2 1");
    let [_, parent, leaver, stayer] = &workload.processes()[..] else { panic!("not four") };
    move_to(&away, leaver.pid);
    assert_eq!(stage.row(&workload)["processes"], 3);
    signal(parent.pid, Signal::KILL);
    assert_eq!(stage.expect_reparents(&workload, 1)[0]["pid"], stayer.pid);
    signal(leaver.pid, Signal::KILL);
    signal(stayer.pid, Signal::KILL);
    wait_until("both to be zombies", || workload.zombies().len() == 2);
    stage.expect_metric(&workload, "reaper_zombies", 1);
    assert!(tree(&stage.lab, workload.path()).iter().all(|node| node["pid"] != leaver.pid));
}

#[test]
fn an_orphan_counts_where_it_has_moved_to() {
    needs!();
    let stage = Stage::new();
    let there = start_family(&stage.lab, "there", "reaping", "stay");
    let here = run(&stage.lab, "here", "deaf", "./family orphan exited");
    stage.expect_metric(&here, "reaper_orphans", 1);
    move_to(&there.cgroup, here.process("family").pid);
    stage.expect_metric(&there, "reaper_orphans", 1);
    stage.expect_metric(&here, "reaper_orphans", 0);
}

#[test]
fn a_leak_is_seen_however_deep_its_cgroup_is() {
    needs!();
    let stage = Stage::new();
    for (depth, name) in [(30, "ab".repeat(32)), (150, "cd".repeat(32)), (30, "plain".into())] {
        let mut above = vec![stage.lab.scope.child(&name).unwrap()];
        (1..depth).for_each(|_| above.push(above[above.len() - 1].child("d").unwrap()));
        let init = ["./adopter", "deaf", "./family", "double-forks", "4"];
        let leak = stage.lab.workload_in(above[depth - 1].child("d").unwrap(), &init);
        let cgroup = if name == "plain" { leak.path() } else { above[0].path() };
        stage.daemon.wait_for_metric("reaper_zombies", &[("cgroup", cgroup)], 4);
    }
}
