//! A single container that no daemon watches.

mod adopters;
pub mod collect_call;
pub mod running;
pub mod scripts;

use std::io::BufReader;
use std::process::{ChildStdout, Command, ExitStatus};

use crate::{Cgroup, Container, Hierarchies, ProcessRow, Scratch, User, processes_in, wait_for};

/// Dropping it ends the container, and then removes its cgroup and its folder.
pub struct Solo {
    pub container: Container,
    pub cgroup: Cgroup,
    pub scratch: Scratch,
    /// Who runs PID 1 and the scripts.
    pub user: User,
    /// PID 1's stdout, if that is a pipe.
    output: Option<BufReader<ChildStdout>>,
}

impl Solo {
    fn new(scratch: Scratch, user: User, pids_max: u32, init: Command) -> Self {
        let cgroup = Cgroup::new(Hierarchies::All, pids_max).unwrap();
        let mut container = Container::start(&cgroup, init).unwrap();
        let output = container.init.stdout.take().map(BufReader::new);
        Self { container, cgroup, scratch, user, output }
    }

    /// PID 1's number outside the container.
    pub fn pid(&self) -> u32 {
        self.container.pid()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("PID 1 to exit", || self.container.init.try_wait().unwrap())
    }

    /// All but PID 1, zombies included.
    pub fn processes(&self) -> Vec<ProcessRow> {
        processes_in(&self.container).into_iter().filter(|row| row.ns_pid != 1).collect()
    }

    pub fn living(&self) -> Vec<ProcessRow> {
        self.processes().into_iter().filter(|row| !row.is_zombie()).collect()
    }

    /// Waits for a live process with this name in `ps`, and gives the oldest.
    #[track_caller]
    pub fn process(&self, comm: &str) -> ProcessRow {
        wait_for(comm, || self.living().into_iter().find(|row| row.comm == comm))
    }

    /// Asks the cgroup, which unlike a scan of `/proc` cannot miss a process that keeps moving.
    #[track_caller]
    pub fn assert_empty(&self) {
        let is_empty = self.cgroup.members() == [self.pid()];
        assert!(is_empty && self.processes().is_empty(), "left: {:?}", self.processes());
    }
}
