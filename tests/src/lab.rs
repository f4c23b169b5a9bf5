//! A cgroup to watch, workloads in it, and reaper commands that see nothing else.

use std::fs::File;
use std::process::{Command, Output, Stdio};

use reaper_sandbox::{Cgroup, Container, Hierarchies};
use serde_json::Value;

use crate::{Daemon, ProcessRow, Scratch, processes_in, wait_for};

/// Waits for the command that it starts, and for nothing else.
const DEAF_INIT: &str =
    "import signal, subprocess, sys\nsubprocess.run(sys.argv[1:])\nsignal.pause()\n";

/// Drop its daemons and workloads first, as declaring them later does.
pub struct Lab {
    pub scope: Cgroup,
    pub scratch: Scratch,
}

/// A container in a cgroup of its own, with the scratch folder as its working directory.
pub struct Workload {
    pub container: Container,
    pub cgroup: Cgroup,
}

impl Default for Lab {
    fn default() -> Self {
        Self::on(Hierarchies::All)
    }
}

impl Lab {
    pub fn on(hierarchies: Hierarchies) -> Self {
        let lab =
            Self { scope: Cgroup::new(hierarchies, 4000).unwrap(), scratch: Scratch::default() };
        lab.configure("");
        lab
    }

    /// Writes the configuration file that every command here reads.
    pub fn configure(&self, toml: &str) {
        self.scratch.write("reaper.toml", toml);
    }

    /// Confined to this lab by its variables, so a flag can still override each.
    pub fn reaper(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.scratch.reaper());
        command.args(arguments).stdin(Stdio::null());
        command.env("REAPER_CGROUP", self.scope.directory()).env("REAPER_LISTEN", "127.0.0.1:0");
        for (variable, file) in
            [("SOCKET", "reaper.sock"), ("CONFIG", "reaper.toml"), ("AUDIT_LOG", "audit.jsonl")]
        {
            command.env(format!("REAPER_{variable}"), self.scratch.join(file));
        }
        command
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn text(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.reaper(arguments).output().unwrap();
        let stdout = String::from_utf8(stdout).unwrap();
        assert!(
            status.success(),
            "reaper {arguments:?}: {status}\n{stdout}{}",
            String::from_utf8_lossy(&stderr)
        );
        stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        self.json(&["status"])["findings"].as_array().unwrap().clone()
    }

    /// Waits for a finding of this kind that `holds` accepts.
    #[track_caller]
    pub fn finding(&self, kind: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut findings = Vec::new();
        let found = reaper_sandbox::poll(crate::PATIENCE, || {
            findings = self.findings();
            findings.iter().find(|finding| finding["kind"] == kind && holds(finding)).cloned()
        });
        found.unwrap_or_else(|| panic!("no such {kind} finding among {:#}", Value::from(findings)))
    }

    /// With both graces at one second.
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&["--zombie-grace", "1s", "--orphan-grace", "1s"])
    }

    pub fn daemon_with(&self, flags: &[&str]) -> Daemon {
        Daemon::start(self.reaper(&[&["daemon"], flags].concat()), self.scratch.join("daemon.log"))
    }

    /// `name` is the cgroup's: 64 hex digits make it a container. Output goes to `workloads.log`.
    pub fn workload(&self, name: &str, init: &[&str]) -> Workload {
        self.workload_in(self.scope.child(name).unwrap(), init)
    }

    pub fn workload_in(&self, cgroup: Cgroup, init: &[&str]) -> Workload {
        Workload { container: Container::start(&cgroup, self.command(init)).unwrap(), cgroup }
    }

    /// For a fixture: in the scratch folder, with no input.
    pub fn command(&self, words: &[&str]) -> Command {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.scratch.join("workloads.log"))
            .unwrap();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.scratch.path()).env("HOME", self.scratch.path());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    /// Runs a shell script under tini, and stays when that ends.
    pub fn under_tini(&self, name: &str, script: &str) -> Workload {
        self.workload(
            name,
            &["tini", "--", "sh", "-c", r#"sh -c "$0"; exec sleep infinity"#, script],
        )
    }

    /// Runs a shell script under `deaf.py`, which never waits for what it adopts.
    pub fn under_deaf_init(&self, name: &str, script: &str) -> Workload {
        if !self.scratch.join("deaf.py").exists() {
            self.scratch.write("deaf.py", DEAF_INIT);
        }
        self.workload(name, &["python3", "deaf.py", "sh", "-c", script])
    }

    /// Waits for a fixture to make this file.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        let found = reaper_sandbox::poll(crate::PATIENCE, || {
            self.scratch.join(name).exists().then_some(())
        });
        assert!(found.is_some(), "no {name} was made:\n{}", self.scratch.read("workloads.log"));
    }
}

impl Workload {
    /// Its `cgroup` in reaper's output.
    pub fn path(&self) -> &str {
        self.cgroup.path()
    }

    pub fn processes(&self) -> Vec<ProcessRow> {
        processes_in(&self.container)
    }

    pub fn zombies(&self) -> Vec<ProcessRow> {
        self.processes().into_iter().filter(ProcessRow::is_zombie).collect()
    }

    /// Waits for a live process with this name in `ps`, and gives the oldest.
    #[track_caller]
    pub fn process(&self, comm: &str) -> ProcessRow {
        wait_for(comm, || {
            self.processes().into_iter().find(|row| row.comm == comm && !row.is_zombie())
        })
    }
}
