//! Starts processes: the wrapper's own, and the command.

use std::ffi::{CString, OsString};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, set_parent_process_death_signal};

use super::inherited::Inherited;
use super::{say, status};
use reaper_core::text::printable;

/// Gives the child's PID in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the wrapper has one thread, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked child without running the clean-up that is its parent's.
pub fn exit(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

impl Child {
    /// The child must not have been waited for, which keeps its PID from being reused.
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self { pid, pidfd: pidfd_open(pid, PidfdFlags::empty())? })
    }
}

/// Holds the command back before its exec. Dropping it unopened makes the child exit.
pub struct Gate(PipeWriter);

impl Gate {
    pub fn open(mut self) {
        // If the child is dead already, its status says so.
        let _ = self.0.write_all(&[1]);
    }
}

pub fn start_held(command: &[OsString], inherited: &Inherited) -> Result<(Child, Gate)> {
    let words = command.iter().map(|word| CString::new(word.as_bytes()));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let (program, _) = words.split_first().context("no command was given")?;
    let (mut waiting, gate) = io::pipe().context("cannot make a pipe")?;
    if let Some(pid) = fork().context("cannot fork the command")? {
        return Ok((Child::open(pid).context("cannot open the command's pidfd")?, Gate(gate)));
    }
    drop(gate);
    // Should the front and the keeper be killed together, at least the command goes with them.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if waiting.read_exact(&mut [0]).is_err() {
        exit(status::OWN_FAILURE);
    }
    let pointers: Vec<_> =
        words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    inherited.restore();
    // SAFETY: the pointers are to C strings that outlive the call, and a null ends the list.
    unsafe { libc::execvp(program.as_ptr(), pointers.as_ptr()) };
    let error = io::Error::last_os_error();
    say(&format!("cannot run \"{}\": {error}", printable(program.as_bytes())));
    exit(match error.kind() {
        io::ErrorKind::NotFound => status::NOT_FOUND,
        _ => status::CANNOT_EXECUTE,
    })
}
