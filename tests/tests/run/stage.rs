//! A container in which a test runs shell scripts, with `reaper` on the `PATH`.

use std::process::{Command, Stdio};

use reaper_tests::{
    Cgroup, Container, Hierarchies, ProcessRow, Scratch, needs, processes_in, wait_for, wait_until,
};
use serde_json::Value;

use crate::running::Run;

const PIDS_MAX: u32 = 300;

/// Shell functions for every script.
const PRELUDE: &str = r#"
await() { until "$@"; do sleep 0.01; done; }
is_named() { [ "$(cat /proc/$1/comm)" = "$2" ]; }
is_in_state() { grep -q "^State:.$2" /proc/$1/status; }
leave_sleep() { "$@" sleep 1000 & await is_named $! sleep; }
stay() { : >ready; exec sleep 2000; }
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Root,
    Nobody,
}

pub fn as_both_users(test: impl Fn(&Stage)) {
    needs!("setpriv");
    for user in [User::Root, User::Nobody] {
        println!("as {user:?}");
        test(&Stage::new(user));
    }
}

pub struct Stage {
    pub container: Container,
    pub cgroup: Cgroup,
    pub scratch: Scratch,
    pub user: User,
}

impl Stage {
    /// Its PID 1 never waits, so whatever the wrapper fails to collect stays visible.
    pub fn new(user: User) -> Self {
        Self::with_init(user, "exec sleep infinity", |_| {})
    }

    pub fn with_init(user: User, script: &str, prepare: impl Fn(&Scratch)) -> Self {
        let scratch = Scratch::default();
        scratch.reaper();
        scratch.install("run-fixture", "run-fixture");
        scratch.write("prelude", PRELUDE);
        prepare(&scratch);
        let cgroup = Cgroup::new(Hierarchies::All, PIDS_MAX).unwrap();
        let container = Container::start(&cgroup, shell(user, &scratch, script)).unwrap();
        Self { container, cgroup, scratch, user }
    }

    /// Writes `job.sh`.
    pub fn job(&self, script: &str) {
        write_job(&self.scratch, script);
    }

    /// Runs the script as the leader of a new session.
    pub fn start(&self, script: &str) -> Run {
        self.start_as(self.user, script)
    }

    pub fn start_as(&self, user: User, script: &str) -> Run {
        let mut command = shell(user, &self.scratch, script);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Run::of(self.container.enter(&self.cgroup, command).unwrap())
    }

    /// Runs `job.sh` under the wrapper, whose PID is the run's.
    pub fn wrap(&self, options: &str, job: &str) -> Run {
        self.job(job);
        self.start(&format!("exec reaper run --report report.json {options} -- sh job.sh"))
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.scratch.read("report.json")).unwrap()
    }

    pub fn await_file(&self, name: &str) {
        wait_until(&format!("the file {name}"), || self.scratch.join(name).exists());
    }

    /// All but PID 1, zombies included.
    pub fn processes(&self) -> Vec<ProcessRow> {
        processes_in(&self.container).into_iter().filter(|row| row.ns_pid != 1).collect()
    }

    pub fn living(&self) -> Vec<ProcessRow> {
        self.processes().into_iter().filter(|row| !row.is_zombie()).collect()
    }

    pub fn await_process(&self, comm: &str) -> ProcessRow {
        wait_for(comm, || self.living().into_iter().find(|row| row.comm == comm))
    }

    /// Asks the cgroup, which unlike a scan of `/proc` cannot miss a process that keeps moving.
    #[track_caller]
    pub fn assert_empty(&self) {
        let is_empty = self.cgroup.members() == [self.container.pid()];
        assert!(is_empty && self.processes().is_empty(), "left: {:?}", self.processes());
    }
}

pub fn write_job(scratch: &Scratch, script: &str) {
    let _ = std::fs::remove_file(scratch.join("ready"));
    scratch.write("job.sh", format!(". ./prelude\n{script}\n"));
}

fn shell(user: User, scratch: &Scratch, script: &str) -> Command {
    let mut command = Command::new("setpriv");
    if user == User::Nobody {
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep"]);
    }
    let folder = scratch.path().display();
    command.args(["sh", "-c"]);
    command.arg(format!("cd {folder}; . ./prelude\n{script}"));
    command.env_clear().env("PATH", format!("{folder}:/usr/bin:/bin")).stdin(Stdio::null());
    command
}
