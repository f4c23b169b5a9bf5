//! A warning that clients can bring about, and so must not be able to flood the log with.

use std::time::Duration;

use crate::host::clock;
use reaper_core::time::Moment;

const REPEAT_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Warning {
    given_at: Option<Moment>,
}

impl Warning {
    pub fn give(&mut self, message: std::fmt::Arguments<'_>) {
        if self.given_at.is_none_or(|at| clock::now() - at > REPEAT_AFTER) {
            log::warn!("{message}");
            self.given_at = Some(clock::now());
        }
    }
}
