//! A workload that forks as fast as it can, on order. `bin/storm-fixture` lists the orders.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use crate::{Container, Lab, Workload};

pub struct Storm {
    pub workload: Workload,
    answers: BufReader<ChildStdout>,
}

impl Lab {
    /// Its PID 1 waits only for what an order is about. The cgroups that it makes are beside its own.
    pub fn storm(&self) -> Storm {
        self.storm_named("storm")
    }

    pub fn storm_named(&self, cgroup: &str) -> Storm {
        let fixture = self.scratch.install("storm-fixture", "storm");
        let mut command = self.command(&[fixture.to_str().unwrap()]);
        let mut directories = vec![self.scope.pids_directory(), self.scope.directory()];
        directories.dedup();
        command.args(directories).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::inherit());
        let cgroup = self.scope.child(cgroup).unwrap();
        let mut container = Container::start(&cgroup, command).unwrap();
        let answers = BufReader::new(container.init.stdout.take().unwrap());
        Storm { workload: Workload { container, cgroup }, answers }
    }
}

impl Storm {
    #[track_caller]
    pub fn run(&mut self, order: &str) {
        writeln!(self.workload.container.init.stdin.as_ref().unwrap(), "{order}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert_eq!(answer, "done\n", "the storm failed at `{order}`");
    }
}
