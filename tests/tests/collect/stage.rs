//! An adopter as PID 1 of a container, and the calls to reaper.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use reaper_tests::{Cgroup, Container, Hierarchies, Scratch, wait_for};
use serde_json::{Value, json};

use crate::task::{self, identity};

pub struct Stage {
    pub container: Container,
    pub cgroup: Cgroup,
    pub scratch: Scratch,
    output: BufReader<ChildStdout>,
}

impl Stage {
    /// Starts PID 1 in the scratch folder, and does not wait for it.
    pub fn start(scratch: Scratch, program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        let cgroup = Cgroup::new(Hierarchies::All, 2_000).unwrap();
        let mut init = Command::new(program);
        init.args(arguments).current_dir(scratch.path());
        init.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut container = Container::start(&cgroup, init).unwrap();
        let output = BufReader::new(container.init.stdout.take().unwrap());
        Self { container, cgroup, scratch, output }
    }

    pub fn sleep() -> Self {
        let stage = Self::start(Scratch::default(), "sleep", &["600"]);
        task::await_state(stage.pid(), 'S');
        stage
    }

    pub fn fixture(arguments: &[&str]) -> Self {
        let scratch = Scratch::default();
        let program = fixture(&scratch);
        Self::start(scratch, program, arguments).ready()
    }

    pub fn ready(mut self) -> Self {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        self
    }

    pub fn pid(&self) -> u32 {
        self.container.pid()
    }

    /// Runs a command inside the container to its end.
    pub fn enter(&self, program: impl AsRef<OsStr>, arguments: &[&str]) {
        let mut command = Command::new(program);
        command.args(arguments);
        assert!(self.container.enter(&self.cgroup, command).unwrap().wait().unwrap().success());
    }

    /// Has PID 1 adopt this many zombies, or as many as fit.
    pub fn leak(&self, count: usize) -> Vec<u32> {
        let leak = || self.enter(fixture(&self.scratch), &["orphans", &count.to_string()]);
        task::zombies_from(self.pid(), leak)
    }

    pub fn call(&self, option: &str, zombies: &[u32]) -> Value {
        answer(start(&mut reaper(&caller(&self.scratch), option), &job(self.pid(), zombies)))
    }

    #[track_caller]
    pub fn collect_all(&self, zombies: &[u32]) {
        collect_all(&caller(&self.scratch), self.pid(), zombies);
    }

    pub fn end_input(&mut self) {
        self.container.init.stdin = None;
    }

    /// Waits for PID 1 to exit, and returns its status and what it printed.
    pub fn ending(&mut self) -> (ExitStatus, String) {
        let status = wait_for("PID 1 to exit", || self.container.init.try_wait().unwrap());
        let mut printed = String::new();
        self.output.read_to_string(&mut printed).unwrap();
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

pub fn fixture(scratch: &Scratch) -> PathBuf {
    scratch.install("collect-fixture", "fixture")
}

pub fn caller(scratch: &Scratch) -> PathBuf {
    scratch.install("collect-caller", "reaper")
}

pub fn job(adopter: u32, zombies: &[u32]) -> Value {
    let zombies: Vec<_> = zombies.iter().copied().map(identity).collect();
    json!({"adopter": identity(adopter), "zombies": zombies})
}

/// `option` is `--check` or `--call`, or `--` for the helper itself.
pub fn reaper(binary: &Path, option: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(["collect-helper", option]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

pub fn start(reaper: &mut Command, job: &impl ToString) -> Child {
    let mut child = reaper.spawn().unwrap();
    child.stdin.take().unwrap().write_all(job.to_string().as_bytes()).unwrap();
    child
}

/// The last line that it prints.
pub fn answer(reaper: Child) -> Value {
    let output = reaper.wait_with_output().unwrap();
    assert!(output.status.success(), "reaper ended with {}", output.status);
    serde_json::from_str(str::from_utf8(&output.stdout).unwrap().lines().last().unwrap()).unwrap()
}

/// Why the call was refused or cut short.
pub fn refusal(answer: &Value) -> &Value {
    answer.get("refusal").unwrap_or(&answer["outcome"]["cut_short"])
}

/// Returns the last call's outcome. A loaded machine may keep a thread from stopping in time.
#[track_caller]
pub fn collect_all(binary: &Path, adopter: u32, zombies: &[u32]) -> Value {
    assert!(!zombies.is_empty());
    let mut remaining = zombies.to_vec();
    let outcome = wait_for("the adopter to stop in time", || {
        let answer = answer(start(&mut reaper(binary, "--call"), &job(adopter, &remaining)));
        let collected = answer["outcome"]["collected"].as_array().cloned().unwrap_or_default();
        assert!(remaining.drain(..collected.len()).eq(collected), "{answer}");
        (refusal(&answer) != "did-not-stop").then_some(answer)
    });
    assert!(remaining.is_empty(), "{outcome}");
    let children = task::children(adopter);
    assert!(!children.iter().any(|child| zombies.contains(child)), "a zombie remains");
    assert_eq!(task::status_field(adopter, "TracerPid"), "0");
    outcome["outcome"].clone()
}
