//! Exits that cannot finish.

use reaper_tests::{
    Freezer, Hierarchies, Lab, container_id, fits, needs, procfs, signal, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn an_init_cannot_exit_while_a_stopped_outside_parent_holds_a_zombie() {
    needs!("tini", "nsenter");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut workload = lab.under_tini(&container_id(), ":");
    let (shim, init) = (lab.scope.child("shim").unwrap(), workload.container.pid());
    let target = init.to_string();
    let mut nsenter = lab.command(&["nsenter", "-t", &target, "-p", "tail", "-f", "/dev/null"]);
    shim.adopt(&mut nsenter).unwrap();
    let mut parent = nsenter.spawn().unwrap();
    workload.process("tail");
    signal(parent.id(), Signal::STOP);
    procfs::wait_for_state(parent.id(), 'T');
    workload.container.init.kill().unwrap();
    let stuck = json!({"kind": "stuck-exit", "pids": [init], "cgroup": workload.path(),
                       "culprit": {"name": "nsenter", "pid": parent.id()},
                       "summary": "~is stopped", "fix": format!("~kill -CONT {}", parent.id())});
    daemon.wait_for_log("stuck-exit");
    let id = lab.expect_only_finding(stuck.clone())["id"].clone();
    drop(daemon);
    assert_eq!(lab.expect_only_finding(stuck)["id"], id);
    signal(parent.id(), Signal::CONT);
    parent.wait().unwrap();
}

#[test]
fn a_frozen_member_blocks_it_too() {
    needs!("tini", reaper_tests::V1_FREEZER);
    let lab = Lab::on(Hierarchies::WithControllers);
    let _daemon = lab.daemon();
    let mut workload = lab.under_tini(&container_id(), "tail -f /dev/null");
    let member = workload.process("tail").pid;
    let frozen = Freezer::against_sigkill(member);
    workload.container.init.kill().unwrap();
    lab.expect_only_finding(json!({
        "kind": "stuck-exit", "culprit": {"pid": member},
        "summary": "~waits in the kernel", "fix": format!("~/proc/{member}/stack"),
    }));
    drop(frozen);
    let finished = json!({"resolved": [{"resolved": {"summary": "it has finished exiting."}}]});
    wait_until("it to resolve", || fits(&lab.json(&["status"]), &finished));
}
