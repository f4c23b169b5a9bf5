//! The daemon on trial, under the broadest rules, as a dry run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use reaper_sandbox::Cgroup;
use serde_json::Value;
use tempfile::TempDir;

use super::trial::Trial;
use crate::cluster::wait_for;
use crate::shell::{self, Run};

/// What the audit log calls the rule with no name. All later rules have one.
pub const NAMELESS_RULE: &str = "rule 1";
const ENFORCE: &str = "[enforce]\nmode = \"dry-run\"\nmax_actions_per_minute = 1000\n";
const RULE: &str = r#"
[[enforce.rule]]
action = "terminate"
kinds = ["abandoned", "output-held", "multiplying"]
after = "0s"
app_adopter = true
cgroup = "*/docker-*.scope"
"#;

pub struct Daemon<'a> {
    trial: &'a Trial<'a>,
    scope: &'a Cgroup,
    /// The daemon, and then `reaper watch`.
    processes: Vec<Child>,
    named: BTreeSet<String>,
    /// For the socket, whose path must be short.
    scratch: TempDir,
}

impl<'a> Daemon<'a> {
    pub fn start(trial: &'a Trial, scope: &'a Cgroup, address: SocketAddr) -> Result<Self> {
        let (processes, named, scratch) = (Vec::new(), BTreeSet::new(), tempfile::tempdir()?);
        let mut this = Self { trial, scope, processes, named, scratch };
        this.write_rules()?;
        let mut daemon = this.command(&["daemon", "--listen", &address.to_string()]);
        let log = File::create(this.file("daemon.log"))?;
        this.processes.push(daemon.stdout(log.try_clone()?).stderr(log).spawn()?);
        let socket = this.scratch.path().join("socket");
        wait_for("the daemon", || {
            let has_ended = this.processes[0].try_wait()?.is_some();
            (has_ended || socket.exists()).then_some(()).context("it has no socket")
        })?;
        this.status()?;
        let mut watch = this.command(&["watch", "--json"]);
        this.processes.push(watch.stdout(File::create(this.file("watch.jsonl"))?).spawn()?);
        Ok(this)
    }

    /// With every orphan. It is `None` if the daemon was too slow, so that `status` looked itself.
    pub fn status(&mut self) -> Result<Option<Value>> {
        for process in &mut self.processes {
            if let Some(status) = process.try_wait()? {
                let log = self.trial.folder.join("daemon.log");
                bail!("the daemon or its watcher ended with {status}; see {}", log.display());
            }
        }
        let printed = self.command(&["status", "--all", "--json"]).read()?;
        let status: Value = serde_json::from_str(&printed)?;
        Ok((status["source"] == "daemon").then_some(status))
    }

    /// Adds a rule for each of these programs that has none yet.
    pub fn name<'n>(&mut self, programs: impl Iterator<Item = &'n str>) -> Result<()> {
        let before = self.named.len();
        // The daemon refuses any other name, as selecting nothing in particular.
        self.named.extend(programs.filter(|it| it.contains(char::is_alphanumeric)).map(glob_for));
        if self.named.len() > before {
            self.write_rules()?;
            self.command(&["reload"]).read()?;
        }
        Ok(())
    }

    /// Every finding as it opened, changed and resolved, and so also between two looks.
    pub fn watched_findings(&self) -> Result<Vec<Value>> {
        let events = json_lines(&self.file("watch.jsonl"))?;
        let has_lost = events.iter().any(|event| event["at"] == "client");
        ensure!(!has_lost, "`reaper watch` fell behind, so findings may have been missed");
        let findings = events.into_iter().filter(|event| event["event"] == "finding");
        Ok(findings.map(|mut event| event["finding"].take()).collect())
    }

    pub fn actions(&self) -> Result<Vec<Value>> {
        let log = self.file("audit.jsonl");
        if log.exists() { json_lines(&log) } else { Ok(Vec::new()) }
    }

    fn write_rules(&self) -> Result<()> {
        let rule = |name: &String| format!("{RULE}name = {}\n", Value::from(name.as_str()));
        let named: String = self.named.iter().map(rule).collect();
        Ok(fs::write(self.file("reaper.toml"), format!("{ENFORCE}{RULE}{named}"))?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.trial.folder.join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        // It must neither get the terminal's Ctrl-C, nor outlive a trial that is killed.
        let mut command = shell::command("setpriv");
        command.process_group(0).stdin(Stdio::null()).arg("--pdeathsig=KILL");
        command.arg(self.trial.reaper).args(arguments);
        command.arg("--cgroup").arg(self.scope.directory());
        command.arg("--socket").arg(self.scratch.path().join("socket"));
        command.arg("--state-dir").arg(self.scratch.path().join("state"));
        command.arg("--config").arg(self.file("reaper.toml"));
        command.arg("--audit-log").arg(self.file("audit.jsonl"));
        // The two graces keep the ratio of their defaults.
        command.arg(format!("--orphan-grace={}ms", self.trial.grace.as_millis()));
        command.arg(format!("--zombie-grace={}ms", self.trial.grace.as_millis() / 4));
        command
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn glob_for(name: &str) -> String {
    name.trim().replace(['*', '[', ']', '{', '}'], "?")
}

/// Without a last line that is still being written.
fn json_lines(file: &Path) -> Result<Vec<Value>> {
    let text = fs::read_to_string(file)?;
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    Ok(lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
}
