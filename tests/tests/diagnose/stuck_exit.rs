//! Exits that cannot finish.

use std::fs;
use std::path::PathBuf;

use reaper_tests::{Hierarchies, Lab, needs, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::verdict::{container_id, only_verdict, signal};

#[test]
fn an_init_cannot_exit_while_a_stopped_outside_parent_holds_a_zombie() {
    needs!("tini", "nsenter");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut workload = lab.under_tini(&container_id('a'), ":");
    let (shim, init) = (lab.scope.child("shim").unwrap(), workload.container.pid());
    let target = init.to_string();
    let mut nsenter = lab.command(&["nsenter", "-t", &target, "-p", "tail", "-f", "/dev/null"]);
    shim.adopt(&mut nsenter).unwrap();
    let mut parent = nsenter.spawn().unwrap();
    workload.process("tail");
    signal(parent.id(), Signal::STOP);
    wait_until("it to stop", || reaper_tests::ProcessRow::read(parent.id()).unwrap().state == 'T');
    workload.container.init.kill().unwrap();
    let stuck = json!({"kind": "stuck-exit", "pids": [init], "cgroup": workload.path(),
                       "culprit": {"name": "nsenter", "pid": parent.id()},
                       "summary": "~is stopped", "fix": format!("~kill -CONT {}", parent.id())});
    wait_until("the daemon to find it unasked", || daemon.log().contains("stuck-exit"));
    let id = only_verdict(&lab, stuck.clone())["id"].clone();
    drop(daemon);
    assert_eq!(only_verdict(&lab, stuck)["id"], id);
    signal(parent.id(), Signal::CONT);
    parent.wait().unwrap();
}

/// Dropping it thaws the cgroup.
struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = fs::write(&self.0, "THAWED");
    }
}

/// Only the v1 freezer holds a process against SIGKILL, as a dead NFS server does.
#[test]
fn a_frozen_member_blocks_it_too() {
    needs!("tini", reaper_tests::V1_FREEZER);
    let lab = Lab::on(Hierarchies::WithControllers);
    let _daemon = lab.daemon();
    let mut workload = lab.under_tini(&container_id('a'), "tail -f /dev/null");
    let member = workload.process("tail").pid;
    let cgroups = fs::read_to_string(format!("/proc/{member}/cgroup")).unwrap();
    let (_, path) = cgroups.lines().find_map(|line| line.split_once(":freezer:")).unwrap();
    let freezer = PathBuf::from(format!("/sys/fs/cgroup/freezer{path}/frozen"));
    fs::create_dir(&freezer).unwrap();
    fs::write(freezer.join("cgroup.procs"), member.to_string()).unwrap();
    let frozen = Frozen(freezer.join("freezer.state"));
    wait_until("the freeze", || {
        fs::write(&frozen.0, "FROZEN").unwrap();
        fs::read_to_string(&frozen.0).unwrap().contains("FROZEN")
    });
    workload.container.init.kill().unwrap();
    only_verdict(
        &lab,
        json!({"kind": "stuck-exit", "culprit": {"pid": member},
               "summary": "~waits in the kernel", "fix": format!("~/proc/{member}/stack")}),
    );
    drop(frozen);
    let finished = json!({"resolved": [{"resolved": {"summary": "it has finished exiting."}}]});
    wait_until("it to resolve", || crate::verdict::fits(&lab.json(&["status"]), &finished));
}
