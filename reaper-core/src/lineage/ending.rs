//! How a process ended.

use std::sync::Arc;

use crate::ids::{Key, ProcessRef};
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

#[derive(Debug)]
pub struct Signalled {
    pub number: u32,
    pub at: Moment,
    /// `None` for the kernel.
    pub sender: Option<(Key, ProcessRef)>,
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

    pub fn sender(&self) -> Option<&ProcessRef> {
        self.signalled.as_ref()?.sender.as_ref().map(|(_, sender)| sender)
    }
}
