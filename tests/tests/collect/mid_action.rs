//! What befalls the caller, the helper or the adopter while the adopter's thread is borrowed.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use reaper_tests::{Freezer, Solo, needs, procfs, signal, wait_until};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::caught::{Caught, is_diverted};
use crate::state::signal_state;

#[test]
fn the_helper_outlives_an_interrupted_or_killed_caller_and_ends_with_the_batch() {
    needs!();
    let solo = Solo::fixture(&["registers"]);
    for signal in [Signal::INT, Signal::KILL] {
        let mut caught = Caught::in_the_act(&solo);
        kill_process_group(Pid::from_child(&caught.caller), signal).unwrap();
        assert_eq!(caught.caller.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(is_diverted(&solo), "the helper died too");
        caught.let_helper_finish();
        assert!(!is_diverted(&solo) && !solo.children().is_empty());
    }
    solo.collect_all(&solo.children());
    solo.finish();
}

#[test]
fn a_sigterm_makes_the_helper_end_with_the_batch() {
    needs!();
    let solo = Solo::fixture(&["registers"]);
    let caught = Caught::in_the_act(&solo);
    caught.signal_helper(Signal::TERM);
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "interrupted");
    solo.finish();
}

fn kill_helper(solo: &Solo) {
    let caught = Caught::in_the_act(solo);
    caught.signal_helper(Signal::KILL);
    assert_eq!(caught.refusal(), "helper-died");
    wait_until("the adopter to restore itself", || !is_diverted(solo));
}

#[test]
fn a_running_thread_restores_itself_when_the_helper_is_killed() {
    needs!();
    for fixture in ["registers", "rseq"] {
        let solo = Solo::fixture(&[fixture]);
        for _ in 0..8 {
            kill_helper(&solo);
        }
        solo.collect_all(&solo.children());
        solo.finish();
    }
}

#[test]
fn a_waiting_thread_restores_itself_when_the_helper_is_killed() {
    needs!();
    for (call, early) in [("read", "[]"), ("ppoll", "[]"), ("nanosleep", "[(-1, Interrupted)]")] {
        let mut solo = Solo::fixture(&["blocked", call]);
        procfs::wait_for_state(solo.pid(), 'S');
        let before = signal_state(solo.pid());
        for _ in 0..3 {
            kill_helper(&solo);
            procfs::wait_for_state(solo.pid(), 'S');
            assert_eq!(signal_state(solo.pid()), before, "{call}");
        }
        signal(solo.pid(), Signal::USR1);
        assert_eq!(solo.ending().1, format!("early returns {early}, handled 1, mask kept true"));
    }
}

/// By number, since rustix sends no real-time signal.
fn signal_adopter(solo: &Solo, number: i32) {
    // SAFETY: kill takes no pointer, and the adopter is our own child, whose PID is not reused.
    assert_eq!(unsafe { libc::kill(solo.pid() as i32, number) }, 0);
}

#[test]
fn signals_that_arrive_meanwhile_are_each_handled_once() {
    needs!();
    let solo = Solo::fixture(&["count-signals"]);
    let caught = Caught::in_the_act(&solo);
    for signal in [libc::SIGRTMIN(), libc::SIGSEGV, libc::SIGRTMIN()] {
        signal_adopter(&solo, signal);
    }
    caught.signal_helper(Signal::CONT);
    let mut sent = 3;
    while sent < 5_000 && !solo.children().is_empty() {
        signal_adopter(&solo, libc::SIGRTMIN());
        sent += 1;
    }
    let refusal = caught.refusal();
    assert!(refusal.is_null() || refusal == "did-not-stop", "{refusal}");
    assert_eq!(solo.finish(), sent.to_string());
}

#[test]
fn a_stop_that_arrives_meanwhile_takes_effect() {
    needs!();
    // With two threads, the other one takes the signal and ours learns of the group's stop.
    for fixture in ["count-signals", "registers"] {
        let solo = Solo::fixture(&[fixture]);
        let caught = Caught::in_the_act(&solo);
        signal(solo.pid(), Signal::STOP);
        caught.let_helper_finish();
        assert_eq!(caught.refusal(), "stopped");
        procfs::wait_for_state(solo.pid(), 'T');
        assert!(!is_diverted(&solo));
        signal(solo.pid(), Signal::CONT);
        solo.finish();
    }
}

#[test]
fn a_sigcont_that_arrives_meanwhile_changes_nothing() {
    needs!();
    let solo = Solo::fixture(&["count-signals"]);
    let caught = Caught::in_the_act(&solo);
    signal(solo.pid(), Signal::CONT);
    caught.let_helper_finish();
    let refusal = caught.refusal();
    assert!(solo.children().is_empty() || refusal == "did-not-stop", "{refusal}");
    assert_eq!(solo.finish(), "0");
}

#[test]
fn a_freeze_meanwhile_does_no_harm() {
    needs!();
    let solo = Solo::fixture(&["registers"]);
    for freezer in Freezer::all_for(&solo.cgroup, solo.pid()) {
        let caught = Caught::in_the_act(&solo);
        freezer.freeze();
        caught.signal_helper(Signal::CONT);
        if let Freezer::V1 { .. } = freezer {
            // This freezer lets no thread answer ptrace, so the helper has to wait for the thaw.
            freezer.thaw();
        }
        caught.await_helper();
        assert!(!is_diverted(&solo));
        caught.refusal();
    }
    solo.finish();
}

#[test]
fn the_adopter_is_killed_meanwhile() {
    needs!();
    let mut solo = Solo::fixture(&["server", "socket"]);
    let caught = Caught::in_the_act(&solo);
    signal(solo.pid(), Signal::KILL);
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "changed");
    assert_eq!(solo.ending().0.signal(), Some(libc::SIGKILL));
}

#[test]
fn another_thread_execs_meanwhile() {
    needs!();
    let mut solo = Solo::fixture(&["exec"]);
    let caught = Caught::in_the_act(&solo);
    solo.end_input();
    let comm = format!("/proc/{}/comm", solo.pid());
    wait_until("the exec", || fs::read_to_string(&comm).is_ok_and(|name| name == "sleep\n"));
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "changed");
    procfs::wait_for_state(solo.pid(), 'S');
    solo.collect_all(&solo.children());
}
