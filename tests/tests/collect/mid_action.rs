//! What befalls the caller, the helper or the adopter while the adopter's thread is borrowed.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use reaper_tests::{needs, wait_until};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::caught::{Caught, is_diverted, zombies};
use crate::freezers::Freezer;
use crate::stage::Stage;
use crate::state::signal_state;
use crate::task;

#[test]
fn the_helper_outlives_an_interrupted_or_killed_caller_and_ends_with_the_batch() {
    needs!();
    let stage = Stage::fixture(&["registers"]);
    for signal in [Signal::INT, Signal::KILL] {
        let mut caught = Caught::in_the_act(&stage);
        kill_process_group(Pid::from_child(&caught.caller), signal).unwrap();
        assert_eq!(caught.caller.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(is_diverted(&stage), "the helper died too");
        caught.let_helper_finish();
        assert!(!is_diverted(&stage) && !zombies(&stage).is_empty());
    }
    stage.collect_all(&zombies(&stage));
    stage.finish();
}

#[test]
fn a_sigterm_makes_the_helper_end_with_the_batch() {
    needs!();
    let stage = Stage::fixture(&["registers"]);
    let caught = Caught::in_the_act(&stage);
    caught.signal_helper(Signal::TERM);
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "interrupted");
    stage.finish();
}

fn kill_helper(stage: &Stage) {
    let caught = Caught::in_the_act(stage);
    caught.signal_helper(Signal::KILL);
    assert_eq!(caught.refusal(), "helper-died");
    wait_until("the adopter to restore itself", || !is_diverted(stage));
}

#[test]
fn a_running_thread_restores_itself_when_the_helper_is_killed() {
    needs!();
    for fixture in ["registers", "rseq"] {
        let stage = Stage::fixture(&[fixture]);
        for _ in 0..8 {
            kill_helper(&stage);
        }
        stage.collect_all(&zombies(&stage));
        stage.finish();
    }
}

#[test]
fn a_waiting_thread_restores_itself_when_the_helper_is_killed() {
    needs!();
    for (call, early) in [("read", "[]"), ("ppoll", "[]"), ("nanosleep", "[(-1, Interrupted)]")] {
        let mut stage = Stage::fixture(&["blocked", call]);
        task::await_state(stage.pid(), 'S');
        let before = signal_state(stage.pid());
        for _ in 0..3 {
            kill_helper(&stage);
            task::await_state(stage.pid(), 'S');
            assert_eq!(signal_state(stage.pid()), before, "{call}");
        }
        task::signal(stage.pid(), libc::SIGUSR1);
        assert_eq!(stage.ending().1, format!("early returns {early}, handled 1, mask kept true"));
    }
}

#[test]
fn signals_that_arrive_meanwhile_are_each_handled_once() {
    needs!();
    let stage = Stage::fixture(&["count-signals"]);
    let caught = Caught::in_the_act(&stage);
    for signal in [libc::SIGRTMIN(), libc::SIGSEGV, libc::SIGRTMIN()] {
        task::signal(stage.pid(), signal);
    }
    caught.signal_helper(Signal::CONT);
    let mut sent = 3;
    while sent < 5_000 && !zombies(&stage).is_empty() {
        task::signal(stage.pid(), libc::SIGRTMIN());
        sent += 1;
    }
    let refusal = caught.refusal();
    assert!(refusal.is_null() || refusal == "did-not-stop", "{refusal}");
    assert_eq!(stage.finish(), sent.to_string());
}

#[test]
fn a_stop_that_arrives_meanwhile_takes_effect() {
    needs!();
    // With two threads, the other one takes the signal and ours learns of the group's stop.
    for fixture in ["count-signals", "registers"] {
        let stage = Stage::fixture(&[fixture]);
        let caught = Caught::in_the_act(&stage);
        task::signal(stage.pid(), libc::SIGSTOP);
        caught.let_helper_finish();
        assert_eq!(caught.refusal(), "stopped");
        task::await_state(stage.pid(), 'T');
        assert!(!is_diverted(&stage));
        task::signal(stage.pid(), libc::SIGCONT);
        stage.finish();
    }
}

#[test]
fn a_sigcont_that_arrives_meanwhile_changes_nothing() {
    needs!();
    let stage = Stage::fixture(&["count-signals"]);
    let caught = Caught::in_the_act(&stage);
    task::signal(stage.pid(), libc::SIGCONT);
    caught.let_helper_finish();
    let refusal = caught.refusal();
    assert!(zombies(&stage).is_empty() || refusal == "did-not-stop", "{refusal}");
    assert_eq!(stage.finish(), "0");
}

#[test]
fn a_freeze_meanwhile_does_no_harm() {
    needs!();
    let stage = Stage::fixture(&["registers"]);
    for freezer in Freezer::all_for(&stage) {
        let caught = Caught::in_the_act(&stage);
        freezer.freeze();
        caught.signal_helper(Signal::CONT);
        if let Freezer::V1 { .. } = freezer {
            // This freezer lets no thread answer ptrace, so the helper has to wait for the thaw.
            freezer.thaw();
        }
        caught.await_helper();
        assert!(!is_diverted(&stage));
        caught.refusal();
    }
    stage.finish();
}

#[test]
fn the_adopter_is_killed_meanwhile() {
    needs!();
    let mut stage = Stage::fixture(&["server", "socket"]);
    let caught = Caught::in_the_act(&stage);
    task::signal(stage.pid(), libc::SIGKILL);
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "changed");
    assert_eq!(stage.ending().0.signal(), Some(libc::SIGKILL));
}

#[test]
fn another_thread_execs_meanwhile() {
    needs!();
    let mut stage = Stage::fixture(&["exec"]);
    let caught = Caught::in_the_act(&stage);
    stage.end_input();
    let comm = format!("/proc/{}/comm", stage.pid());
    wait_until("the exec", || fs::read_to_string(&comm).is_ok_and(|name| name == "sleep\n"));
    caught.let_helper_finish();
    assert_eq!(caught.refusal(), "changed");
    task::await_state(stage.pid(), 'S');
    stage.collect_all(&zombies(&stage));
}
