//! Shell scripts in the container, with `reaper` on their `PATH`.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Run, Scratch, Solo, needs};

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

pub fn as_both_users(test: impl Fn(&Solo)) {
    needs!("setpriv");
    for user in [User::Root, User::Nobody] {
        println!("as {user:?}");
        test(&Solo::for_scripts(user));
    }
}

impl Solo {
    /// Its PID 1 never waits, so whatever the wrapper fails to collect stays visible.
    pub fn for_scripts(user: User) -> Self {
        Self::with_init(user, "exec sleep infinity", "")
    }

    /// PID 1 is the script `init`, and `job.sh` is there before it starts.
    pub fn with_init(user: User, init: &str, job: &str) -> Self {
        let scratch = Scratch::default();
        scratch.reaper();
        scratch.install("run-fixture", "run-fixture");
        scratch.write("prelude", PRELUDE);
        write_job(&scratch, job);
        let init = shell(user, &scratch, init);
        Self::new(scratch, user, PIDS_MAX, init)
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

    /// The report of the last [`Self::wrap`].
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.scratch.read("report.json")).unwrap()
    }
}

fn write_job(scratch: &Scratch, script: &str) {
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
