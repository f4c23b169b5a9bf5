//! The daemon as it is deployed: in the root PID namespace, with no `--cgroup`.
//!
//! Only there does it meet the idle task and the kernel's threads.

use std::process::Command;

use reaper_tests::{Daemon, Lab, assert_fits, needs, wait_until};
use serde_json::{Value, json};

fn unconfined(lab: &Lab, arguments: &[&str]) -> Command {
    let is_guest = std::env::var_os("TESTS_OWN_THE_MACHINE").is_some();
    assert!(is_guest, "this test would watch every process here; run it with `cargo xtask vm`");
    let mut command = lab.reaper(arguments);
    command.env_remove("REAPER_CGROUP");
    command
}

fn start_daemon(lab: &Lab) -> Daemon {
    Daemon::start(unconfined(lab, &["daemon"]), lab.scratch.join("daemon.log"))
}

#[test]
#[ignore = "it watches the whole machine, so only `cargo xtask vm` runs it"]
fn a_child_that_its_parent_waits_for_is_no_orphan() {
    needs!();
    let lab = Lab::default().with_families();
    let (daemon, watch) = (start_daemon(&lab), lab.watch(&["--all"]));
    let script = "for _ in 1 2 3 4 5 6 7 8; do (:); done; ./family orphan failed; sleep 600";
    let workload = lab.under_adopter("shell", "reaping", script);
    wait_until("the reaps", || watch.events_in(&workload, "reap").len() >= 9);
    for reap in watch.events_in(&workload, "reap") {
        assert!(reap["parent"]["ns_pid"].as_u64() > Some(1), "{reap}");
    }
    let events = lab.expect_reparents(&watch, &workload, 1);
    assert_fits(&events[0], json!({"cause": "parent-failed", "adopter": "namespace-init"}));
    daemon.expect_metric(&workload, "reaper_reparents_total", 1);
}

#[test]
#[ignore = "it watches the whole machine, so only `cargo xtask vm` runs it"]
fn the_tree_starts_at_pid_1_and_has_no_kernel_threads() {
    needs!();
    let lab = Lab::default();
    let _daemon = start_daemon(&lab);
    let output = unconfined(&lab, &["tree", "--json"]).output().unwrap();
    let tree: Value = serde_json::from_slice(&output.stdout).unwrap();
    let processes = tree["processes"].as_array().unwrap();
    assert_fits(&processes[0], json!({"pid": 1, "state": "alive", "parentage": "own"}));
    let is_of_the_kernel = |one: &&Value| {
        let name = one["name"].as_str().unwrap();
        one["pid"] == 0 || (name.starts_with("ksoftirqd") || name == "kthreadd")
    };
    let listed = processes.iter().filter(is_of_the_kernel).find(|one| one["state"] != "outside");
    assert_eq!(listed, None);
}
