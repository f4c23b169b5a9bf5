//! The process table: who forked, adopted and reaped whom. It does no I/O and reads no clock.
//!
//! Linux has no reparent event. A parent's exit only marks its children as unsettled. The event
//! is made when a later record or snapshot shows a child under another parent.

mod adoption;
#[cfg(test)]
mod audit;
mod follow;
mod process;
mod quota;
mod records;
mod snapshot;
mod table;

use std::num::NonZeroU64;

pub use adoption::{AdopterClass, Adoption, Cause, Reparent};
pub use process::{Ending, Parentage, Process, Who};
pub use reaper_common::record::Key;
pub use snapshot::Snapshot;
pub use table::{Table, Unnamed};

use crate::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Container,
    /// A systemd service.
    Service,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub workload: WorkloadId,
    pub kind: WorkloadKind,
    /// Stands for the outermost container, whose owner is free to make any cgroup below it.
    pub container: Option<NonZeroU64>,
}

pub enum Event<'a> {
    Fork,
    /// With the start of the command line.
    Exec(&'a [u8]),
    Exit,
    Reparent(Reparent<'a>),
    Reap,
}

/// What the table asks of, and tells to, the rest of the program.
pub trait Surroundings {
    fn place(&mut self, cgroups: [u64; 2]) -> Option<Place>;
    fn notify(&mut self, table: &Table, process: &Process, at: Moment, event: Event<'_>);
}
