//! Collects this process's children, born or adopted.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid};

use super::status;

/// Keeps a job that makes orphans without pause from holding off a deadline.
const LONGEST_COLLECTING: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remaining {
    /// For a subreaper, this proves that it has no descendant either.
    None,
    Some,
    /// More may be waiting to be collected, with no further SIGCHLD to say so.
    Backlog,
}

/// Reports every child that has ended, stopped or continued. Never blocks.
pub fn collect(mut changed: impl FnMut(Pid, WaitStatus)) -> Remaining {
    let began = Instant::now();
    loop {
        match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
            Ok(Some((pid, status))) => changed(pid, status),
            Err(Errno::CHILD) => return Remaining::None,
            Ok(None) | Err(_) => return Remaining::Some,
        }
        if began.elapsed() > LONGEST_COLLECTING {
            return Remaining::Backlog;
        }
    }
}

pub fn exist() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::All, peek), Err(Errno::CHILD))
}

/// As a shell would give it; `None` for a child that has not ended.
pub fn exit_status(status: WaitStatus) -> Option<u8> {
    let exited = status.exit_status().map(|code| code as u8);
    exited.or_else(|| status.terminating_signal().map(status::of_signal))
}
