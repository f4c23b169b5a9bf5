//! Forking and waiting, with nothing in between.

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// `child` may only make system calls if the caller has other threads. `None` if refused.
pub fn try_fork(child: impl FnOnce()) -> Option<Pid> {
    // SAFETY: callers with threads pass a `child` that takes no lock.
    match unsafe { libc::fork() } {
        0 => {
            child();
            exit(0)
        }
        -1 => None,
        pid => Pid::from_raw(pid),
    }
}

pub fn fork(child: impl FnOnce()) -> Pid {
    try_fork(child).expect("a fork was refused")
}

pub fn exit(code: i32) -> ! {
    // SAFETY: no destructor needs to run.
    unsafe { libc::_exit(code) }
}

pub fn reap(child: Pid) {
    waitid(WaitId::Pid(child), WaitIdOptions::EXITED).unwrap();
}

/// Returns once the child is a zombie, and leaves it one.
pub fn await_death(child: Pid) {
    waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
}

/// `SIG_IGN` or `SIG_DFL`.
pub fn on_sigchld(disposition: libc::sighandler_t) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, disposition) };
}

pub fn idle() {
    loop {
        rustix::event::pause();
    }
}

pub fn stay() {
    std::fs::write("ready", "").unwrap();
    idle();
}
