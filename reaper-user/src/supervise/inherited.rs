//! What the caller handed down, kept so that the command gets exactly that.

use std::env;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::notify;
use super::signals::{self, SignalSet};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STDIO_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

// Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null in place of a closed stdin,
// stdout or stderr. Only a constructor runs early enough to see how they were.
// SAFETY: the function only makes system calls and stores atomics, which needs no runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_RUNTIME: extern "C" fn() = {
    extern "C" fn record() {
        SIGPIPE_WAS_IGNORED.store(signals::is_ignored(libc::SIGPIPE), Relaxed);
        for (descriptor, was_closed) in (0..).zip(&STDIO_WAS_CLOSED) {
            was_closed.store(descriptor_flags(descriptor).is_none(), Relaxed);
        }
    }
    record
};

pub struct Inherited {
    blocked: SignalSet,
    sigchld_was_ignored: bool,
    front: u32,
    is_service: bool,
    notify_socket: Option<OsString>,
}

impl Inherited {
    /// Blocks every signal, and makes sure that children's statuses are kept for us.
    pub fn set_aside(is_service: bool, notify_socket: Option<OsString>) -> Self {
        let blocked = SignalSet::all().block_only();
        let sigchld_was_ignored = signals::is_ignored(libc::SIGCHLD);
        signals::set_ignored(libc::SIGCHLD, false);
        Self { blocked, sigchld_was_ignored, front: std::process::id(), is_service, notify_socket }
    }

    /// For the moment before exec.
    pub fn restore(&self) {
        for (descriptor, was_closed) in (0..).zip(&STDIO_WAS_CLOSED) {
            if was_closed.load(Relaxed) {
                // SAFETY: it is the runtime's stand-in, and std tolerates closed standard streams.
                unsafe { libc::close(descriptor) };
            }
        }
        if self.is_service {
            self.address_variables_to_command();
        }
        signals::set_ignored(libc::SIGCHLD, self.sigchld_was_ignored);
        signals::set_ignored(libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed));
        self.blocked.block_only();
    }

    /// A program heeds its sockets and its watchdog only if these give its own PID.
    fn address_variables_to_command(&self) {
        let names = ["LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"].into_iter();
        let names =
            names.filter(|name| env::var(name).is_ok_and(|pid| pid.parse() == Ok(self.front)));
        let pids = names.map(|name| (name, std::process::id().to_string().into()));
        for (name, value) in pids.chain(self.notify_socket.clone().map(|it| (notify::VARIABLE, it)))
        {
            // SAFETY: the process has one thread.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Closes the caller's descriptors except stderr. Otherwise the other end of a pipe would not
/// notice when the command closes it. Files stay open, as closing one drops its POSIX locks.
pub fn release_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open {
        let is_inherited = descriptor_flags(descriptor) == Some(0);
        if is_inherited && descriptor != libc::STDERR_FILENO && !is_file(descriptor) {
            // SAFETY: all that we open is close-on-exec, so no value owns this one, and the
            // wrapper never uses stdin or stdout.
            unsafe { libc::close(descriptor) };
        }
    }
}

fn descriptor_flags(descriptor: RawFd) -> Option<i32> {
    // SAFETY: F_GETFD touches no memory, and fails cleanly on a closed descriptor.
    Some(unsafe { libc::fcntl(descriptor, libc::F_GETFD) }).filter(|&flags| flags >= 0)
}

fn is_file(descriptor: RawFd) -> bool {
    std::path::Path::new(&format!("/proc/self/fd/{descriptor}")).is_file()
}
