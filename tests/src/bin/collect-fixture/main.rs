//! Adopters for the tests of `collect`, and a maker of zombies.
//!
//! An adopter prints `ready`. Most then run until stdin closes, and print what they noticed.

mod blocked;
#[cfg(target_arch = "x86_64")]
mod running;
mod server;

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::thread;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["orphans", count] => orphans(count.parse().unwrap()),
        ["nested-orphan"] => nested_orphan(),
        ["server", socket] => server::serve(socket),
        ["blocked", call] => blocked::block_in(call),
        ["count-signals"] => blocked::count_signals(),
        #[cfg(target_arch = "x86_64")]
        ["registers"] => running::watch_registers(),
        #[cfg(target_arch = "x86_64")]
        ["rseq"] => running::stay_in_sequence(),
        #[cfg(target_arch = "x86_64")]
        ["dispatch"] => running::dispatch_syscalls(),
        ["pending-fault"] => blocked::keep_a_fault_pending(),
        ["used-stack"] => used_stack(),
        ["seccomp"] => under_seccomp(),
        ["dead-leader", orphans] => dead_leader(orphans),
        ["exec"] => exec_from_a_thread(),
        ["vfork"] => wait_in_vfork(),
        _ => panic!("no such fixture: {arguments:?}"),
    }
}

fn await_end_of_input() {
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn idle() {
    println!("ready");
    await_end_of_input();
}

/// Leaves that many children that exit at once, or as many as the cgroup allows.
fn orphans(count: u32) {
    for _ in 0..count {
        // SAFETY: the child does nothing but exit.
        match unsafe { libc::fork() } {
            // SAFETY: no destructor needs to run.
            0 => unsafe { libc::_exit(0) },
            -1 => break,
            _ => {}
        }
    }
}

/// Leaves a zombie whose innermost PID is 1.
fn nested_orphan() {
    // SAFETY: only the namespace of later children changes.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0);
    orphans(1);
}

/// Fills the main stack to its very end.
fn used_stack() {
    std::hint::black_box(&mut [0xa5_u8; 1 << 20]);
    idle();
}

/// Dies if it ever waits, and does wait when stdin closes.
fn under_seccomp() {
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_wait4 as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_waitid as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call that copies it, and the rest take no pointer.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
        idle();
        println!("waiting");
        libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG);
    }
}

/// Leaves its orphans first, since the namespaces of a dead leader cannot be entered.
fn dead_leader(orphans: &str) {
    Command::new("/proc/self/exe").args(["orphans", orphans]).status().unwrap();
    thread::spawn(|| {
        idle();
        process::exit(0);
    });
    // SAFETY: this ends only the calling thread, whose stack the other does not use.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}

/// Becomes `sleep` when stdin closes.
fn exec_from_a_thread() {
    let other = thread::spawn(|| {
        idle();
        Command::new("sleep").arg("600").exec()
    });
    panic!("{}", other.join().unwrap());
}

/// The parent of a vfork stops for nothing until its child is done.
fn wait_in_vfork() {
    // SAFETY: without CLONE_VM the child has its own memory, as after a fork of one thread.
    match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_VFORK | libc::SIGCHLD, 0, 0, 0, 0) } {
        0 => idle(),
        _ => println!("resumed"),
    }
}
