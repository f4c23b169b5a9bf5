//! How a process ended.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::{Process, Sender, Signalled};
use crate::time::Moment;

#[derive(Clone, Debug)]
pub struct Ending {
    pub at: Moment,
    /// As `wait` reports it.
    pub status: Option<u32>,
    pub oom: bool,
    /// It went with its PID namespace.
    pub teardown: bool,
    /// The signal that killed it, or that asked it to end shortly before.
    pub signalled: Option<Arc<Signalled>>,
    /// Otherwise `at` is only when it was found dead.
    pub witnessed: bool,
}

impl Ending {
    pub fn fatal_signal(&self) -> Option<u32> {
        self.status.map(|status| status & 0x7f).filter(|&signal| signal != 0)
    }

    pub fn exit_code(&self) -> Option<u32> {
        self.status.filter(|status| status & 0x7f == 0).map(|status| status >> 8 & 0xff)
    }

    /// The fatal signal, or else one that asked it to end.
    pub fn signal(&self) -> Option<u32> {
        self.fatal_signal().or(self.signalled.as_ref().map(|signalled| signalled.number))
    }

    /// Who called kill. The task that happened to need memory did not, nor did an exiting parent.
    pub fn killer(&self) -> Option<&Sender> {
        self.signalled.as_ref().filter(|_| !self.oom)?.caller()
    }

    pub fn is_failure(&self) -> bool {
        self.status.is_some_and(|status| status != 0)
    }
}

impl Process {
    pub fn exiting_since(&self) -> Option<Moment> {
        self.exiting_since.map(|since| Moment(since.get()))
    }

    /// The earliest time holds.
    pub(super) fn note_exiting(&mut self, at: Moment) {
        let at = NonZeroU64::new(at.0).unwrap_or(NonZeroU64::MIN);
        self.exiting_since = Some(self.exiting_since.map_or(at, |since| since.min(at)));
    }
}
