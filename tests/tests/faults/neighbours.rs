//! A workload can neither hide its leak in its own cgroups nor put it on another.

use std::fs;

use reaper_tests::{
    ABANDON_BY_SIGKILL, Cgroup, Daemon, Hierarchies, Lab, Workload, container_id, move_script,
    needs,
};

/// Gives the ids of two containers, in the pods of tenant `a` and of tenant `b`.
fn name_two_pods(lab: &Lab) -> [String; 2] {
    fs::create_dir(lab.scratch.join("logs")).unwrap();
    lab.configure(&format!("[names]\nkubelet_logs = [{:?}]", lab.scratch.join("logs")));
    ["one_tenant-a_app", "two_tenant-b_app"].map(|names| {
        let id = container_id();
        lab.scratch.write(&format!("logs/{names}-{id}.log"), "");
        id
    })
}

fn leak_in(lab: &Lab, cgroup: Cgroup) -> Workload {
    let script = format!("{ABANDON_BY_SIGKILL}; exec sleep 600");
    lab.workload_in(cgroup, &["tini", "--", "sh", "-c", &script])
}

#[test]
fn a_cgroup_named_after_another_container_does_not_get_its_labels() {
    needs!("tini");
    let lab = Lab::default();
    let [a, b] = name_two_pods(&lab);
    let daemon = lab.daemon();
    let parents = [&a, "user@1000.service", "jobs"];
    let parents = parents.map(|name| lab.scope.child(name).unwrap());
    let leak_below = |parent: &Cgroup| leak_in(&lab, parent.child(&b).unwrap());
    let (nested, of_a_user) = (leak_below(&parents[0]), leak_below(&parents[1]));
    assert_eq!(lab.finding_in(&nested, "abandoned")["workload"], "tenant-a/one/app");
    assert_eq!(lab.finding_in(&of_a_user, "abandoned")["workload"], b[..12]);
    drop(of_a_user);

    let real = leak_in(&lab, lab.scope.child(&b).unwrap());
    assert_eq!(lab.finding_in(&real, "abandoned")["workload"], "tenant-b/two/app");
    let copy = leak_below(&parents[2]);
    assert_eq!(lab.finding_in(&copy, "abandoned")["workload"], b[..12]);
    daemon.wait_for_metric("reaper_orphans", &[("namespace", "tenant-b")], 1);
}

#[test]
fn a_child_that_was_moved_within_its_container_is_still_abandoned() {
    needs!("tini");
    let lab = Lab::default();
    let [a, _] = name_two_pods(&lab);
    let _daemon = lab.daemon();
    let container = lab.scope.child(&a).unwrap();
    let inner = container.child(&container_id()).unwrap();
    let move_it = move_script(&inner, "$!");
    let script = format!(
        "sh -c 'sleep 600 & {move_it}; kill -9 $$'
        exec sleep 600"
    );
    let _outer =
        lab.workload_in(container.child("main").unwrap(), &["tini", "--", "sh", "-c", &script]);
    let finding = lab.finding("abandoned", |finding| finding["cgroup"] == inner.path());
    assert_eq!(finding["workload"], "tenant-a/one/app");
}

#[test]
fn containers_are_named_on_a_host_that_is_out_of_pids() {
    needs!("tini");
    let (lab, full) = (Lab::default(), Cgroup::new(Hierarchies::All, 100).unwrap());
    let [a, _] = name_two_pods(&lab);
    let mut command = lab.reaper(&["daemon", "--orphan-grace", "1s"]);
    full.adopt(&mut command).unwrap();
    let _daemon = Daemon::start(command, lab.scratch.join("daemon.log"));
    full.set_pids_max(1).unwrap();
    let leak = leak_in(&lab, lab.scope.child(&a).unwrap());
    assert_eq!(lab.finding_in(&leak, "abandoned")["workload"], "tenant-a/one/app");
    assert_eq!(full.pids_figure("pids.events").unwrap(), 0);
}
