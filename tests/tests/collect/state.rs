//! The adopter is left as it was.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;

use reaper_tests::{needs, wait_for, wait_until};

use crate::stage::{Stage, answer, job, reaper, refusal, start};
use crate::task::{self, status_field};

pub fn signal_state(pid: u32) -> [String; 4] {
    ["SigBlk", "SigPnd", "SigIgn", "SigCgt"].map(|field| status_field(pid, field))
}

/// The stack pointer and instruction pointer, once the thread sleeps.
fn place(pid: u32) -> Vec<String> {
    task::await_state(pid, 'S');
    wait_for("a system call", || {
        let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        let words: Vec<_> = call.split_whitespace().map(String::from).collect();
        Some(words.get(7..9)?.to_vec())
    })
}

#[test]
fn an_interrupted_call_goes_on_with_its_mask_and_pending_signals() {
    needs!();
    for call in ["read", "nanosleep", "poll", "sigsuspend", "ppoll", "epoll_pwait"] {
        let mut stage = Stage::fixture(&["blocked", call]);
        let zombies = stage.leak(100);
        let look = || (place(stage.pid()), signal_state(stage.pid()));
        let before = look();
        stage.collect_all(&zombies);
        assert_eq!(look(), before, "{call}");
        if matches!(call, "nanosleep" | "poll") {
            // Going on to the old deadline, and not starting over.
            let now = fs::read_to_string(format!("/proc/{}/syscall", stage.pid())).unwrap();
            assert!(now.starts_with(&format!("{} ", libc::SYS_restart_syscall)), "{now}");
        }

        task::signal(stage.pid(), libc::SIGUSR1);
        // The one call here that SIGSTOP and SIGCONT make fail, too.
        let early = if call == "epoll_pwait" { "[(-1, Interrupted)]" } else { "[]" };
        let expected = format!("early returns {early}, handled 1, mask kept true");
        assert_eq!(stage.ending().1, expected, "{call}");
    }
}

#[test]
fn a_thread_in_user_code_keeps_its_registers() {
    needs!();
    let stage = Stage::fixture(&["registers"]);
    stage.collect_all(&stage.leak(300));
    stage.finish();
}

#[test]
fn a_restartable_sequence_is_aborted() {
    needs!();
    let stage = Stage::fixture(&["rseq"]);
    stage.collect_all(&stage.leak(300));
    stage.finish();
}

#[test]
fn another_thread_stands_in_for_a_dead_leader() {
    needs!();
    let stage = Stage::fixture(&["dead-leader", "100"]);
    task::await_state(stage.pid(), 'Z');
    let orphans = || task::children(stage.pid());
    wait_until("the orphans to exit", || {
        orphans().into_iter().filter(|&orphan| task::is_zombie(orphan)).count() == 100
    });
    stage.collect_all(&orphans());
    stage.finish();
}

#[test]
fn a_seccomp_filter_spares_the_injected_calls_and_no_other() {
    needs!();
    let mut stage = Stage::fixture(&["seccomp"]);
    stage.collect_all(&stage.leak(100));
    stage.end_input();
    let (status, printed) = stage.ending();
    assert_eq!((status.signal(), printed.as_str()), (Some(libc::SIGSYS), "waiting"));
}

/// Its code and its main stack, without the zeroes at the stack's end.
fn code_and_stack(pid: u32) -> Vec<Vec<u8>> {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let content = |line: &str| {
        let mut bounds = line.split([' ', '-']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        bytes.split_off(bytes.iter().position(|&byte| byte != 0).unwrap())
    };
    maps.lines()
        .filter(|line| line.contains("r-xp") || line.ends_with("[stack]"))
        .map(content)
        .collect()
}

#[test]
fn code_and_a_stack_used_to_its_end_stay_the_same() {
    needs!();
    let stage = Stage::fixture(&["used-stack"]);
    task::await_state(stage.pid(), 'S');
    let before = code_and_stack(stage.pid());
    stage.collect_all(&stage.leak(100));
    let stack_size = status_field(stage.pid(), "VmStk");
    stage.collect_all(&stage.leak(100));
    assert!(code_and_stack(stage.pid()) == before);
    assert_eq!(status_field(stage.pid(), "VmStk"), stack_size, "the stack keeps growing");
    stage.finish();
}

#[test]
fn the_helper_allocates_nothing_while_attached() {
    needs!();
    let stage = Stage::sleep();
    let mut checked =
        reaper(&stage.scratch.install("reaper-allocation-check", "checked"), "--call");
    checked.env("ADOPTER_STATUS", format!("/proc/{}/status", stage.pid()));
    let answer = answer(start(&mut checked, &job(stage.pid(), &stage.leak(100))));
    assert!(refusal(&answer).is_null(), "{answer}");
    assert_eq!(task::children(stage.pid()), [0_u32; 0]);
}
