//! A workload can neither hide its leak in its own cgroups nor put it on another.

use std::fs;

use reaper_tests::{Cgroup, Daemon, Hierarchies, Lab, Workload, needs};
use serde_json::Value;

use crate::stage::{ABANDON, container_name};

/// Containers `a` and `b` are of two tenants' pods.
fn lab_with_pods() -> Lab {
    let lab = Lab::default();
    fs::create_dir(lab.scratch.join("logs")).unwrap();
    for (names, digit) in [("one_tenant-a_app", 'a'), ("two_tenant-b_app", 'b')] {
        lab.scratch.write(&format!("logs/{names}-{}.log", container_name(digit)), "");
    }
    lab.configure(&format!("[names]\nkubelet_logs = [{:?}]", lab.scratch.join("logs")));
    lab
}

fn leak_in(lab: &Lab, cgroup: Cgroup) -> Workload {
    lab.workload_in(cgroup, &["tini", "--", "sh", "-c", &format!("{ABANDON}; exec sleep 600")])
}

fn abandoned_in(lab: &Lab, cgroup: &str) -> Value {
    lab.finding("abandoned", |finding| finding["cgroup"] == cgroup)
}

#[test]
fn a_cgroup_named_after_another_container_does_not_get_its_labels() {
    needs!("tini");
    let lab = lab_with_pods();
    let daemon = lab.daemon();
    let parents = [&container_name('a'), "user@1000.service", "jobs"];
    let parents = parents.map(|name| lab.scope.child(name).unwrap());
    let leak_below = |parent: &Cgroup| leak_in(&lab, parent.child(&container_name('b')).unwrap());
    let (nested, of_a_user) = (leak_below(&parents[0]), leak_below(&parents[1]));
    assert_eq!(abandoned_in(&lab, nested.path())["workload"], "tenant-a/one/app");
    assert_eq!(abandoned_in(&lab, of_a_user.path())["workload"], "bbbbbbbbbbbb");
    drop(of_a_user);

    let real = leak_in(&lab, lab.scope.child(&container_name('b')).unwrap());
    assert_eq!(abandoned_in(&lab, real.path())["workload"], "tenant-b/two/app");
    let copy = leak_below(&parents[2]);
    assert_eq!(abandoned_in(&lab, copy.path())["workload"], "bbbbbbbbbbbb");
    daemon.wait_for_metric("reaper_orphans", &[("namespace", "tenant-b")], 1);
}

#[test]
fn a_child_that_was_moved_within_its_container_is_still_abandoned() {
    needs!("tini");
    let lab = lab_with_pods();
    let _daemon = lab.daemon();
    let container = lab.scope.child(&container_name('a')).unwrap();
    let inner = container.child(&container_name('c')).unwrap();
    let [pids, other] = [inner.pids_directory(), inner.directory()].map(|one| one.display());
    let script = format!(
        "sh -c 'sleep 600 & echo $! >{pids}/cgroup.procs; echo $! >{other}/cgroup.procs; kill -9 $$'
        exec sleep 600"
    );
    let _outer =
        lab.workload_in(container.child("main").unwrap(), &["tini", "--", "sh", "-c", &script]);
    assert_eq!(abandoned_in(&lab, inner.path())["workload"], "tenant-a/one/app");
}

#[test]
fn containers_are_named_on_a_host_that_is_out_of_pids() {
    needs!("tini");
    let (lab, full) = (lab_with_pods(), Cgroup::new(Hierarchies::All, 100).unwrap());
    let mut command = lab.reaper(&["daemon", "--orphan-grace", "1s"]);
    full.adopt(&mut command).unwrap();
    let _daemon = Daemon::start(command, lab.scratch.join("daemon.log"));
    full.set_pids_max(1).unwrap();
    let leak = leak_in(&lab, lab.scope.child(&container_name('a')).unwrap());
    assert_eq!(abandoned_in(&lab, leak.path())["workload"], "tenant-a/one/app");
    assert_eq!(full.pids_figure("pids.events").unwrap(), 0);
}
