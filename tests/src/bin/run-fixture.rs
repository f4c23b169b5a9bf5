//! Behaviour for the tests of `reaper run` that a shell script cannot produce.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, Mode, OFlags};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("bomb") => bomb(),
        Some("hop") => hop(),
        Some("lock-and-exec") => lock_and_exec(),
        Some("main-thread-exits") => main_thread_exits(),
        Some("print-signals") => print_signals(),
        _ => {
            eprintln!(
                "usage: run-fixture bomb | hop | lock-and-exec CMD... | main-thread-exits | print-signals"
            );
            ExitCode::from(2)
        }
    }
}

/// Every process forks twice and exits, and ignores SIGTERM. The first one stays. It must have a
/// PID limit, and ends by itself after two minutes.
fn bomb() -> ExitCode {
    let end = Instant::now() + Duration::from_secs(120);
    // SAFETY: there is one thread, and the call touches no memory.
    let fork = || unsafe { libc::fork() };
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    if fork() != 0 {
        std::thread::sleep(end - Instant::now());
    }
    while Instant::now() < end {
        match fork() {
            -1 => std::thread::sleep(Duration::from_millis(20)),
            1.. if fork() != 0 => break,
            _ => {}
        }
    }
    ExitCode::SUCCESS
}

/// Moves to a new PID and session as fast as it can, and ignores SIGTERM.
fn hop() -> ! {
    // SAFETY: there is one thread, and none of these calls touches memory.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        loop {
            if libc::fork() > 0 {
                libc::_exit(0);
            }
            libc::setsid();
        }
    }
}

/// Takes a POSIX lock on the file `lock`, which lasts across exec but not across fork.
fn lock_and_exec() -> ! {
    let file = rustix::fs::open("lock", OFlags::WRONLY | OFlags::CREATE, Mode::RWXU).unwrap();
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).expect("locked");
    panic!("{}", Command::new("env").args(std::env::args_os().skip(2)).exec());
}

/// Looks like a zombie in `ps`, but lives on.
fn main_thread_exits() -> ! {
    std::thread::spawn(|| {
        loop {
            std::thread::park();
        }
    });
    loop {
        // SAFETY: the other thread borrows nothing from this one.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// Prints `ready`, then the number of every signal as it comes, until SIGTERM.
fn print_signals() -> ExitCode {
    // SAFETY: all zeroes is a valid set, and the calls get pointers to it or null.
    let all = unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
        all
    };
    println!("ready");
    loop {
        // SAFETY: the set is live, and the details may be left unasked for.
        match unsafe { libc::sigwaitinfo(&all, std::ptr::null_mut()) } {
            libc::SIGTERM => return ExitCode::SUCCESS,
            -1 => {}
            signal => drop(writeln!(std::io::stdout(), "got {signal}")),
        }
    }
}
