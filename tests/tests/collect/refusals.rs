//! Each refusal gives its reason, takes no zombie, and leaves the adopter able to go on.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use reaper_tests::{
    Freezer, Scratch, Solo, collect_call, drop_capabilities, needs, procfs, signal, wait_for,
    wait_until,
};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::state::signal_state;

/// The plan's check, the call and the helper by itself must all refuse.
#[track_caller]
fn assert_refused(solo: &Solo, zombies: &[u32], refusal: Value, words: &str) {
    for option in ["--check", "--call"] {
        let answer = solo.call(option, zombies);
        assert_eq!(answer["refusal"], refusal, "{option}: {answer}");
        assert!(answer["reason"].as_str().unwrap().contains(words), "{answer}");
    }
    assert_eq!(solo.call("--", zombies)["end"]["Err"], refusal);
    assert!(zombies.iter().copied().all(procfs::is_zombie));
}

/// For what shows only once the helper is at work.
#[track_caller]
fn assert_refused_late(solo: &Solo, refusal: &str) {
    let zombies = solo.leak(2);
    assert_eq!(solo.call("--check", &zombies), json!({"outcome": null}));
    let answer = wait_for("the adopter to stop in time", || {
        let answer = solo.call("--call", &zombies);
        (answer["refusal"] == refusal || answer["refusal"] != "did-not-stop").then_some(answer)
    });
    assert_eq!(answer["refusal"], refusal, "{answer}");
    assert!(zombies.into_iter().all(procfs::is_zombie));
    assert_eq!(procfs::status_field(solo.pid(), "TracerPid"), "0");
}

#[test]
fn a_stopped_adopter() {
    needs!();
    let solo = Solo::sleep();
    let zombies = solo.leak(2);
    signal(solo.pid(), Signal::STOP);
    procfs::wait_for_state(solo.pid(), 'T');
    assert_refused(&solo, &zombies, json!("stopped"), "is stopped");
    assert_eq!(procfs::state(solo.pid()), Some('T'));
    signal(solo.pid(), Signal::CONT);
    solo.collect_all(&zombies);
}

#[test]
fn an_adopter_with_any_thread_traced() {
    needs!();
    let solo = Solo::fixture(&["server", "socket"]);
    let zombies = solo.leak(2);
    let traced = *procfs::threads(solo.pid()).last().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the request takes no pointer. The trace ends with this thread.
            assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, traced, 0_usize, 0_usize) }, 0);
            let tracer = rustix::thread::gettid().as_raw_pid();
            let words = format!("traced by PID {tracer}");
            assert_refused(&solo, &zombies, json!({"traced": {"tracer": tracer}}), &words);
        });
    });
    wait_until("the trace to end", || procfs::status_field(traced, "TracerPid") == "0");
    solo.collect_all(&zombies);
}

#[test]
fn a_frozen_adopter() {
    needs!();
    let solo = Solo::sleep();
    for freezer in Freezer::all_for(&solo.cgroup, solo.pid()) {
        let zombies = solo.leak(2);
        freezer.freeze();
        assert_refused(&solo, &zombies, json!("frozen"), "is frozen");
        freezer.thaw();
        solo.collect_all(&zombies);
    }
}

#[test]
fn an_adopter_whose_pid_was_reused() {
    needs!();
    let solo = Solo::sleep();
    let zombies = solo.leak(1);
    let mut job = solo.collect_job(&zombies);
    job["adopter"]["start_ticks"] = json!(1);
    let call = |option| collect_call::call(&mut collect_call::command(&solo.scratch, option), &job);
    assert_eq!(call("--call")["refusal"], "gone");
    assert_eq!(call("--")["end"]["Err"], "gone");
    assert!(procfs::is_zombie(zombies[0]));
}

/// A program of just `code`, in a 32-bit or a 64-bit ELF file.
fn tiny_program(word: usize, code: &[u8]) -> Solo {
    const BASE: u64 = 0x40_0000;
    let (class, machine, header, segment) =
        if word == 4 { (1, 3, 52, 32) } else { (2, 62, 64, 56) };
    let size = header + segment + code.len() as u64;
    let mut fields =
        vec![(4, 0x464c_457f), (1, class), (1, 1), (2, 1), (8, 0), (2, 2), (2, machine)];
    fields.extend([(4, 1), (word, BASE + header + segment), (word, header), (word, 0), (4, 0)]);
    fields.extend([(2, header), (2, segment), (2, 1), (6, 0), (4, 1)]);
    // The segment's permissions move with the word size.
    let (early, late) = if word == 4 { (0, 4) } else { (4, 0) };
    fields.extend([(early, 5), (word, 0), (word, BASE), (word, BASE), (word, size), (word, size)]);
    fields.extend([(late, 5), (word, 4096)]);
    let bytes =
        fields.iter().flat_map(|&(width, value)| value.to_le_bytes().into_iter().take(width));

    let scratch = Scratch::default();
    let image = scratch.write("image", bytes.chain(code.iter().copied()).collect::<Vec<_>>());
    fs::set_permissions(&image, Permissions::from_mode(0o755)).unwrap();
    // A file written by this process could still be open in another thread's fork, and busy.
    let program = scratch.join("tiny");
    assert!(Command::new("cp").arg(image).arg(&program).status().unwrap().success());
    let solo = Solo::program(scratch, program, &[]);
    procfs::wait_for_state(solo.pid(), 'S');
    solo
}

#[test]
fn a_32_bit_adopter() {
    needs!();
    let pause_for_ever = b"\xb8\x1d\0\0\0\xcd\x80\xeb\xf7";
    let solo = tiny_program(4, pause_for_ever);
    assert_refused(&solo, &solo.leak(2), json!("other-abi"), "64-bit");
}

#[test]
fn a_64_bit_adopter_inside_a_32_bit_call() {
    needs!();
    let pause_for_ever_then_sigreturn =
        b"\xb8\x1d\0\0\0\xcd\x80\xeb\xf7\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    let solo = tiny_program(8, pause_for_ever_then_sigreturn);
    assert_refused_late(&solo, "other-abi");
    procfs::wait_for_state(solo.pid(), 'S');
}

#[test]
fn an_adopter_that_could_not_restore_itself() {
    needs!();
    let pause_for_ever = b"\xb8\x22\0\0\0\x0f\x05\xeb\xf7";
    assert_refused_late(&tiny_program(8, pause_for_ever), "no-signal-return");
}

#[test]
fn a_thread_that_does_not_stop() {
    needs!();
    let solo = Solo::fixture(&["vfork"]);
    procfs::wait_for_state(solo.pid(), 'D');
    assert_refused_late(&solo, "did-not-stop");
    assert_eq!(solo.finish(), "resumed");
}

#[test]
fn an_adopter_that_dispatches_its_own_system_calls() {
    needs!();
    let solo = Solo::fixture(&["dispatch"]);
    assert_refused_late(&solo, "dispatches-syscalls");
    solo.finish();
}

#[test]
fn a_signal_that_cuts_every_pause_short_stays_pending() {
    needs!();
    let solo = Solo::fixture(&["pending-fault"]);
    let before = signal_state(solo.pid());
    assert_refused_late(&solo, "restless");
    assert_eq!(signal_state(solo.pid()), before);
    solo.finish();
}

fn call_without(capability: CapabilitySet, solo: &Solo, option: &str, zombies: &[u32]) -> Value {
    let mut command = collect_call::command(&solo.scratch, option);
    drop_capabilities(&mut command, &[capability]);
    collect_call::call(&mut command, &solo.collect_job(zombies))
}

#[test]
fn a_missing_capability() {
    needs!();
    let solo = Solo::fixture(&["seccomp"]);
    let zombies = solo.leak(2);
    let cases =
        [(CapabilitySet::SYS_ADMIN, "seccomp"), (CapabilitySet::SYS_PTRACE, "not-permitted")];
    for (capability, refusal) in cases {
        assert_eq!(call_without(capability, &solo, "--check", &zombies)["refusal"], refusal);
        assert_eq!(call_without(capability, &solo, "--", &zombies)["end"]["Err"], refusal);
    }
    solo.collect_all(&zombies);
}
