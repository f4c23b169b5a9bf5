//! PID 1 of a storm. It reads one order a line, carries it out, and answers `done`.
//! Its arguments are its cgroup's directories, the one with the pids controller first.

mod crowds;

use std::fs;
use std::io::{self, BufRead};
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

fn main() {
    if let [_, order, count] = &std::env::args().collect::<Vec<_>>()[..]
        && order == "nest"
    {
        // SAFETY: nothing else in this process uses stdout.
        return crowds::nested(count.parse().unwrap(), unsafe { FromRawFd::from_raw_fd(1) });
    }
    assert_eq!(std::process::id(), 1, "a storm needs a PID namespace of its own");
    let directories: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let mut cgroups = Cgroups { directories, made: 0 };
    for line in io::stdin().lock().lines() {
        let line = line.unwrap();
        let words: Vec<_> = line.split(' ').collect();
        let count: u32 = words[1].parse().unwrap();
        match words[0] {
            "fork" => in_two_workers(count, || wait(fork(|| ()))),
            "exec" => in_two_workers(count, || wait(fork(exec_true))),
            "thread" => in_two_workers(count, || std::thread::spawn(|| ()).join().unwrap()),
            "forks" => paced(count, words[2], || wait(fork(|| ()))),
            "double-forks" => {
                let life = Duration::from_millis(words[2].parse().unwrap());
                paced(count, words[3], || {
                    wait(fork(|| _ = fork(|| std::thread::sleep(life))));
                    // SAFETY: a null status is allowed.
                    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) } > 0 {}
                });
            }
            "sleepers" => (0..count).for_each(|_| _ = fork(sleep)),
            "orphans" => wait(fork(|| (0..count).for_each(|_| _ = fork(sleep)))),
            "zombies" => (0..count).for_each(|_| _ = fork(|| ())),
            "workloads" => (0..count).for_each(|_| cgroups.populate(words[2].parse().unwrap())),
            "cgroups" => (0..count).for_each(|_| cgroups.make_use_and_remove()),
            "chain" => chain(count),
            "bomb" => bomb(count),
            "full" => (0..count).for_each(|_| cgroups.fill()),
            crowd => crowds::make(crowd, count),
        }
        println!("done");
    }
}

fn try_fork() -> Option<i32> {
    // SAFETY: no caller has a second thread.
    Some(unsafe { libc::fork() }).filter(|&pid| pid >= 0)
}

fn exit() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

fn fork(child: impl FnOnce()) -> i32 {
    let pid = try_fork().expect("fork");
    if pid == 0 {
        child();
        exit();
    }
    pid
}

fn wait(pid: i32) {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    assert!(unsafe { libc::waitpid(pid, &raw mut status, 0) } > 0 && status == 0);
}

fn wait_for_all() {
    // SAFETY: a null status is allowed.
    while unsafe { libc::wait(std::ptr::null_mut()) } > 0 {}
}

fn sleep() {
    loop {
        std::thread::park();
    }
}

fn exec_true() {
    let (arguments, environment) = ([c"true".as_ptr(), std::ptr::null()], [std::ptr::null()]);
    // SAFETY: both lists end with a null pointer.
    unsafe { libc::execve(c"/bin/true".as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
    panic!("cannot run /bin/true");
}

fn in_two_workers(cycles: u32, cycle: fn()) {
    [(); 2].map(|()| fork(|| (0..cycles / 2).for_each(|_| cycle()))).into_iter().for_each(wait);
}

fn paced(per_second: u32, seconds: &str, cycle: impl Fn()) {
    let start = Instant::now();
    for done in 1..=per_second * seconds.parse::<u32>().unwrap() {
        cycle();
        let due = Duration::from_secs(done.into()) / per_second;
        std::thread::sleep(due.saturating_sub(start.elapsed()));
    }
}

/// Each link forks the next and exits. The next waits for that, so all but the first are orphans.
fn chain(links: u32) {
    fork(|| {
        for _ in 1..links {
            if try_fork().expect("fork") != 0 {
                exit();
            }
            while std::os::unix::process::parent_id() != 1 {
                std::thread::yield_now();
            }
        }
    });
    wait_for_all();
}

/// Every process forks until it is refused and then exits, until the time is up.
fn bomb(milliseconds: u32) {
    let end = Instant::now() + Duration::from_millis(milliseconds.into());
    let goes_on = || Instant::now() < end;
    while goes_on() {
        fork(|| while goes_on() && try_fork().is_some() {});
        wait_for_all();
    }
}

struct Cgroups {
    directories: Vec<PathBuf>,
    made: u32,
}

impl Cgroups {
    /// Named as a container's is.
    fn make(&mut self) -> Vec<PathBuf> {
        self.made += 1;
        let name = format!("{:08x}", self.made).repeat(8);
        let made: Vec<_> = self.directories.iter().map(|parent| parent.join(&name)).collect();
        made.iter().for_each(|directory| fs::create_dir(directory).unwrap());
        made
    }

    /// A workload with a limit and so many sleeping processes.
    fn populate(&mut self, processes: u32) {
        let made = self.make();
        fs::write(made[0].join("pids.max"), "1000").unwrap();
        let (mut until_closed, filling) = io::pipe().unwrap();
        fork(|| {
            join(&made);
            for _ in 1..processes {
                if try_fork().expect("fork") == 0 {
                    break;
                }
            }
            drop(filling);
            sleep();
        });
        io::copy(&mut until_closed, &mut io::sink()).unwrap();
    }

    /// A workload that is at its limit, and has been refused a fork.
    fn fill(&mut self) {
        let made = self.make();
        fs::write(made[0].join("pids.max"), "5").unwrap();
        let (mut until_closed, filling) = io::pipe().unwrap();
        fork(|| {
            join(&made);
            while try_fork().is_some_and(|child| child != 0) {}
            drop(filling);
            sleep();
        });
        io::copy(&mut until_closed, &mut io::sink()).unwrap();
    }

    fn make_use_and_remove(&mut self) {
        let made = self.make();
        wait(fork(|| join(&made)));
        made.iter().for_each(|directory| fs::remove_dir(directory).unwrap());
    }
}

fn join(directories: &[PathBuf]) {
    for directory in directories {
        fs::write(directory.join("cgroup.procs"), "0").unwrap();
    }
}
