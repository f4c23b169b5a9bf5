//! Hosts the core on one thread. `main_loop` gives it each input and carries out each output.
//!
//! Only that loop changes the core. The servers read it, and send the loop their requests.
//! Whatever can block runs on a [`Pool`], so nothing stalls the drain.

mod event_log;
mod feed;
mod jobs;
mod main_loop;
mod past;
mod reload;
mod storing;
mod waking;
mod worker;

use std::cell::{Cell, Ref, RefCell};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use feed::Feed;
pub use feed::{Interest, Subscriber};
use main_loop::MainLoop;
use reaper_core::config::Config;
use reaper_core::input::Order;
use reaper_core::protocol::MAX_PODS;
use reaper_core::report::{Action, AnsweredBy};
use reaper_core::workload::Pod;
use reaper_core::{Core, Input, Setup};
use reload::Reloads;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;
use worker::Pool;

use crate::host::clock;
use crate::host::config_file::ConfigFile;
use crate::host::kernel::{EventSource, Pass};

/// For an action under way to write its last record, and then for the last checkpoint.
const ACTION_TIMEOUT_AT_EXIT: Duration = Duration::from_secs(10);
const STORE_TIMEOUT_AT_EXIT: Duration = Duration::from_secs(5);

/// A running core. A command that finds no daemon has one of its own.
pub struct Engine {
    core: RefCell<Core>,
    feed: RefCell<Feed>,
    inbox: mpsc::UnboundedSender<Message>,
    reloads: Reloads,
    pub state_dir: PathBuf,
    /// Where its metrics are served.
    pub listens_at: Cell<Option<SocketAddr>>,
    /// For what a workload can block.
    readers: Pool,
    /// For reaper's own files, and the helper of `collect`.
    control: Pool,
}

pub struct Launch {
    pub source: EventSource,
    pub setup: Setup,
    pub config_file: ConfigFile,
    pub state_dir: PathBuf,
    /// A signal handler sets it, so that no signal of an action overtakes a reload.
    pub reload_request: Arc<AtomicBool>,
}

type Reply<T> = oneshot::Sender<Result<T, String>>;

enum Message {
    Input(Input),
    Drain(Reply<()>),
    Review(Reply<()>),
    Descriptors(Reply<Pass>),
    Clean(Order, Reply<Box<Action>>),
    Reloaded(Result<Box<Config>, String>, Reply<()>),
    /// Answered once no action is under way.
    Stop(Reply<()>),
    /// Answered once a checkpoint, and all before it, is on disk.
    Save(Reply<()>),
}

impl Engine {
    /// Returns after the first review, and keeps observing on the current `LocalSet`.
    pub async fn start(launch: Launch) -> Result<Rc<Self>> {
        let Launch { source, setup, config_file, state_dir, reload_request } = launch;
        let (is_daemon, scope) = (setup.role == AnsweredBy::Daemon, setup.viewpoint.scope);
        let (inbox, messages) = mpsc::unbounded_channel();
        let engine = Rc::new(Self {
            listens_at: Cell::default(),
            core: RefCell::new(Core::new(setup, clock::read_all())),
            feed: RefCell::new(Feed::new(is_daemon)),
            inbox,
            reloads: Reloads::new(config_file, reload_request),
            state_dir,
            readers: Pool::start("reader", 3, 64)?,
            control: Pool::start("control", 2, 8)?,
        });
        let store = if is_daemon { storing::begin(&engine, scope).await } else { None };
        let (reply, started) = oneshot::channel();
        spawn_local(MainLoop::new(engine.clone(), source, store, reply)?.run(messages));
        started.await?.map_err(|error| anyhow!(error))?;
        crate::allocator::give_back();
        Ok(engine)
    }

    /// Never keep this across an `await`.
    pub fn core(&self) -> Ref<'_, Core> {
        self.core.borrow()
    }

    pub fn subscribe(&self, interest: Interest) -> Result<Rc<Subscriber>> {
        self.feed.borrow_mut().subscribe(interest)
    }

    /// Waits until the events so far have been applied.
    pub async fn drain(&self) -> Result<()> {
        self.ask(Message::Drain).await
    }

    /// Waits for a review that begins after this call.
    pub async fn review(&self) -> Result<()> {
        self.ask(Message::Review).await
    }

    pub async fn clean(&self, order: Order) -> Result<Box<Action>> {
        self.ask(|reply| Message::Clean(order, reply)).await
    }

    pub fn take_pods(&self, pods: Vec<Pod>) -> Result<()> {
        ensure!(pods.len() <= MAX_PODS, "a node has at most {MAX_PODS} pods, not {}", pods.len());
        self.send(Input::Pods(pods));
        Ok(())
    }

    /// Lets an action that is under way write its last record, and writes the last checkpoint.
    pub async fn finish(&self) {
        let _ = timeout(ACTION_TIMEOUT_AT_EXIT, self.ask(Message::Stop)).await;
        if timeout(STORE_TIMEOUT_AT_EXIT, self.ask(Message::Save)).await.is_err() {
            log::warn!("the state folder does not respond, so the last checkpoint may be missing");
        }
    }

    fn send(&self, input: Input) {
        // The loop ends only with the process.
        let _ = self.inbox.send(Message::Input(input));
    }

    async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(message(reply));
        answer.await.context("the daemon is stopping")?.map_err(|error| anyhow!(error))
    }
}

/// An error, as the core takes it.
fn as_text<T>(outcome: Result<T>) -> Result<T, String> {
    outcome.map_err(|error| format!("{error:#}"))
}
