//! A fixture's process, held so that it cannot be taken for another with its PID.

use std::fs;
use std::os::fd::OwnedFd;

use reaper_tests::{ProcessRow, Workload, wait_for, wait_until};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub struct Held {
    pub pid: u32,
    pub ns_pid: u32,
    comm: String,
    pidfd: OwnedFd,
}

impl Held {
    pub fn of(row: ProcessRow) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(row.pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid: row.pid, ns_pid: row.ns_pid, comm: row.comm, pidfd })
    }

    /// Waits for `./name`, or for an interpreter that runs the script `name`. Gives the oldest.
    #[track_caller]
    pub fn find(workload: &Workload, name: &str) -> Self {
        wait_for(name, || Self::all(workload, name).into_iter().next())
    }

    /// Nested namespaces included.
    pub fn all(workload: &Workload, name: &str) -> Vec<Self> {
        let runs_it = |&pid: &u32| match &arguments(pid)[..] {
            [program, ..] if program.strip_prefix("./") == Some(name) => true,
            [_, script, ..] => script == name,
            _ => false,
        };
        let members = workload.cgroup.members().into_iter().filter(runs_it);
        let mut found: Vec<_> = members.filter_map(ProcessRow::read).filter_map(Self::of).collect();
        found.sort_by_key(|one| one.ns_pid);
        found
    }

    pub fn is_alive(&self) -> bool {
        let mut exit = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut exit, Some(&Timespec::default()))).unwrap() == 0
    }

    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.pidfd, signal).unwrap();
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.await_end();
    }

    #[track_caller]
    pub fn await_end(&self) {
        wait_until(&format!("{} to end", self.comm), || !self.is_alive());
    }

    #[track_caller]
    pub fn assert_ended(&self) {
        assert!(!self.is_alive(), "{} ({}) still runs", self.comm, self.pid);
    }

    #[track_caller]
    pub fn assert_alive(&self) {
        assert!(self.is_alive(), "{} ({}) has ended", self.comm, self.pid);
    }
}

pub fn arguments(pid: u32) -> Vec<String> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
}
