//! Workloads that look like leaks and are not. They must get no finding and no signal.
//!
//! ```no_run
//! # use reaper_tests::{Lab, healthy};
//! let lab = Lab::default();
//! let daemon = lab.daemon();
//! let running = healthy::start(&lab, healthy::ALL);
//! // Wait for a control here, such as a real leak's finding.
//! running.iter().for_each(healthy::Healthy::assert_unharmed);
//! ```

mod daemons;
mod parents;
mod runtimes;
mod sessions;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Child;

pub use daemons::{BACKGROUND_JOBS, BROWSERS, DAEMONS, GIT_GC, LOGGERS, NGINX_UPGRADE};
pub use parents::{
    BUILD, DEAD_MAIN_THREAD, IGNORED_SIGCHLD, LATE_WAITER, THREADS, WORKERS_OF_PID_1,
};
pub use runtimes::{ENTERED, RUNTIME, STOPPED_CONTAINER};
pub use sessions::{LOGINS, NOHUP_AFTER_LOGOUT};

use crate::{Cgroup, Lab, PATIENCE, ProcessRow, Runc, Workload};

/// Those that are healthy under any grace: all but [`LATE_WAITER`].
pub const ALL: &[Shape] = &[
    DAEMONS,
    BACKGROUND_JOBS,
    NGINX_UPGRADE,
    GIT_GC,
    BROWSERS,
    ENTERED,
    WORKERS_OF_PID_1,
    DEAD_MAIN_THREAD,
    IGNORED_SIGCHLD,
    THREADS,
    STOPPED_CONTAINER,
    BUILD,
    NOHUP_AFTER_LOGOUT,
    LOGINS,
    RUNTIME,
    LOGGERS,
];

/// What the shapes need between them, for [`crate::can_run`].
pub const PROGRAMS: &[&str] = &[
    "bash",
    "chromium",
    "git",
    "logger",
    "make",
    "nginx",
    "node",
    "nsenter",
    "python3",
    "redis-server",
    "runc",
    "start-stop-daemon",
    "tini",
    "tmux",
];

/// Globs for what reaper calls the shapes' processes, for rules that name them.
pub const NAMES: &[&str] = &[
    "*.py",
    "*.js",
    "chrom*",
    "containerd*",
    "git",
    "logger",
    "nginx",
    "redis*",
    "server",
    "sleep",
    "tmux*",
];

#[derive(Clone, Copy)]
pub struct Shape {
    /// Also its folder in the scratch folder.
    pub name: &'static str,
    start: fn(&mut Healthy<'_>),
}

/// A shape in its telling state. Dropping it removes it.
pub struct Healthy<'a> {
    pub name: &'static str,
    lab: &'a Lab,
    /// The processes that make the shape what it is.
    pub survivors: Vec<ProcessRow>,
    /// A further check, which may let the shape run to its end.
    last_check: Option<fn(&Healthy<'_>)>,
    entered: Vec<Child>,
    runc: Option<Runc<'a>>,
    pub workloads: Vec<Workload>,
    cgroups: Vec<Cgroup>,
}

/// One after the other, each at most once in a lab.
pub fn start<'a>(lab: &'a Lab, shapes: &[Shape]) -> Vec<Healthy<'a>> {
    shapes.iter().map(|shape| shape.start(lab)).collect()
}

impl Shape {
    /// Returns once it is in its telling state.
    pub fn start<'a>(&self, lab: &'a Lab) -> Healthy<'a> {
        fs::create_dir(lab.scratch.join(self.name)).unwrap();
        let mut healthy = Healthy {
            name: self.name,
            lab,
            survivors: Vec::new(),
            last_check: None,
            entered: Vec::new(),
            runc: None,
            workloads: Vec::new(),
            cgroups: Vec::new(),
        };
        (self.start)(&mut healthy);
        healthy
    }
}

impl Healthy<'_> {
    /// Call it once, at the end.
    #[track_caller]
    pub fn assert_unharmed(&self) {
        for before in &self.survivors {
            let now = ProcessRow::read(before.pid);
            let is_well = now.as_ref().is_some_and(|now| {
                now.ns_pid == before.ns_pid && !now.is_zombie() && now.state != 'T'
            });
            assert!(is_well, "{}: {before:?} is now {now:?}", self.name);
        }
        if let Some(check) = self.last_check {
            check(self);
        }
    }

    fn write(&self, file: &str, content: &str) {
        self.lab.scratch.write(&format!("{}/{file}", self.name), content);
    }

    fn wait_for_file(&self, file: &str) {
        self.lab.wait_for_file(&format!("{}/{file}", self.name));
    }

    /// A container id, which makes the workload a container.
    fn next_id(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (self.name, self.workloads.len()).hash(&mut hasher);
        format!("{:016x}", hasher.finish()).repeat(4)
    }

    /// Starts a script under tini, in the shape's folder, where `./server` is a `sleep`.
    fn spawn(&mut self, script: &str) {
        let script = format!(
            "set -e; cd {}; [ -e server ] || cp \"$(command -v sleep)\" server\n{script}",
            self.name
        );
        self.workloads.push(self.lab.under_tini(&self.next_id(), &script));
    }

    /// Like `spawn`, and waits for the script's last command.
    fn run(&mut self, script: &str) {
        let done = format!("done-{}", self.workloads.len());
        self.spawn(&format!("{script}\n: >{done}"));
        self.wait_for_file(&done);
    }

    fn newest(&self) -> &Workload {
        self.workloads.last().unwrap()
    }

    /// Waits until the newest workload has exactly `count` such live processes, which must survive.
    #[track_caller]
    fn expect_where(&mut self, count: usize, holds: impl Fn(&ProcessRow) -> bool) {
        let found = reaper_sandbox::poll(PATIENCE * 2, || {
            let mut rows = self.newest().processes();
            rows.retain(|row| !row.is_zombie() && holds(row));
            (rows.len() == count).then_some(rows)
        });
        let Some(found) = found else {
            let (rows, log) = (self.newest().processes(), self.lab.scratch.read("workloads.log"));
            panic!("{} never had the {count} expected: {rows:#?}\n{log}", self.name);
        };
        self.survivors.extend(found);
    }

    #[track_caller]
    fn expect(&mut self, count: usize, comm: &str) {
        self.expect_where(count, |row| row.comm.starts_with(comm));
    }

    /// Of those that PID 1 has adopted.
    #[track_caller]
    fn expect_orphans(&mut self, count: usize, comm: &str) {
        let init = self.newest().container.pid();
        self.expect_where(count, |row| row.comm.starts_with(comm) && row.parent == init);
    }
}

impl Drop for Healthy<'_> {
    fn drop(&mut self) {
        // Ending the namespace ends what entered it, and then each outside parent can be waited for.
        for workload in &mut self.workloads {
            let _ = workload.container.init.kill();
        }
        for entered in &mut self.entered {
            let _ = entered.wait();
        }
    }
}
