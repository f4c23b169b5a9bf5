//! Containers in the lab, and the processes in them.

use std::fs::File;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Cgroup, Container, Lab, ProcessHandle, ProcessRow, processes_in, procfs, wait_for};

/// Waits for the command that it starts, and for nothing else.
const DEAF_INIT: &str =
    "import signal, subprocess, sys\nsubprocess.run(sys.argv[1:])\nsignal.pause()\n";

/// A container in a cgroup of its own, with the scratch folder as its working directory.
pub struct Workload {
    pub container: Container,
    pub cgroup: Cgroup,
}

/// A new cgroup name that makes a workload a container. Each begins with `c0ffee`, and differs
/// from the others within the twelve digits that reaper shows.
pub fn container_id() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("c0ffee{:06x}{}", MADE.fetch_add(1, Ordering::Relaxed), "0".repeat(52))
}

impl Lab {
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

    /// Starts a command in a container, as `kubectl exec` does. The caller must wait for it.
    pub fn enter(&self, workload: &Workload, words: &[&str]) -> Child {
        workload.container.enter(&workload.cgroup, self.command(words)).unwrap()
    }

    /// Runs a shell script in a container, in the scratch folder, to its end.
    pub fn run_in(&self, workload: &Workload, script: &str) -> ExitStatus {
        let script = format!("cd {}; {script}", self.scratch.path().display());
        self.enter(workload, &["sh", "-c", &script]).wait().unwrap()
    }

    /// Waits for a fixture to make this file.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        self.scratch.wait_for_file(name);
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

    /// Waits for `./name`, or for an interpreter that runs the script `name`. Gives the oldest.
    #[track_caller]
    pub fn find(&self, name: &str) -> ProcessHandle {
        wait_for(name, || self.find_all(name).into_iter().next())
    }

    /// Does not wait. Nested namespaces are included.
    pub fn find_all(&self, name: &str) -> Vec<ProcessHandle> {
        let runs_it = |&pid: &u32| match &procfs::arguments(pid)[..] {
            [program, ..] if program.strip_prefix("./") == Some(name) => true,
            [_, script, ..] => script == name,
            _ => false,
        };
        let rows = self.cgroup.members().into_iter().filter(runs_it).filter_map(ProcessRow::read);
        let mut found: Vec<_> = rows.filter_map(ProcessHandle::of).collect();
        found.sort_by_key(|one| one.ns_pid);
        found
    }
}
