//! Reads the configuration again: on request, or when its file changes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use reaper_core::config::{Config, Mode};
use reaper_core::duration::brief;

use super::jobs::FILE_TIMEOUT;
use super::worker::Lane;
use super::{Engine, Message, as_text};
use crate::host::audit;
use crate::host::config_file::{ConfigFile, Version};

const WATCH_PERIOD: Duration = Duration::from_secs(1);

pub struct Reloads {
    file: ConfigFile,
    is_requested: Arc<AtomicBool>,
    is_reading: Cell<bool>,
    turn: tokio::sync::Mutex<()>,
}

impl Reloads {
    pub fn new(file: ConfigFile, is_requested: Arc<AtomicBool>) -> Self {
        Self { file, is_requested, is_reading: Cell::new(false), turn: <_>::default() }
    }

    /// Whether the configuration may be about to change.
    pub fn is_pending(&self) -> bool {
        self.is_reading.get() || self.is_requested.load(Ordering::SeqCst)
    }

    pub fn note_applied(&self) {
        self.is_reading.set(false);
    }
}

impl Engine {
    /// Logs how it went. Whoever sets the reload request must call this next.
    pub async fn reload(&self) -> Result<()> {
        let _turn = self.reloads.turn.lock().await;
        self.reloads.is_reading.set(true);
        self.reloads.is_requested.store(false, Ordering::SeqCst);
        let file = self.reloads.file.clone();
        let loaded =
            self.control.run(Lane::Configuration, FILE_TIMEOUT, move || file.load_again()).await;
        let config = loaded.context("the file does not respond").flatten().map(Box::new);
        let applied = self.ask(|reply| Message::Reloaded(as_text(config), reply)).await;
        applied.inspect_err(|error| log::error!("keeping the old configuration: {error:#}"))?;
        log::info!("reloaded the configuration: {}", self.settings());
        self.log_config_warnings().await;
        Ok(())
    }

    /// `loaded` is the file's version from before it was first read.
    pub async fn watch_config(self: Rc<Self>, mut loaded: Version) {
        let mut latest = loaded;
        loop {
            tokio::time::sleep(WATCH_PERIOD).await;
            let file = self.reloads.file.clone();
            let read = self.control.run(Lane::Configuration, FILE_TIMEOUT, move || file.version());
            let Some(version) = read.await else { continue };
            // A file that is half written can be sound, and lack its ignore entries.
            let has_settled = std::mem::replace(&mut latest, version) == version;
            if has_settled && version != loaded {
                loaded = version;
                let _ = self.reload().await;
            }
        }
    }

    pub fn settings(&self) -> String {
        let Config { observe, enforce, .. } = &self.core().model.config;
        let (zombies, orphans) = (brief(observe.zombie_grace), brief(observe.orphan_grace));
        format!("zombies count after {zombies} and orphans after {orphans}; {enforce}")
    }

    /// Of whatever would keep the rules from acting.
    pub async fn log_config_warnings(&self) {
        let path = {
            let enforce = &self.core().model.config.enforce;
            enforce.warnings().iter().for_each(|warning| log::warn!("{warning}"));
            if enforce.mode == Mode::Off {
                return;
            }
            enforce.audit_log.clone()
        };
        let checked =
            self.control.run(Lane::AuditRead, FILE_TIMEOUT, move || audit::check(&path)).await;
        if let Err(error) = checked.context("the audit log does not respond").flatten() {
            log::warn!("{error:#}");
        }
    }
}
