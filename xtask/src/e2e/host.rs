//! reaper straight on a test node, as on a host: the `reaper` on the node's search path, with
//! its default socket and port, away from the checkout, and confined to the node's cgroup.

use anyhow::{Result, ensure};

use super::status::Status;
use crate::cluster::{Node, wait_for};

/// Leaves one zombie if it runs as PID 1, which then is `tail`.
pub const ONE_ZOMBIE: &str = "(/bin/sleep 2 &); exec tail -f /dev/null";

pub struct Host<'a>(pub &'a Node);

impl Host<'_> {
    /// `wrapper` is a command that runs its arguments, or nothing.
    pub fn start_daemon(&self, wrapper: &[&str]) -> Result<()> {
        let scope = self.scope()?;
        let daemon = ["reaper", "daemon", "--zombie-grace=2s"];
        self.0.serve("env", &[&["--chdir=/", &scope], wrapper, &daemon].concat())?;
        wait_for("the daemon", || self.get("readyz")).map(drop)
    }

    pub fn reaper(&self, arguments: &[&str]) -> Result<String> {
        self.0.run("env", &[&["--chdir=/", &self.scope()?, "reaper"], arguments].concat())
    }

    pub fn status(&self) -> Result<Status> {
        Status::parse(&self.reaper(&["status", "--json"])?)
    }

    /// Fails unless a line of the metrics is this one.
    pub fn expect_sample(&self, line: &str) -> Result<()> {
        let metrics = self.get("metrics")?;
        ensure!(metrics.lines().any(|one| one == line), "there is no {line} in:\n{metrics}");
        Ok(())
    }

    fn get(&self, route: &str) -> Result<String> {
        let url = format!("http://127.0.0.1:9847/{route}");
        self.0.run("curl", &["--silent", "--show-error", "--fail", "--max-time", "30", &url])
    }

    fn scope(&self) -> Result<String> {
        Ok(format!("REAPER_CGROUP={}", self.0.whole_cgroup()?))
    }
}
