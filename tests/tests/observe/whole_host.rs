//! What needs a machine of its own: core dumps to a pipe, and the daemon as it is deployed, in the
//! root PID namespace with no `--cgroup`. Only there does it meet the idle task.

use std::fs;
use std::process::Command;

use reaper_tests::{Daemon, Lab, assert_fits, needs, procfs, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

fn require_a_guest() {
    let is_guest = std::env::var_os("TESTS_OWN_THE_MACHINE").is_some();
    assert!(is_guest, "this test takes over the whole machine; run it with `cargo xtask vm`");
}

fn unconfined(lab: &Lab, arguments: &[&str]) -> Command {
    require_a_guest();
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

#[test]
#[ignore = "it sets the machine's core_pattern, so only `cargo xtask vm` runs it"]
fn a_slow_core_dump_is_no_stuck_exit() {
    const PATTERN: &str = "/proc/sys/kernel/core_pattern";
    needs!();
    require_a_guest();
    let lab = Lab::default().with_families();
    let workload = lab.under_adopter("crash", "reaping", "exec sleep 600");
    let pid = workload.process("sleep").pid;
    // It never reads, and a dump is larger than a pipe.
    let reader = lab.scratch.write("reader", "echo $$ >\"$0.pid\"; exec sleep 600");
    let usual_pattern = fs::read(PATTERN).unwrap();
    fs::write(PATTERN, format!("|/bin/sh {}", reader.display())).unwrap();
    signal(pid, Signal::SEGV);
    // The kernel shows `CoreDumping` before it reads the pattern, so only the reader is proof.
    let reader = lab.scratch.wait_for_pid("reader.pid");
    fs::write(PATTERN, usual_pattern).unwrap();

    assert_eq!(lab.first_look(&[])["findings"], json!([]));
    assert_eq!(procfs::status_field(pid, "CoreDumping"), "1");
    signal(reader, Signal::KILL);
}
