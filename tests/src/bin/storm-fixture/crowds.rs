//! Idle populations, each shaped to make one part of the daemon work as hard as it can.

use std::io::{self, PipeWriter};
use std::net::TcpListener;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper, setsid};
use rustix::stdio::{dup2_stdin, dup2_stdout};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::{exit, fork, sleep, try_fork, wait};

/// Returns once every process of the crowd has dropped its `Unready`.
pub fn make(shape: &str, count: u32) {
    let (mut until_ready, unready) = io::pipe().unwrap();
    let build: fn(u32, Unready) = match shape {
        "helpers" => helpers,
        "nested" => |count, unready| _ = fork(|| nested(count, unready)),
        "readers" => readers,
        "filters" => filters,
        "threads" => threads,
        "hoarders" => hoarders,
        "parents" => parents,
        "stuck" => stuck,
        "tcp-listeners" => |count, unready| listeners(count, unready, on_tcp, sleep),
        "unix-listeners" => |count, unready| listeners(count, unready, on_unix, sleep),
        "ticking-tcp-listeners" => |count, unready| listeners(count, unready, on_tcp, tick),
        "ticking-unix-listeners" => |count, unready| listeners(count, unready, on_unix, tick),
        "stubborn" => stubborn,
        order => panic!("no such order: {order}"),
    };
    let builder = fork(|| build(count, unready));
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(builder, std::ptr::null_mut(), 0) };
    io::copy(&mut until_ready, &mut io::sink()).unwrap();
}

type Unready = PipeWriter;

fn idle(unready: Unready) -> ! {
    drop(unready);
    sleep();
    exit()
}

/// True in the child.
fn split() -> bool {
    try_fork().expect("fork") == 0
}

/// True in a grandchild, whose parent has exited.
fn detach() -> bool {
    match try_fork().expect("fork") {
        0 if split() => true,
        0 => exit(),
        child => {
            wait(child);
            false
        }
    }
}

fn open_pipes(count: u32) {
    (0..count).for_each(|_| _ = io::pipe().unwrap().1.into_raw_fd());
}

/// Children that only sleep, of a process that is then killed.
fn abandon(count: u32, unready: Unready) {
    if (0..count).any(|_| split()) {
        idle(unready);
    }
    kill_process(getpid(), Signal::KILL).unwrap();
}

/// A daemon with 100 pipes, and jobs that it has detached, which inherit them.
fn helpers(count: u32, unready: Unready) {
    if split() {
        open_pipes(100);
        (0..count).any(|_| detach());
        idle(unready);
    }
}

/// Subreapers, each of which detaches the next. Without an exec in each, the kernel's own cost
/// would grow with the square of their number.
pub fn nested(count: u32, unready: Unready) {
    set_child_subreaper(Some(getpid())).unwrap();
    if count > 1 && detach() {
        let mut next = Command::new("/proc/self/exe");
        panic!("{}", next.args(["nest", &(count - 1).to_string()]).stdout(unready).exec());
    }
    idle(unready);
}

/// Orphans that all write to one pipe as their stdout, and all read it.
fn readers(count: u32, unready: Unready) {
    let (_reader, writer) = io::pipe().unwrap();
    dup2_stdout(writer).unwrap();
    abandon(count, unready);
}

/// Orphans that read one pipe, in a session that proves their adoption to a later daemon.
fn filters(count: u32, unready: Unready) {
    setsid().unwrap();
    dup2_stdin(io::pipe().unwrap().0).unwrap();
    abandon(count, unready);
}

/// An orphan with 300 pipes and many threads, whose main thread has exited.
fn threads(count: u32, unready: Unready) {
    if split() {
        open_pipes(300);
        for _ in 0..count {
            std::thread::Builder::new().stack_size(64 << 10).spawn(sleep).unwrap();
        }
        drop(unready);
        // SAFETY: the other threads borrow nothing from this one.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// Orphans with 500 pipes each.
fn hoarders(count: u32, unready: Unready) {
    open_pipes(500);
    abandon(count, unready);
}

/// Parents that each leave one zombie, and so have a finding each.
fn parents(count: u32, unready: Unready) {
    if split() {
        if (0..count).any(|_| split()) {
            fork(|| ());
        }
        idle(unready);
    }
}

/// PID namespaces whose inits cannot finish exiting, since an outsider holds a zombie of each.
fn stuck(count: u32, unready: Unready) {
    if split() {
        if (0..count).any(|_| split()) {
            // SAFETY: there is one thread, and the descriptor table stays as it is.
            unsafe { unshare_unsafe(UnshareFlags::NEWPID) }.unwrap();
            let init = fork(sleep);
            fork(|| ());
            kill_process(Pid::from_raw(init).unwrap(), Signal::KILL).unwrap();
        }
        idle(unready);
    }
}

/// Abandoned processes that ignore SIGTERM.
fn stubborn(count: u32, unready: Unready) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    abandon(count, unready);
}

/// Abandoned servers that no client comes to.
fn listeners(count: u32, unready: Unready, listen: fn() -> OwnedFd, wait: fn()) {
    if (0..count).any(|_| split()) {
        let _listener = listen();
        drop(unready);
        wait();
    }
    kill_process(getpid(), Signal::KILL).unwrap();
}

fn on_tcp() -> OwnedFd {
    TcpListener::bind("127.0.0.1:0").unwrap().into()
}

fn on_unix() -> OwnedFd {
    UnixListener::bind(format!("{}.sock", std::process::id())).unwrap().into()
}

/// Many real servers have a timer.
fn tick() {
    // So that they do not all wake together.
    std::thread::sleep(Duration::from_millis(u64::from(std::process::id() % 1000) * 10));
    loop {
        std::thread::sleep(Duration::from_secs(10));
    }
}
