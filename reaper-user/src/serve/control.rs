//! Answers requests on the control socket.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::outbox::Outbox;
use super::warning::Warning;
use crate::daemon::{Engine, Interest, Subscriber};
use reaper_core::Core;
use reaper_core::duration::brief;
use reaper_core::input::Order;
use reaper_core::protocol::{MAX_REQUEST_BYTES, Request, Welcome};
use reaper_core::report::Action;
use reaper_core::views::{self, Focus, Question, Within};
use reaper_core::workload::is_within;

const MAX_CLIENTS: usize = 64;
/// For the first request to begin, and for any to end. Between requests a person may be thinking.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Only the approval of a long plan is larger, and those are read one at a time.
const SMALL_REQUEST_BYTES: u64 = 64 << 10;
/// An action can be megabytes. A longer one than this is in memory for one client at a time.
const SHORT_ACTION_PROCESSES: usize = 100;

static LARGE_REQUEST: Mutex<()> = Mutex::const_new(());
/// One for each [`Caller`], so that the sidecar's clients hold up none of root's.
static PAST: [Mutex<()>; 2] = [const { Mutex::const_new(()) }; 2];
static PLAN: Mutex<()> = Mutex::const_new(());

/// Who can open a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Root,
    /// It has no privilege. It may read, and tell of pods.
    Sidecar,
}

pub async fn serve(engine: Rc<Engine>, listener: UnixListener, caller: Caller) {
    // Each client holds the outbox, which so counts them.
    let (outbox, mut warning) = (Rc::new(Outbox::default()), Warning::default());
    loop {
        match listener.accept().await {
            Ok((stream, _)) if Rc::strong_count(&outbox) <= MAX_CLIENTS => {
                let (engine, outbox) = (engine.clone(), outbox.clone());
                spawn_local(async move { converse(&engine, &outbox, stream, caller).await });
            }
            Ok((stream, _)) => {
                let why = format!("{MAX_CLIENTS} clients are connected already");
                warning.give(format_args!("turning clients away from the control socket: {why}"));
                // A new socket has room for one line.
                let _ = line_of(Err::<(), _>(anyhow!(why)))
                    .and_then(|line| Ok(stream.into_std()?.write_all(&line)?));
            }
            Err(error) => {
                warning.give(format_args!("cannot accept on the control socket: {error}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// For an engine that has only this one client.
pub async fn serve_one(engine: &Engine, stream: UnixStream) {
    converse(engine, &Outbox::default(), stream, Caller::Root).await
}

/// Until the client hangs up. An action that has begun is finished even then.
async fn converse(engine: &Engine, outbox: &Outbox, stream: UnixStream, caller: Caller) {
    let mut session =
        Session { engine, outbox, caller, stream: BufReader::new(stream), within: None };
    if let Err(error) = session.run().await {
        log::debug!("a control connection ended: {error:#}");
    }
}

struct Session<'a> {
    engine: &'a Engine,
    outbox: &'a Outbox,
    caller: Caller,
    stream: BufReader<UnixStream>,
    within: Option<String>,
}

impl Session<'_> {
    async fn run(&mut self) -> Result<()> {
        loop {
            let request = timeout(REQUEST_TIMEOUT, self.read_request()).await;
            let too_slow = || anyhow!("no whole request came within {}", brief(REQUEST_TIMEOUT));
            match request.unwrap_or_else(|_| Err(too_slow())) {
                Ok(request) => self.answer(request).await?,
                Err(error) => return self.reply(Err::<(), _>(error)).await,
            }
            if self.stream.fill_buf().await?.is_empty() {
                return Ok(());
            }
        }
    }

    async fn read_request(&mut self) -> Result<Request> {
        let (mut line, mut _turn) = (Vec::new(), None);
        (&mut self.stream).take(SMALL_REQUEST_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            _turn = Some(LARGE_REQUEST.lock().await);
            let room = MAX_REQUEST_BYTES - line.len() as u64;
            (&mut self.stream).take(room).read_until(b'\n', &mut line).await?;
        }
        ensure!(
            (line.len() as u64) < MAX_REQUEST_BYTES,
            "the request is larger than {} MiB",
            MAX_REQUEST_BYTES >> 20
        );
        let request: Request = serde_json::from_slice(&line)
            .context("the daemon does not understand the request; is it another version?")?;
        let is_for_sidecar =
            request.is_for_readers() || matches!(request, Request::Pods { .. } | Request::Notices);
        ensure!(self.caller == Caller::Root || is_for_sidecar, "this socket is only for reading");
        Ok(request)
    }

    async fn answer(&mut self, request: Request) -> Result<()> {
        let (engine, within) = (self.engine, self.within.clone());
        let view = Within(within.as_deref());
        match request {
            Request::Hello { cgroup } => {
                let welcome = self.welcome(cgroup).await;
                self.reply(welcome).await
            }
            Request::Status { all, fresh, selection } => {
                let reviewed = if fresh { engine.review().await } else { Ok(()) };
                let status = |core: &Core| line_of(views::status_of(core, view, &selection, all));
                self.reply_from(reviewed, false, status).await
            }
            Request::Tree { target } => {
                let tree = |core: &Core| line_of(views::tree(core, view, target.as_deref()));
                self.reply_from(engine.review().await, false, tree).await
            }
            Request::Explain { target, inside } => match self.focus(&target, inside).await {
                Ok(focus) => {
                    let turn = self.outbox.wait_for(PAST[self.caller as usize].lock()).await;
                    let past = engine.past_of(view, &focus).await;
                    let turn = past.actions.iter().any(is_long).then_some(turn);
                    let story = |core: &Core| line_of(views::story(core, view, &focus, &past));
                    self.reply_from(Ok(()), turn.is_some(), story).await
                }
                Err(error) => self.reply(Err::<(), _>(error)).await,
            },
            Request::History { target, since } => {
                let _turn = self.outbox.wait_for(PAST[self.caller as usize].lock()).await;
                let answer = line_of(engine.history(view, target, since).await)?;
                self.outbox.write(&mut self.stream, &answer, true).await
            }
            Request::Pods { pods } => self.reply(engine.take_pods(pods)).await,
            Request::Notices => {
                self.reply_from(Ok(()), false, |core| line_of(Ok(views::notices(core)))).await
            }
            Request::Reload => {
                let reloaded = engine.reload().await;
                let daemon = views::daemon(&engine.core());
                self.reply(reloaded.map(|()| daemon)).await
            }
            Request::Watch { all, args } => {
                match engine.subscribe(Interest { all, args, within }) {
                    Ok(subscriber) => self.stream_events(&subscriber).await,
                    Err(error) => self.reply(Err::<(), _>(error)).await,
                }
            }
            Request::Clean { finding, force, app_adopter, approved } => {
                let caller = self.stream.get_ref().peer_cred()?;
                let (caller_pid, caller_uid) = (caller.pid().unwrap_or(0) as u32, caller.uid());
                let order =
                    Order { finding, force, app_adopter, approved, within, caller_pid, caller_uid };
                let turn = self.outbox.wait_for(PLAN.lock()).await;
                let action = engine.clean(order).await;
                let turn = action.as_deref().is_ok_and(is_long).then_some(turn);
                self.outbox.write(&mut self.stream, &line_of(action)?, turn.is_some()).await
            }
        }
    }

    async fn focus(&self, what: &str, inside: Option<String>) -> Result<Focus> {
        let question = Question::parse(what, inside)?;
        let listeners = match question.port() {
            Some(port) => {
                let _turn = self.outbox.wait_for(PAST[self.caller as usize].lock()).await;
                self.engine.listeners(port).await?
            }
            None => <_>::default(),
        };
        self.engine.review().await?;
        question.focus(&self.engine.core().model, Within(self.within.as_deref()), &listeners)
    }

    /// A cgroup is covered if it is all watched, and is more than a part of one workload.
    async fn welcome(&mut self, cgroup: Option<(usize, u64)>) -> Result<Welcome> {
        let is_scope = |(hierarchy, id)| self.engine.core().model.workloads.is_scope(hierarchy, id);
        let narrower = cgroup.filter(|&cgroup| !is_scope(cgroup));
        if narrower.is_some() {
            self.engine.drain().await?;
        }
        let core = self.engine.core();
        let (model, workloads) = (&core.model, &core.model.workloads);
        self.within = narrower.and_then(|(hierarchy, id)| workloads.watched_path(hierarchy, id));
        let has_a_workload =
            |path: &String| workloads.iter().any(|workload| is_within(&workload.cgroup, path));
        Ok(Welcome {
            version: env!("CARGO_PKG_VERSION").into(),
            covers_cgroup: narrower.is_none() || self.within.as_ref().is_some_and(has_a_workload),
            zombie_grace: model.config.observe.zombie_grace,
            orphan_grace: model.config.observe.orphan_grace,
            audit_log: reaper_core::text::shown_path(&model.config.enforce.audit_log),
            ignores: model.config.ignore.fingerprints(),
            daemon: views::daemon(&core),
            state_dir: Some(reaper_core::text::shown_path(&self.engine.state_dir)),
            kernel: Some(reaper_core::text::printable(
                rustix::system::uname().release().to_bytes(),
            )),
            listen: self.engine.listens_at.get(),
            state_trouble: core.state_trouble().map(Into::into),
        })
    }

    async fn stream_events(&mut self, subscriber: &Subscriber) -> Result<()> {
        self.reply(Ok(())).await?;
        loop {
            tokio::select! {
                lines = subscriber.next() => self.stream.write_all(&lines).await?,
                _ = self.stream.read_u8() => return Ok(()),
            }
        }
    }

    async fn reply(&mut self, answer: Result<impl Serialize>) -> Result<()> {
        let line = line_of(answer)?;
        self.outbox.write(&mut self.stream, &line, false).await
    }

    async fn reply_from(
        &mut self,
        reviewed: Result<()>,
        has_turn: bool,
        build: impl Fn(&Core) -> Result<Vec<u8>>,
    ) -> Result<()> {
        if reviewed.is_err() {
            return self.reply(reviewed).await;
        }
        let build = || build(&self.engine.core());
        self.outbox.send(&mut self.stream, has_turn, build).await
    }
}

fn line_of(answer: Result<impl Serialize>) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&answer.map_err(|error| format!("{error:#}")))?;
    line.push(b'\n');
    Ok(line)
}

fn is_long(action: &Action) -> bool {
    action.plan.size() + action.plan.spared.len() + action.freed.len() > SHORT_ACTION_PROCESSES
}
