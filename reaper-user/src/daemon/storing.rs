//! Hands checkpoints and history to the state folder, one write at a time and off the main thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use reaper_core::history::Entry;
use reaper_core::{Core, Input, Restored};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::worker::Lane;
use super::{Engine, Reply, as_text};
use crate::host::clock::cpu_time;
use crate::store::{self, Folder};

/// A folder that hangs must not keep the daemon from starting.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const EXPIRE_EVERY: Duration = Duration::from_secs(3600);
/// Of history that waits for a slow or full disk. Past it, entries are dropped with a warning.
const MAX_WAITING_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Store(Rc<Waiting>);

#[derive(Default)]
struct Waiting {
    history: RefCell<Vec<u8>>,
    /// With the CPU that making it took.
    checkpoint: RefCell<Option<(Vec<u8>, Duration)>>,
    when_written: RefCell<Option<Reply<()>>>,
    has_work: Notify,
    is_failing: Cell<bool>,
}

/// Gives the core what the last daemon left. `None` if the folder cannot be used.
pub async fn begin(engine: &Rc<Engine>, scope: Option<(usize, u64)>) -> Option<Store> {
    let path = engine.state_dir.clone();
    let open = move || -> Result<_> {
        let (site, folder) = (store::site(scope)?, Folder::lock(&path)?);
        Ok((site, folder.read_checkpoint(), folder))
    };
    let opened = engine.control.run(Lane::StateWrite, OPEN_TIMEOUT, open).await;
    match as_text(opened.context("the state folder does not respond").flatten()) {
        Ok((site, restored, folder)) => {
            engine.core.borrow_mut().restore(site, restored);
            let store = Store::default();
            spawn_local(store.clone().keep_writing(engine.clone(), Arc::new(folder)));
            Some(store)
        }
        Err(why) => {
            engine.core.borrow_mut().restore(<_>::default(), Restored::NoFolder(why));
            None
        }
    }
}

impl Store {
    pub fn append(&self, entry: &Entry) {
        let mut history = self.0.history.borrow_mut();
        if history.len() >= MAX_WAITING_BYTES {
            return self.warn_once("the state folder is too slow");
        }
        entry.append_to(&mut history);
        self.0.has_work.notify_one();
    }

    pub fn save(&self, core: &Core, when_written: Option<Reply<()>>) {
        let before = cpu_time();
        self.0.checkpoint.replace(core.checkpoint().map(|file| (file, cpu_time() - before)));
        if when_written.is_some() {
            self.0.when_written.replace(when_written);
        }
        self.0.has_work.notify_one();
    }

    async fn keep_writing(self, engine: Rc<Engine>, folder: Arc<Folder>) {
        loop {
            let Waiting { history, checkpoint, when_written, has_work, .. } = &*self.0;
            let (lines, checkpoint, reply) =
                (history.take(), checkpoint.take(), when_written.take());
            self.write_history(&engine, folder.clone(), lines).await;
            if let Some((file, cost)) = checkpoint {
                let (folder, bytes) = (folder.clone(), file.len());
                let outcome = as_text(write(&engine, move || folder.write_checkpoint(&file)).await);
                engine.send(Input::CheckpointSaved { outcome, bytes, cost });
            }
            if let Some(reply) = reply {
                // After the loop has taken in that outcome, and logged a failure.
                let _ = reply.send(as_text(engine.drain().await));
            }
            let _ = timeout(EXPIRE_EVERY, has_work.notified()).await;
        }
    }

    /// With no lines, this only drops what is too old.
    async fn write_history(&self, engine: &Engine, folder: Arc<Folder>, lines: Vec<u8>) {
        let (retention, lines) = (engine.core().model.config.history, Arc::new(lines));
        let shared = lines.clone();
        match as_text(write(engine, move || folder.append_to_history(&shared, retention)).await) {
            Err(error) => {
                // They are tried again with the next write. A reader takes a repeated line once.
                self.0.history.borrow_mut().splice(..0, lines.iter().copied());
                self.warn_once(&error);
            }
            Ok(()) if !lines.is_empty() => self.0.is_failing.set(false),
            Ok(()) => {}
        }
    }

    fn warn_once(&self, why: &str) {
        if !self.0.is_failing.replace(true) {
            log::warn!("the history cannot be written now, and some of it may be lost: {why}");
        }
    }
}

async fn write(engine: &Engine, job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let written = engine.control.run(Lane::StateWrite, WRITE_TIMEOUT, job).await;
    written.context("the state folder does not respond")?
}
