//! Each process counts for its own workload, and only below `--cgroup`.

use reaper_tests::{
    Hierarchies, Lab, assert_fits, container_id, move_to, needs, signal, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

fn side_by_side(hierarchies: Hierarchies) {
    needs!();
    let lab = Lab::on(hierarchies).with_families();
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let id = container_id();
    let container = lab.under_adopter(&id, "deaf", "./family double-forks 70");
    let service = lab.under_adopter("shop.service", "deaf", "./family double-forks 110");
    for (workload, count) in [(&container, 70), (&service, 110)] {
        lab.expect_reparents(&watch, workload, count);
        daemon.expect_zombies(workload, "adopted", count);
    }
    assert_fits(&lab.row(&container), json!({"container_id": id, "zombies": 70}));
    assert_fits(&lab.row(&service), json!({"container_id": null, "unit": "shop.service"}));
    daemon.expect_recovery(&container, container.container.pid());
    daemon.expect_zombies(&service, "adopted", 110);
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
    let lab = Lab::on(Hierarchies::PidsOnly).with_families();
    let workloads =
        [2, 5].map(|n| (lab.family(&format!("w{n}"), "deaf", &format!("brood dead {n} 1")), n));
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    for (workload, count) in workloads {
        daemon.expect_zombies(&workload, "own", count);
    }
}

#[test]
fn a_containers_own_cgroups_are_part_of_it() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let container = lab.scope.child(&format!("docker-{}.scope", container_id())).unwrap();
    let init = ["./adopter", "deaf", "./family", "double-forks", "4"];
    let _inner = lab.workload_in(container.child("cron.service").unwrap(), &init);
    daemon.wait_for_metric("reaper_zombies", &[("cgroup", container.path())], 4);
    daemon.wait_for_metric("reaper_zombies", &[], 4);
}

#[test]
fn nothing_beyond_the_cgroup_is_seen() {
    needs!();
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default().with_families());
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let _leak = elsewhere.run_under_adopter("leak", "deaf", "./family double-forks 300");
    assert_eq!(lab.json(&["tree"])["processes"], json!([]));
    // Only moves between cgroups get past the kernel's filter, since any might be a way out.
    assert!(daemon.metrics().sum("reaper_events_total", &[]).unwrap() < 1000);
}

#[test]
fn a_family_that_moves_in_is_picked_up() {
    needs!();
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default().with_families());
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let home = lab.family("home", "reaping", "stay");
    let visitors = elsewhere.family("visitors", "deaf", "brood alive 2 1");
    let [init, parent, first, second] = &visitors.processes()[..] else { panic!("not four") };
    // One child comes before its parent, and one after.
    [first, parent, second].iter().for_each(|row| move_to(&home.cgroup, row.pid));
    assert_fits(&lab.node(first.pid), json!({"cgroup": home.path(), "name": "family"}));
    signal(parent.pid, Signal::KILL);
    for event in lab.expect_reparents(&watch, &home, 2) {
        assert_fits(&event, json!({"from": {"pid": parent.pid}, "to": {"pid": init.pid}}));
        assert_fits(&event, json!({"cause": "parent-killed"}));
    }
    signal(first.pid, Signal::KILL);
    daemon.expect_metric(&home, "reaper_zombies", 1);
}

#[test]
fn a_process_that_moves_out_is_let_go() {
    needs!();
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default().with_families());
    let (daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let away = elsewhere.scope.child("away").unwrap();
    let workload = lab.family("home", "deaf", "brood alive 2 1");
    let [_, parent, leaver, stayer] = &workload.processes()[..] else { panic!("not four") };
    move_to(&away, leaver.pid);
    assert_eq!(lab.row(&workload)["processes"], 3);
    signal(parent.pid, Signal::KILL);
    assert_eq!(lab.expect_reparents(&watch, &workload, 1)[0]["pid"], stayer.pid);
    signal(leaver.pid, Signal::KILL);
    signal(stayer.pid, Signal::KILL);
    wait_until("both to be zombies", || workload.zombies().len() == 2);
    daemon.expect_metric(&workload, "reaper_zombies", 1);
    assert!(lab.tree(workload.path()).iter().all(|node| node["pid"] != leaver.pid));
}

#[test]
fn an_orphan_counts_where_it_has_moved_to() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let there = lab.family("there", "reaping", "stay");
    let here = lab.run_under_adopter("here", "deaf", "./family orphan exited");
    daemon.expect_metric(&here, "reaper_orphans", 1);
    move_to(&there.cgroup, here.process("family").pid);
    daemon.expect_metric(&there, "reaper_orphans", 1);
    daemon.expect_metric(&here, "reaper_orphans", 0);
}

#[test]
fn a_leak_is_seen_however_deep_its_cgroup_is() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    for (depth, name) in [(30, container_id()), (150, container_id()), (30, "plain".into())] {
        let mut above = vec![lab.scope.child(&name).unwrap()];
        (1..depth).for_each(|_| above.push(above[above.len() - 1].child("d").unwrap()));
        let init = ["./adopter", "deaf", "./family", "double-forks", "4"];
        let leak = lab.workload_in(above[depth - 1].child("d").unwrap(), &init);
        let cgroup = if name == "plain" { leak.path() } else { above[0].path() };
        daemon.wait_for_metric("reaper_zombies", &[("cgroup", cgroup)], 4);
    }
}
