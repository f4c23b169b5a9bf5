//! The adopter is left as it was.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;

use reaper_tests::{Solo, collect_call, needs, procfs, signal, wait_for, wait_until};
use rustix::process::Signal;

pub fn signal_state(pid: u32) -> [String; 4] {
    ["SigBlk", "SigPnd", "SigIgn", "SigCgt"].map(|field| procfs::status_field(pid, field))
}

/// The stack pointer and instruction pointer, once the thread sleeps.
fn place(pid: u32) -> Vec<String> {
    procfs::wait_for_state(pid, 'S');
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
        let mut solo = Solo::fixture(&["blocked", call]);
        let zombies = solo.leak(100);
        let look = || (place(solo.pid()), signal_state(solo.pid()));
        let before = look();
        solo.collect_all(&zombies);
        assert_eq!(look(), before, "{call}");
        if matches!(call, "nanosleep" | "poll") {
            // Going on to the old deadline, and not starting over.
            let now = fs::read_to_string(format!("/proc/{}/syscall", solo.pid())).unwrap();
            assert!(now.starts_with(&format!("{} ", libc::SYS_restart_syscall)), "{now}");
        }

        signal(solo.pid(), Signal::USR1);
        // The one call here that SIGSTOP and SIGCONT make fail, too.
        let early = if call == "epoll_pwait" { "[(-1, Interrupted)]" } else { "[]" };
        let expected = format!("early returns {early}, handled 1, mask kept true");
        assert_eq!(solo.ending().1, expected, "{call}");
    }
}

#[test]
fn a_thread_in_user_code_keeps_its_registers() {
    needs!();
    let solo = Solo::fixture(&["registers"]);
    solo.collect_all(&solo.leak(300));
    solo.finish();
}

#[test]
fn a_restartable_sequence_is_aborted() {
    needs!();
    let solo = Solo::fixture(&["rseq"]);
    solo.collect_all(&solo.leak(300));
    solo.finish();
}

#[test]
fn another_thread_stands_in_for_a_dead_leader() {
    needs!();
    let solo = Solo::fixture(&["dead-leader", "100"]);
    procfs::wait_for_state(solo.pid(), 'Z');
    let orphans = || solo.children();
    wait_until("the orphans to exit", || {
        orphans().into_iter().filter(|&orphan| procfs::is_zombie(orphan)).count() == 100
    });
    solo.collect_all(&orphans());
    solo.finish();
}

#[test]
fn a_seccomp_filter_spares_the_injected_calls_and_no_other() {
    needs!();
    let mut solo = Solo::fixture(&["seccomp"]);
    solo.collect_all(&solo.leak(100));
    solo.end_input();
    let (status, printed) = solo.ending();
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
    let solo = Solo::fixture(&["used-stack"]);
    procfs::wait_for_state(solo.pid(), 'S');
    let before = code_and_stack(solo.pid());
    solo.collect_all(&solo.leak(100));
    let stack_size = procfs::status_field(solo.pid(), "VmStk");
    solo.collect_all(&solo.leak(100));
    assert!(code_and_stack(solo.pid()) == before);
    assert_eq!(procfs::status_field(solo.pid(), "VmStk"), stack_size, "the stack keeps growing");
    solo.finish();
}

#[test]
fn the_helper_allocates_nothing_while_attached() {
    needs!();
    let solo = Solo::sleep();
    let mut checked = collect_call::command_of(
        &solo.scratch.install("reaper-allocation-check", "checked"),
        "--call",
    );
    checked.env("ADOPTER_STATUS", format!("/proc/{}/status", solo.pid()));
    let answer = collect_call::call(&mut checked, &solo.collect_job(&solo.leak(100)));
    assert!(collect_call::refusal(&answer).is_null(), "{answer}");
    assert_eq!(solo.children(), [0_u32; 0]);
}
