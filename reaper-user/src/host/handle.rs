//! A hold on one process that cannot slip to another when its PID is reused.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use procfs::ProcError;
use procfs::process::Process;
use reaper_core::ids::Identity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// A pidfd.
#[derive(Debug)]
pub struct Handle(OwnedFd);

impl Handle {
    /// Whoever has this PID now, if anybody. It never blocks, and the caller must show afterwards
    /// that the process which it means still had the PID.
    pub fn of_pid(pid: u32) -> io::Result<Option<Self>> {
        let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
            return Ok(None);
        };
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Some(Self(pidfd))),
            // The last two, depending on the kernel, when the number is now a thread's.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// `None` if the process is gone, whoever has its PID now. A zombie is not gone.
    /// This blocks while the process is stuck in exec.
    pub fn open(identity: Identity) -> io::Result<Option<Self>> {
        let Some(handle) = Self::of_pid(identity.pid)? else { return Ok(None) };
        match Process::new(identity.pid as i32).and_then(|process| process.stat()) {
            Ok(stat) => Ok((stat.starttime == identity.start_ticks).then_some(handle)),
            Err(_) if handle.is_reaped() => Ok(None),
            Err(ProcError::Io(error, _)) => Err(error),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Fails with ESRCH once the process has been reaped.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.0, signal)?)
    }

    /// Tells every daemon that this zombie's reap will not be its parent's own doing. No signal has
    /// any effect on a zombie, and without the right to send one, its parent only seems to collect.
    #[cfg(target_arch = "x86_64")]
    pub fn announce_collecting(&self) {
        // SAFETY: all zeroes is a valid siginfo, and it outlives the call.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (info.si_signo, info.si_code) = (libc::SIGURG, reaper_common::record::COLLECTING_CODE);
            libc::syscall(libc::SYS_pidfd_send_signal, self.0.as_raw_fd(), libc::SIGURG, &info, 0);
        }
    }

    /// Whether every thread has exited. True of a zombie.
    pub fn has_exited(&self) -> bool {
        let mut fds = [PollFd::new(&self.0, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, Some(&Timespec::default()))) == Ok(1)
    }

    /// Whether its parent has waited for it, which frees its PID for reuse.
    pub fn is_reaped(&self) -> bool {
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the only pointer is null, which the call allows. Signal 0 sends nothing.
        let result = unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, self.0.as_raw_fd(), 0, no_info, 0)
        };
        result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    fn identify(pid: u32) -> Identity {
        Identity { pid, start_ticks: Process::new(pid as i32).unwrap().stat().unwrap().starttime }
    }

    #[test]
    fn follows_a_process_from_life_to_reap() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let identity = identify(child.id());
        let handle = Handle::open(identity).unwrap().unwrap();
        assert!(!handle.has_exited() && !handle.is_reaped());

        handle.signal(Signal::KILL).unwrap();
        let leave_zombie = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), leave_zombie).unwrap();
        assert!(handle.has_exited() && !handle.is_reaped());
        assert!(Handle::open(identity).unwrap().is_some());

        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(handle.has_exited() && handle.is_reaped());
        assert_eq!(handle.signal(Signal::KILL).unwrap_err().raw_os_error(), Some(libc::ESRCH));
        assert!(Handle::open(identity).unwrap().is_none());
    }

    #[test]
    fn opens_nothing_for_another_start_time_a_thread_or_an_impossible_pid() {
        let own = identify(std::process::id());
        let thread_is_opened = std::thread::spawn(|| {
            let thread = identify(rustix::thread::gettid().as_raw_pid() as u32);
            Handle::open(thread).unwrap().is_some()
        });
        assert!(!thread_is_opened.join().unwrap());
        for other in [
            Identity { start_ticks: own.start_ticks + 1, ..own },
            Identity { pid: 0, ..own },
            Identity { pid: u32::MAX, ..own },
        ] {
            assert!(Handle::open(other).unwrap().is_none(), "{other:?}");
        }
    }
}
