//! One set-up in its container, from its start to its stop.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use reaper_sandbox::{Cgroup, Container};
use rustix::process::{Pid, Signal, kill_process};
use sha2::{Digest, Sha256};

use super::setup::{MAIN, SCRIPT, Setup};
use super::trial::Trial;
use crate::shell;

const MAX_TASKS: u32 = 4096;
const PATH: &str = "/app:/app/node_modules/.bin:/usr/lib/postgresql/15/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A script takes about 17 graces. On a busy machine, starting and stopping add minutes.
const MOST_GRACES: u32 = 20;
const SLACK: Duration = Duration::from_secs(240);
/// From SIGTERM to SIGKILL, as in `docker stop`.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

/// The name of its cgroup, which reaper takes for a container's.
pub fn scope_of(setup: &Setup) -> String {
    format!("docker-{:x}.scope", Sha256::digest(&setup.name))
}

pub struct Running<'a> {
    pub setup: &'a Setup,
    folder: PathBuf,
    grace: Duration,
    output: PipeWriter,
    started: Instant,
    stopped: Option<Instant>,
    // These three must end in this order.
    exec_command: Option<ExecCommand>,
    container: Container,
    cgroup: Cgroup,
}

/// A container cannot end until this has been waited for.
struct ExecCommand(Child);

impl Drop for ExecCommand {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub enum Progress {
    Going,
    Over,
    Broken(String),
}

impl<'a> Running<'a> {
    pub fn start(setup: &'a Setup, trial: &Trial, parent: &Cgroup) -> Result<Self> {
        let folder = trial.folder.join(&setup.name);
        fs::create_dir_all(folder.join("root"))?;
        fs::create_dir(folder.join("app"))?;
        File::create(folder.join("said"))?;
        for (name, text) in setup.files() {
            let path = folder.join("app").join(name);
            let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
            fs::write(&path, text)?;
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        // A runtime gives a container a pipe, and reaper tells that from a file.
        let ((mut reader, output), mut log) = (io::pipe()?, File::create(folder.join("log"))?);
        thread::spawn(move || io::copy(&mut reader, &mut log));

        let cgroup = parent.child(&scope_of(setup))?;
        cgroup.set_pids_max(MAX_TASKS)?;
        let mut init = command("unshare", trial.grace, &output)?;
        init.args(["--ipc", "--uts", "bash", "xtask/src/field/init.sh"]);
        init.arg(trial.image).arg(&folder).args((!setup.no_init).then_some("tini"));
        init.arg(if setup.main.is_some() { MAIN } else { SCRIPT });
        Ok(Self {
            setup,
            folder,
            grace: trial.grace,
            output,
            started: Instant::now(),
            stopped: None,
            exec_command: None,
            container: Container::start(&cgroup, init)?,
            cgroup,
        })
    }

    /// Takes the next step that is due.
    pub fn advance(&mut self) -> Result<Progress> {
        let script_end = self.exec_command.as_mut().map(|it| it.0.try_wait()).transpose()?;
        let init_end = self.container.init.try_wait()?;
        if let Some(stopped) = self.stopped {
            let is_over = init_end.is_some() || stopped.elapsed() > TIME_TO_STOP;
            return Ok(if is_over { Progress::Over } else { Progress::Going });
        }
        let said = fs::read_to_string(self.folder.join("said"))?;
        let line = |start| said.lines().find_map(|line| line.strip_prefix(start));
        if let Some(why) = line("broken: ") {
            return Ok(Progress::Broken(why.into()));
        }
        if let Some(status) = init_end.or(script_end.flatten()) {
            return Ok(Progress::Broken(format!("it ended early, with {status}")));
        }
        if self.started.elapsed() > self.grace * MOST_GRACES + SLACK {
            return Ok(Progress::Broken("it never finished".into()));
        }
        if line("finished").is_some() {
            if line("proof: ").is_none() {
                return Ok(Progress::Broken("it gave no proof that it ran".into()));
            }
            // It has not been waited for, so its PID is still its own.
            kill_process(Pid::from_child(&self.container.init), Signal::TERM)?;
            self.stopped = Some(Instant::now());
        } else if self.setup.main.is_some() && script_end.is_none() && line("started").is_some() {
            let mut script = command("nsenter", self.grace, &self.output)?;
            script.args(["--target=1", "--ipc", "--uts", "--wd=/app", SCRIPT]);
            self.exec_command = Some(ExecCommand(self.container.enter(&self.cgroup, script)?));
        }
        Ok(Progress::Going)
    }
}

fn command(program: &str, grace: Duration, output: &PipeWriter) -> Result<Command> {
    let mut command = shell::command(program);
    command.env_clear().envs([("PATH", PATH), ("HOME", "/root"), ("LANG", "C.UTF-8")]);
    command.env("MINUTE", grace.as_secs().to_string());
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    Ok(command)
}
