//! Takes in a new configuration, and stops an action that it no longer allows.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};

use super::Engine;
use super::worker::Lane;
use crate::config::{Config, Rule};

const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Why an action must stop, once it must.
pub type Stop = Arc<OnceLock<&'static str>>;

#[derive(Default)]
pub struct Reloads {
    /// A signal handler sets it, so that no signal of an action overtakes the request.
    is_requested: Arc<AtomicBool>,
    is_reading: Cell<bool>,
    /// The latest action, with the rule that started it.
    action: RefCell<Option<(Stop, Option<Rule>)>>,
}

impl Reloads {
    /// Call as the plan is made.
    pub fn watch_action(&self, rule: Option<&Rule>) -> Stop {
        let stop = Stop::default();
        self.action.replace(Some((stop.clone(), rule.cloned())));
        stop
    }

    /// Whether the configuration may be about to change.
    pub fn is_pending(&self) -> bool {
        self.is_reading.get() || self.is_requested.load(Ordering::SeqCst)
    }
}

impl Engine {
    /// Whoever sets this must call [`Self::reload`] next. Until then no signal is sent.
    pub fn reload_request(&self) -> Arc<AtomicBool> {
        self.reloads.is_requested.clone()
    }

    /// One at a time. `load` may block.
    pub async fn reload(
        &self,
        load: impl FnOnce() -> Result<Config> + Send + 'static,
    ) -> Result<()> {
        self.reloads.is_reading.set(true);
        self.reloads.is_requested.store(false, Ordering::SeqCst);
        let loaded = self.control.run(Lane::Configuration, READ_TIMEOUT, load).await;
        self.reloads.is_reading.set(false);
        let config = loaded.context("the file does not respond")??;
        let current = &mut self.state.borrow_mut().model.config;
        if let Some((stop, rule)) = &*self.reloads.action.borrow()
            && let Some(reason) = current.why_stop_for(&config, rule.as_ref())
        {
            let _ = stop.set(reason);
        }
        *current = config;
        Ok(())
    }

    /// Says what keeps the audit log from being written, if anything does.
    pub async fn check_audit_log(&self) -> Result<()> {
        let path = self.state.borrow().model.config.enforce.audit_log.clone();
        let check = move || crate::enforce::audit::check(&path);
        let checked = self.control.run(Lane::AuditRead, READ_TIMEOUT, check).await;
        checked.context("the audit log does not respond")?
    }
}
