//! Adopters. Each is a subreaper, which changes nothing where it is PID 1.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::process;

#[derive(PartialEq)]
pub enum Habit {
    Reaping,
    /// Waits for its command alone, until SIGUSR1 makes it reap everything.
    Deaf,
    /// Has the kernel reap for it, and so is sent no SIGCHLD.
    Ignoring,
}

/// Starts `command`, and stays for ever.
pub fn adopt(habit: Habit, command: &[&str]) {
    if habit == Habit::Ignoring {
        process::on_sigchld(libc::SIG_IGN);
        start(command);
        process::idle();
    }
    let own = start(command);
    let signals = Signals::block();
    let mut only = (habit == Habit::Deaf).then_some(own);
    loop {
        match only {
            Some(own) => drop(rustix::process::waitpid(Some(own), WaitOptions::NOHANG)),
            None => while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {},
        }
        if signals.next() == libc::SIGUSR1 {
            only = None;
        }
    }
}

/// Ends when `command` and all that it leaves have ended, and fails if any of them did.
pub fn outlast(command: &[&str]) {
    start(command);
    while let Ok(Some((_, status))) = wait(WaitOptions::empty()) {
        assert_eq!(status.exit_status(), Some(0));
    }
}

/// As a kind node: its cgroup becomes the root, and is mounted at `cgroup`.
pub fn nest(cgroup_version: &str, command: &[&str]) {
    // SAFETY: the descriptor table stays as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWCGROUP) }.unwrap();
    let (kind, options) =
        if cgroup_version == "2" { ("cgroup2", c"") } else { ("cgroup", c"pids") };
    fs::create_dir("cgroup").unwrap();
    mount(kind, "cgroup", kind, MountFlags::empty(), options).unwrap();
    adopt(Habit::Deaf, command);
}

fn start(command: &[&str]) -> Pid {
    set_child_subreaper(Some(getpid())).unwrap();
    process::fork(|| {
        process::on_sigchld(libc::SIG_DFL);
        panic!("{}", Command::new(command[0]).args(&command[1..]).exec())
    })
}

/// SIGCHLD and SIGUSR1.
struct Signals(libc::sigset_t);

impl Signals {
    fn block() -> Self {
        // SAFETY: all zeroes is an empty set, which outlives each call.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::sigaddset(&mut set, libc::SIGUSR1);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            Self(set)
        }
    }

    fn next(&self) -> i32 {
        let mut signal = 0;
        // SAFETY: both pointers are to live values.
        unsafe { libc::sigwait(&self.0, &mut signal) };
        signal
    }
}
