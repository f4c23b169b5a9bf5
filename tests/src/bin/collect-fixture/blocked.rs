//! Adopters that are in a system call, with signals blocked, pending and handled.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static HANDLED: AtomicU32 = AtomicU32::new(0);

extern "C" fn count(_: i32) {
    HANDLED.fetch_add(1, SeqCst);
}

fn handle(signal: i32) {
    // SAFETY: the handler only touches an atomic, and all zeroes is an action without flags.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as *const () as usize;
        libc::sigaction(signal, &action, null_mut());
    }
}

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Blocks exactly these, and returns what was blocked before.
pub fn block(signals: &[i32]) -> Vec<i32> {
    let mut before = set_of(&[]);
    // SAFETY: both sets outlive the calls.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &set_of(signals), &mut before);
        (1..=64).filter(|&signal| libc::sigismember(&before, signal) == 1).collect()
    }
}

/// Repeats the call until a SIGUSR1 is handled, and prints how it returned before that.
pub fn block_in(call: &str) {
    let has_own_mask = matches!(call, "sigsuspend" | "ppoll" | "epoll_pwait");
    let usual = [if has_own_mask { libc::SIGUSR1 } else { libc::SIGHUP }, libc::SIGUSR2];
    let during = set_of(&[libc::SIGUSR2, libc::SIGWINCH]);
    let hour = libc::timespec { tv_sec: 3600, tv_nsec: 0 };
    handle(libc::SIGUSR1);
    handle(libc::SIGUSR2);
    block(&usual);
    // SAFETY: the signal is blocked, so it stays pending.
    unsafe { libc::raise(libc::SIGUSR2) };
    println!("ready");
    let mut early = Vec::new();
    loop {
        // SAFETY: each pointer is null where that is allowed, or to a value that outlives the call.
        let result = unsafe {
            match call {
                "read" => libc::read(0, [0_u8].as_mut_ptr().cast(), 1) as i32,
                "nanosleep" => libc::nanosleep(&hour, null_mut()),
                "poll" => libc::poll(null_mut(), 0, 3_600_000),
                "sigsuspend" => libc::sigsuspend(&during),
                "ppoll" => libc::ppoll(null_mut(), 0, &hour, &during),
                "epoll_pwait" => {
                    let mut event = std::mem::zeroed();
                    libc::epoll_pwait(libc::epoll_create1(0), &mut event, 1, -1, &during)
                }
                _ => panic!("no such call: {call}"),
            }
        };
        if HANDLED.load(SeqCst) > 0 {
            break;
        }
        early.push((result, io::Error::last_os_error().kind()));
    }
    early.dedup();
    let handled = HANDLED.load(SeqCst);
    println!("early returns {early:?}, handled {handled}, mask kept {}", block(&[]) == usual);
}

/// Real-time signals queue, so none may be missing. SIGSEGV is one that the helper leaves open.
pub fn count_signals() {
    handle(libc::SIGRTMIN());
    handle(libc::SIGSEGV);
    crate::idle();
    println!("{}", HANDLED.load(SeqCst));
}

/// The helper opens SIGSEGV, so it meets this one at the start of every pause.
pub fn keep_a_fault_pending() {
    block(&[libc::SIGSEGV]);
    // SAFETY: the signal is blocked, so it stays pending.
    unsafe { libc::raise(libc::SIGSEGV) };
    crate::idle();
}
