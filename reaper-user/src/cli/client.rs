//! A connection to the daemon or, if none answers, to an engine on a thread of this process.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::options::Options;
use super::render::remark;
use crate::config::Config;
use crate::diagnose::Sight;
use crate::duration::brief;
use crate::engine::{Engine, State};
use crate::kernel::{Mounts, NoPrivilege, ProcScan, Programs, Scope, Source};
use crate::report;
use crate::serve::control;
use crate::serve::protocol::{Request, Welcome};
use crate::text::shown_path;

/// A daemon that takes longer to greet is stopped or stuck.
const GREETING_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    stream: BufReader<UnixStream>,
    pub source: report::Source,
    /// False if `--config` ignores something that the daemon does not.
    pub heeds_ignores: bool,
}

/// What to do if there is no daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alone {
    /// Two snapshots a second apart, from `/proc` if need be.
    TakeOneLook,
    /// As the daemon would, but with no rule applied.
    KeepWatching,
}

impl Client {
    pub fn open(options: &Options, alone: Alone) -> Result<Self> {
        options.begin(log::LevelFilter::Warn)?;
        let (mounts, scope) = options.find_cgroups()?;
        // A file that was asked for must be sound, even if the daemon's then applies.
        let config = options.config.is_some().then(|| options.load_config()).transpose()?;
        match Self::of_daemon(options, scope.as_ref(), config.as_ref()) {
            Ok(Some(client)) => return Ok(client),
            Ok(None) => {}
            Err(error) => remark(&format!(
                "not using the daemon at {}: {error:#}",
                shown_path(&options.socket)
            )),
        }
        Self::of_own_engine(config.map_or_else(|| options.load_config(), Ok)?, mounts, scope, alone)
    }

    /// `None` if there is none.
    pub fn greet(options: &Options, scope: Option<&Scope>) -> Result<Option<(Self, Welcome)>> {
        let stream = match UnixStream::connect(&options.socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root may open its socket")
            }
            connected => connected?,
        };
        let mut client = Self {
            stream: BufReader::new(stream),
            source: report::Source::Daemon,
            heeds_ignores: true,
        };
        let cgroup = scope.map(|Scope(mount)| (mount.hierarchy, mount.inode));
        let welcome = client.ask_within(&Request::Hello { cgroup }, Some(GREETING_PATIENCE))?;
        Ok(Some((client, welcome)))
    }

    fn of_daemon(
        options: &Options,
        scope: Option<&Scope>,
        config: Option<&Config>,
    ) -> Result<Option<Self>> {
        let Some((mut client, welcome)) = Self::greet(options, scope)? else { return Ok(None) };
        anyhow::ensure!(
            welcome.covers_cgroup,
            "it has no workload below that --cgroup, or watches the other hierarchy"
        );
        let graces = [
            ("zombie", options.zombie_grace, welcome.zombie_grace),
            ("orphan", options.orphan_grace, welcome.orphan_grace),
        ];
        for (name, _, used) in
            graces.into_iter().filter(|(_, given, used)| given.is_some_and(|given| given != *used))
        {
            remark(&format!("the daemon's --{name}-grace applies, which is {}", brief(used)));
        }
        if options.audit_log.as_ref().is_some_and(|given| shown_path(given) != welcome.audit_log) {
            remark(&format!("the daemon's audit log applies, which is {}", welcome.audit_log));
        }
        let ignores = config.map(|config| config.ignore.fingerprints()).unwrap_or_default();
        client.heeds_ignores = ignores.iter().all(|entry| welcome.ignores.contains(entry));
        if !client.heeds_ignores {
            remark(
                "the daemon's configuration applies, and it lacks an [[ignore]] entry of --config",
            );
        }
        Ok(Some(client))
    }

    fn of_own_engine(
        config: Config,
        mounts: Mounts,
        scope: Option<Scope>,
        alone: Alone,
    ) -> Result<Self> {
        let (source, viewpoint, sight) = match (Programs::attach(&mounts, scope.as_ref()), alone) {
            (Ok((programs, viewpoint)), _) => {
                let sight =
                    if alone == Alone::KeepWatching { Sight::History } else { Sight::FirstLook };
                (Source::Ebpf(Box::new(programs)), viewpoint, sight)
            }
            (Err(error), Alone::KeepWatching) => {
                return Err(error.context("no daemon answers, and reaper cannot watch by itself"));
            }
            (Err(error), Alone::TakeOneLook) => {
                if !error.is::<NoPrivilege>() {
                    remark(&format!("reading /proc instead: {error:#}"));
                }
                let (scan, viewpoint) = ProcScan::new(&mounts, scope.as_ref())?;
                (Source::Proc(scan), viewpoint, Sight::Unprivileged)
            }
        };
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        let (report_start, started) = mpsc::channel();
        let observe = move || {
            let state = State::new(source, &viewpoint, config, sight, report::Source::Snapshot);
            let outcome = super::daemon::on_this_thread(async {
                let (engine, stream) =
                    (Engine::start(state).await?, tokio::net::UnixStream::from_std(theirs)?);
                let _ = report_start.send(Ok(()));
                control::serve_one(&engine, stream).await;
                Ok(())
            });
            let _ = report_start.send(outcome);
        };
        std::thread::Builder::new()
            .name("engine".into())
            .spawn(observe)
            .context("cannot start a thread")?;
        started.recv()??;
        Ok(Self {
            stream: BufReader::new(ours),
            source: report::Source::Snapshot,
            heeds_ignores: true,
        })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        // An action takes as long as its grace, and events may not come for days.
        let has_no_deadline = matches!(request, Request::Clean { .. } | Request::Watch { .. });
        self.ask_within(request, (!has_no_deadline).then_some(ANSWER_PATIENCE))
    }

    fn ask_within<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Option<Duration>,
    ) -> Result<T> {
        let stream = self.stream.get_mut();
        stream.set_read_timeout(patience)?;
        // A daemon that hangs up first has left its reason to be read.
        let _ = stream.write_all((serde_json::to_string(request)? + "\n").as_bytes());
        let answer: Result<T, String> = serde_json::from_str(&self.next_line()?)
            .context("the daemon's answer makes no sense")?;
        answer.map_err(|complaint| anyhow!(complaint))
    }

    pub fn next_line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line) {
            Ok(_) if line.ends_with('\n') => Ok(line),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the daemon does not answer")
            }
            _ => bail!("the daemon has gone"),
        }
    }

    /// Whether [`Self::next_line`] has something without waiting.
    pub fn has_more(&self) -> bool {
        self.stream.buffer().contains(&b'\n')
    }
}
