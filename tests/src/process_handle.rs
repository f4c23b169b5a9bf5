//! A pidfd on a fixture's process, so that it cannot be taken for another with its PID.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{ProcessRow, wait_until};

pub struct ProcessHandle {
    pub pid: u32,
    pub ns_pid: u32,
    comm: String,
    pidfd: OwnedFd,
}

impl ProcessHandle {
    /// `None` if the process is gone.
    pub fn of(row: ProcessRow) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(row.pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid: row.pid, ns_pid: row.ns_pid, comm: row.comm, pidfd })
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
        self.wait_for_end();
    }

    #[track_caller]
    pub fn wait_for_end(&self) {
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
