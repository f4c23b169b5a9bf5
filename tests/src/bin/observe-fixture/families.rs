//! Processes that orphan their children, and others that only look as if they did.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Signal, WaitOptions, getpid, getppid, kill_process, setsid, wait};

use crate::process::{self, await_death, exit, fork, idle, reap, stay};

/// The grandchildren take turns to end before their parent, with it, and after it.
pub fn double_forks(count: u32) {
    for turn in 0..count {
        reap(fork(|| {
            let parent = getpid();
            let grandchild = fork(|| {
                while turn % 3 == 2 && getppid() == Some(parent) {
                    thread::sleep(Duration::from_micros(200));
                }
            });
            if turn % 3 == 0 {
                await_death(grandchild);
            }
        }));
    }
}

/// Each loop forks and collects one child after another, of which the first call exec.
pub fn fork_loops(loops: u32, forks: u32, execs: u32) {
    let child = |turn| {
        if turn < execs {
            panic!("{}", Command::new("/bin/true").exec());
        }
    };
    let start_loop = |_| fork(|| (0..forks).for_each(|turn| reap(fork(|| child(turn)))));
    (0..loops).map(start_loop).collect::<Vec<_>>().into_iter().for_each(reap);
    stay();
}

/// Children that are `alive` or `dead`, shared out among threads that all stay.
pub fn brood(state: &str, count: u32, threads: u32) {
    let (is_alive, all_forked) = (state == "alive", Arc::new(Barrier::new(threads as usize)));
    let bear = move || {
        for _ in 0..count / threads {
            if is_alive {
                fork(idle);
            } else {
                await_death(fork(|| ()));
            }
        }
        all_forked.wait();
    };
    for bear in vec![bear.clone(); threads as usize - 1] {
        thread::spawn(move || {
            bear();
            idle();
        });
    }
    bear();
    stay();
}

/// Leaves one live child, by ending in the way named.
pub fn orphan(how: &str) {
    fork(|| {
        if how == "detached" {
            setsid().unwrap();
        }
        idle();
    });
    match how {
        "killed" => kill_process(getpid(), Signal::KILL).unwrap(),
        "failed" => exit(7),
        _ => {}
    }
}

/// Every hundredth thread also forks a child, and waits for it.
pub fn churn_threads(count: u32) {
    for turn in (0..count).step_by(4) {
        thread::scope(|scope| {
            for turn in turn..turn + 4 {
                scope.spawn(move || (turn % 100 == 0).then(|| reap(fork(|| ()))));
            }
        });
    }
}

/// The main thread forks a child and ends, and another stays.
pub fn dead_leader() {
    fork(idle);
    thread::spawn(stay);
    // SAFETY: the other thread uses nothing of this one's.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}

pub fn wait_late(seconds: u32) {
    let child = fork(|| ());
    thread::sleep(Duration::from_secs(seconds.into()));
    reap(child);
}

pub fn auto_reaped(count: u32) {
    process::on_sigchld(libc::SIG_IGN);
    for _ in 0..count {
        fork(|| ());
    }
    // This returns only when no child is left.
    wait(WaitOptions::empty()).unwrap_err();
    stay();
}

pub fn fork_in_a_thread() {
    thread::spawn(|| fork(idle)).join().unwrap();
    stay();
}

/// With a child of the main thread, which the exec destroys. It runs `./successor`.
pub fn exec_in_a_thread() {
    fork(idle);
    thread::spawn(|| panic!("{}", Command::new("./successor").arg("stay").exec()));
    idle();
}

pub fn child_with_pid(pid: u32) {
    // A `clone_args`, up to `set_tid_size`.
    let arguments = [0, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, &raw const pid as u64, 1];
    // SAFETY: with no flags this is a fork, of a process with one thread.
    match unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) } {
        0 => idle(),
        -1 => panic!("{}", std::io::Error::last_os_error()),
        _ => stay(),
    }
}

/// Fills the cgroup with zombies, has that many forks refused, and does the same again once the
/// file `again` is there.
pub fn fork_until_refused(count: u32) {
    let mut refused = 0;
    while refused < count * 2 {
        refused += u32::from(process::try_fork(|| ()).is_none());
        while refused == count && !fs::exists("again").unwrap() {
            thread::sleep(Duration::from_millis(20));
        }
    }
    stay();
}
