//! A connection to the daemon or, if none answers, to an engine on a thread of this process.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::options::{DEFAULT_STATE_DIR, Options};
use crate::daemon::{Engine, Launch};
use crate::host::kernel::{EventSource, Mounts, NoPrivilege, ProcScan, Programs, Scope};
use crate::serve::control;
use reaper_core::Setup;
use reaper_core::config::Config;
use reaper_core::diagnose::Coverage;
use reaper_core::duration::brief;
use reaper_core::protocol::{Request, Welcome};
use reaper_core::report::AnsweredBy;
use reaper_core::text::shown_path;
use reaper_output::remark;

/// A daemon that takes longer to greet is stopped or stuck.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// With no daemon, a zombie counts if it is there in two snapshots this far apart.
const BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(1);

pub struct Client {
    stream: BufReader<UnixStream>,
    pub source: AnsweredBy,
    /// False if this command's configuration file ignores something that the daemon does not.
    pub heeds_ignores: bool,
    /// There is a daemon, and this command has to do without it.
    pub has_silent_daemon: bool,
    /// What is wrong with the configuration file. Nothing may be cleaned then.
    pub config_mistake: Option<anyhow::Error>,
}

#[derive(Debug)]
pub struct NotRoot;

impl std::fmt::Display for NotRoot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("only root may open its socket")
    }
}

/// What to do if there is no daemon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alone {
    /// Two snapshots a second apart, from `/proc` if need be.
    TakeOneLook,
    /// Only far enough to know what `--cgroup` is called.
    OnlyReadFiles,
    /// As the daemon would, but with no rule applied.
    KeepWatching,
}

impl Client {
    pub fn open(options: &Options, alone: Alone) -> Result<Self> {
        options.begin(log::LevelFilter::Warn)?;
        let (mounts, scope) = options.find_cgroups()?;
        // A file that was asked for must be sound, even if the daemon's then applies.
        let config =
            match options.config.is_some().then(|| options.config_file().load()).transpose() {
                Ok(config) => config,
                Err(error) => return Self::despite(error, options, scope.as_ref()),
            };
        // The default file need be only for `clean`: it may have a new ignore entry that awaits a reload.
        let config = config.map_or_else(|| options.config_file().load(), Ok);
        let greeted = Self::greet(options, scope.as_ref());
        let has_silent_daemon = greeted.is_err();
        let of_daemon =
            |(client, welcome)| Self::of_daemon(client, welcome, options, config.as_ref().ok());
        match greeted.and_then(|greeted| greeted.map(of_daemon).transpose()) {
            Ok(Some(client)) => return Ok(Self { config_mistake: config.err(), ..client }),
            Ok(None) => {}
            Err(error) => remark(&format!(
                "not using the daemon at {}: {error:#}",
                shown_path(&options.socket)
            )),
        }
        Ok(Self {
            has_silent_daemon,
            ..Self::of_own_engine(options, config?, mounts, scope, alone)?
        })
    }

    /// A daemon whose last reload failed on this very mistake can still be asked, and tells of it.
    fn despite(mistake: anyhow::Error, options: &Options, scope: Option<&Scope>) -> Result<Self> {
        let Ok(Some((mut client, welcome))) = Self::greet(options, scope) else {
            return Err(mistake);
        };
        let reload_error = welcome.daemon.and_then(|daemon| daemon.reload_error);
        if !welcome.covers_cgroup || reload_error != Some(format!("{mistake:#}")) {
            return Err(mistake);
        }
        client.config_mistake = Some(mistake);
        Ok(client)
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
                bail!(NotRoot)
            }
            connected => connected?,
        };
        let mut client = Self {
            stream: BufReader::new(stream),
            source: AnsweredBy::Daemon,
            heeds_ignores: true,
            has_silent_daemon: false,
            config_mistake: None,
        };
        let cgroup = scope.map(|Scope(mount)| (mount.hierarchy, mount.inode));
        let welcome = client.ask_within(&Request::Hello { cgroup }, Some(GREETING_TIMEOUT))?;
        Ok(Some((client, welcome)))
    }

    fn of_daemon(
        mut client: Self,
        welcome: Welcome,
        options: &Options,
        config: Option<&Config>,
    ) -> Result<Self> {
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
        let given = shown_path(&options.state_dir);
        if let Some(used) =
            welcome.state_dir.filter(|used| given != DEFAULT_STATE_DIR && given != *used)
        {
            remark(&format!("the daemon's --state-dir applies, which is {used}"));
        }
        let ignores = config.map(|config| config.ignore.fingerprints()).unwrap_or_default();
        client.heeds_ignores = ignores.iter().all(|entry| welcome.ignores.contains(entry));
        if !client.heeds_ignores {
            remark(&format!(
                "the daemon's configuration applies, and it lacks an [[ignore]] entry of {}",
                shown_path(options.config_file().path())
            ));
        }
        Ok(client)
    }

    fn of_own_engine(
        options: &Options,
        config: Config,
        mounts: Mounts,
        scope: Option<Scope>,
        alone: Alone,
    ) -> Result<Self> {
        let (source, viewpoint, coverage) = match (Programs::attach(&mounts, scope.as_ref()), alone)
        {
            (Ok((programs, viewpoint)), _) => {
                let coverage = if alone == Alone::KeepWatching {
                    Coverage::Continuous
                } else {
                    Coverage::FirstLook
                };
                (EventSource::Ebpf(Box::new(programs)), viewpoint, coverage)
            }
            (Err(error), Alone::KeepWatching) => {
                return Err(error.context("no daemon answers, and reaper cannot watch by itself"));
            }
            (Err(error), Alone::TakeOneLook | Alone::OnlyReadFiles) => {
                if !error.is::<NoPrivilege>() {
                    remark(&format!("reading /proc instead: {error:#}"));
                }
                let (scan, viewpoint) = ProcScan::new(&mounts, scope.as_ref())?;
                (EventSource::Proc(scan), viewpoint, Coverage::Unprivileged)
            }
        };
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        let (report_start, started) = mpsc::channel();
        let launch = Launch {
            source,
            setup: Setup { viewpoint, config, coverage, role: AnsweredBy::Snapshot },
            config_file: options.config_file(),
            state_dir: options.state_dir.clone(),
            reload_request: <_>::default(),
        };
        let observe = move || {
            let outcome = super::daemon::on_this_thread(async {
                let (engine, stream) =
                    (Engine::start(launch).await?, tokio::net::UnixStream::from_std(theirs)?);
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
        if alone == Alone::TakeOneLook {
            std::thread::sleep(BETWEEN_SNAPSHOTS);
        }
        Ok(Self {
            stream: BufReader::new(ours),
            source: AnsweredBy::Snapshot,
            heeds_ignores: true,
            has_silent_daemon: false,
            config_mistake: None,
        })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        // An action takes as long as its grace, and events may not come for days.
        let has_no_deadline = matches!(request, Request::Clean { .. } | Request::Watch { .. });
        self.ask_within(request, (!has_no_deadline).then_some(ANSWER_TIMEOUT))
    }

    fn ask_within<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let stream = self.stream.get_mut();
        stream.set_read_timeout(timeout)?;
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
