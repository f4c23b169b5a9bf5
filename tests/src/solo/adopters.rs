//! A program as PID 1, and zombies for it to adopt.

use std::ffi::OsStr;
use std::io::{BufRead, Read};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use crate::{Scratch, Solo, User, procfs, wait_until};

const PIDS_MAX: u32 = 2_000;

impl Solo {
    /// Starts PID 1 in the scratch folder, with pipes for its input and output, and does not wait.
    pub fn program(scratch: Scratch, program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        let mut init = Command::new(program);
        init.args(arguments).current_dir(scratch.path());
        init.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self::new(scratch, User::Root, PIDS_MAX, init)
    }

    pub fn sleep() -> Self {
        let solo = Self::program(Scratch::default(), "sleep", &["600"]);
        procfs::wait_for_state(solo.pid(), 'S');
        solo
    }

    /// PID 1 is `bin/collect-fixture`, and is ready.
    pub fn fixture(arguments: &[&str]) -> Self {
        let scratch = Scratch::default();
        let program = install_fixture(&scratch);
        Self::program(scratch, program, arguments).ready()
    }

    pub fn fixture_path(&self) -> PathBuf {
        install_fixture(&self.scratch)
    }

    /// Waits for PID 1 to print `ready`.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        let mut line = String::new();
        self.output.as_mut().unwrap().read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        self
    }

    /// Runs a command inside the container to its end. It must succeed.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) {
        let mut command = Command::new(program);
        command.args(arguments);
        assert!(self.container.enter(&self.cgroup, command).unwrap().wait().unwrap().success());
    }

    /// Has PID 1 adopt this many zombies, or as many as fit.
    pub fn leak(&self, count: usize) -> Vec<u32> {
        self.leak_with(&["orphans", &count.to_string()])
    }

    /// Runs the fixture, and gives the children that PID 1 gained by it, once all are zombies.
    pub fn leak_with(&self, arguments: &[&str]) -> Vec<u32> {
        let before = self.children();
        self.run(self.fixture_path(), arguments);
        let mut gained = self.children();
        gained.retain(|child| !before.contains(child));
        for &child in &gained {
            wait_until("an orphan to exit", || procfs::is_zombie(child));
        }
        gained
    }

    /// PID 1's, zombies included.
    pub fn children(&self) -> Vec<u32> {
        procfs::children(self.pid())
    }

    pub fn end_input(&mut self) {
        self.container.init.stdin = None;
    }

    /// Waits for PID 1 to exit, and returns its status and what it printed.
    #[track_caller]
    pub fn ending(&mut self) -> (ExitStatus, String) {
        let (status, mut printed) = (self.wait_for_exit(), String::new());
        self.output.as_mut().unwrap().read_to_string(&mut printed).unwrap();
        (status, printed.trim_end().to_owned())
    }

    /// Ends a fixture, which fails if it noticed any harm.
    #[track_caller]
    pub fn finish(mut self) -> String {
        self.end_input();
        let (status, printed) = self.ending();
        assert!(status.success(), "the adopter ended with {status}");
        printed
    }
}

fn install_fixture(scratch: &Scratch) -> PathBuf {
    scratch.install("collect-fixture", "fixture")
}
