//! A cgroup to watch, workloads in it, and reaper commands that see nothing else.

pub mod actions;
mod daemons;
mod events;
mod families;
mod findings;
mod images;
pub mod leaks;
pub mod policy;
mod views;
pub mod workloads;

use std::process::{Command, Output, Stdio};

use reaper_sandbox::{Cgroup, Hierarchies};
use serde_json::Value;

use crate::{Daemon, Scratch};

/// Drop its daemons and workloads first, as declaring them later does.
pub struct Lab {
    pub scope: Cgroup,
    pub scratch: Scratch,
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
        for (variable, file) in [
            ("SOCKET", "reaper.sock"),
            ("CONFIG", "reaper.toml"),
            ("AUDIT_LOG", "audit.jsonl"),
            ("STATE_DIR", "state"),
        ] {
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

    /// With both graces at one second.
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&["--zombie-grace", "1s", "--orphan-grace", "1s"])
    }

    pub fn daemon_with(&self, flags: &[&str]) -> Daemon {
        Daemon::start(self.reaper(&[&["daemon"], flags].concat()), self.scratch.join("daemon.log"))
    }
}
