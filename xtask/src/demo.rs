//! `cargo xtask demo`: a small leak in a cgroup and PID namespace of its own, and reaper on it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use reaper_sandbox::{Cgroup, Container, Hierarchies, poll};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::shell::{self, Run};

const PIDS_MAX: u32 = 100;
/// `timeout` kills the check's shell, and so orphans its command.
const SCRIPTS: [(&str, &str); 2] = [
    (
        "monitor.sh",
        "while :; do timeout --foreground -s KILL 0.3 sh health-check.sh; sleep 0.5; done\n",
    ),
    ("health-check.sh", "sleep 0.5\necho healthy\n"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Use this binary instead of building one
    #[arg(long, value_name = "FILE")]
    reaper: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let reaper = args
        .reaper
        .map_or_else(|| crate::run::build(false), |given| Ok(std::path::absolute(given)?))?;
    if !shell::is_root() {
        let mut again = shell::as_root(std::env::current_exe()?)?;
        return Err(again.args(["demo", "--reaper"]).arg(reaper).exec())
            .context("cannot become root");
    }
    // Ctrl-C must not leave the cgroup behind.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    show(&reaper, &interrupted)
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn show(binary: &Path, interrupted: &AtomicBool) -> Result<()> {
    let (folder, cgroup) = (tempfile::tempdir()?, Cgroup::new(Hierarchies::All, PIDS_MAX)?);
    let socket = folder.path().join("reaper.sock");
    let reaper = |arguments: &[&str]| {
        let mut command = Command::new(binary);
        command.args(arguments).args(["--config", "/dev/null", "--socket"]).arg(&socket);
        command.arg("--state-dir").arg(folder.path().join("state"));
        command.arg("--cgroup").arg(cgroup.directory());
        command
    };
    println!("# reaper daemon, watching one new cgroup with pids.max {PIDS_MAX}");
    let mut daemon =
        Daemon(reaper(&["daemon", "--listen", "127.0.0.1:0", "--zombie-grace", "1s"]).spawn()?);
    let has_started = || {
        daemon
            .0
            .try_wait()
            .map_or(Some(false), |status| status.map(|_| false).or(socket.exists().then_some(true)))
    };
    anyhow::ensure!(
        poll(Duration::from_secs(30), has_started) == Some(true),
        "the daemon did not start"
    );
    reaper(&["status"]).read()?;

    println!("\n# In it, a container whose PID 1 is no init, and whose health check times out");
    for (name, script) in SCRIPTS {
        std::fs::write(folder.path().join(name), script)?;
    }
    let mut init = Command::new("sh");
    init.args(["-c", "sh monitor.sh & exec sleep 600"])
        .current_dir(folder.path())
        .stdin(Stdio::null());
    let _container = Container::start(&cgroup, init)?;
    let has_forecast = || {
        let status: Value =
            serde_json::from_str(&reaper(&["status", "--json"]).read().ok()?).ok()?;
        status["findings"]
            .as_array()?
            .iter()
            .find(|finding| {
                finding["kind"] == "pid-pressure" && finding["count"].as_u64() >= Some(4)
            })
            .map(drop)
    };
    let is_over = || {
        interrupted
            .load(Ordering::Relaxed)
            .then_some(false)
            .or_else(|| has_forecast().map(|()| true))
    };
    if poll(Duration::from_secs(60), is_over)
        .context("reaper did not catch the leak within a minute")?
    {
        let status = reaper(&["status"]).read()?;
        println!("\n# reaper status\n{status}\n# The container and its cgroup are now removed.");
    }
    drop(daemon);
    Ok(())
}
