//! Signals as data. Every process of the wrapper blocks them all and reads them when it chooses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr};

use rustix::event::{PollFd, Timespec};
use rustix::process::{Signal, pidfd_send_signal};

pub const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn all() -> Self {
        let mut set = Self::of(&[]);
        // SAFETY: the pointer is to a live set.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    pub fn of(signals: &[i32]) -> Self {
        // SAFETY: on Linux all zeroes is the empty set.
        let mut set = unsafe { mem::zeroed() };
        for &signal in signals {
            // SAFETY: the pointer is to a live set, and a bad number is refused.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self(set)
    }

    /// Makes this the set of blocked signals, and gives the one it replaces.
    pub fn block_only(&self) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both pointers are to live sets.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, &mut before.0) };
        before
    }

    /// Removes one pending signal of this set, and says whether there was one.
    pub fn take_pending(&self) -> bool {
        self.take_within(Duration::ZERO)
    }

    /// The same, waiting for less than a second.
    pub fn take_within(&self, time: Duration) -> bool {
        let time = libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        // SAFETY: both pointers are to live values, and the details may be left unasked for.
        unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &time) > 0 }
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither disposition runs code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Lets `signal` have its default effect on this process, unless `is_wanted` says otherwise.
/// That is asked with the signal already pending, so a SIGCONT after the answer undoes a stop.
pub fn suffer(signal: i32, is_wanted: impl FnOnce() -> bool) {
    set_ignored(signal, false);
    // SAFETY: the signal is blocked and has no handler.
    unsafe { libc::raise(signal) };
    if is_wanted() {
        let mut others = SignalSet::all();
        // SAFETY: the pointer is to a live set.
        unsafe { libc::sigdelset(&mut others.0, signal) };
        others.block_only().block_only();
    } else {
        SignalSet::of(&[signal]).take_pending();
    }
}

/// The only way by which the wrapper signals another process.
pub fn send(pidfd: impl AsFd, signal: i32) -> rustix::io::Result<()> {
    // SAFETY: every number is a constant or was read from a `SignalQueue`, which yields neither
    // zero nor the signals that libc reserves.
    pidfd_send_signal(pidfd, unsafe { Signal::from_raw_unchecked(signal) })
}

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: i32,
    pub sender: i32,
    /// A terminal made it from a key such as Ctrl-C.
    pub typed: bool,
}

/// The blocked signals of whichever process reads it, so a forked child can keep using it.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    pub fn open() -> io::Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the pointer is to a live set.
        match unsafe { libc::signalfd(-1, &SignalSet::all().0, flags) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) })),
        }
    }

    pub fn take(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the sizes are equal, and the structure holds only integers.
        let info: libc::signalfd_siginfo = unsafe { mem::transmute(bytes) };
        let signal = info.ssi_signo as i32;
        let has_key = matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
        let typed = has_key && info.ssi_code == libc::SI_KERNEL;
        Some(Received { signal, sender: info.ssi_pid as i32, typed })
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits for any of the descriptors, and says whether one became ready.
pub fn poll(descriptors: &mut [PollFd], timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::event::poll(descriptors, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}
