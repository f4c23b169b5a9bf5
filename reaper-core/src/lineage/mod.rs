//! The process table: who forked, adopted and reaped whom.
//!
//! Linux has no reparent event. A parent's exit only marks its children's adoptions as pending.
//! The event is made when a later record or snapshot shows a child under another parent.

mod adoption;
#[cfg(test)]
mod audit;
mod children;
mod descent;
mod ending;
mod ends;
mod follow;
mod naming;
mod process;
mod quota;
mod records;
mod retention;
mod seen;
mod shared_names;
mod signals;
mod snapshot;
mod spare;
mod stored;
mod table;
mod watch;

pub use adoption::{AdopterClass, Adoption, Cause, Reparent};
pub use ending::Ending;
pub use ends::{Ends, StoredEnds};
pub use naming::Unnamed;
pub use process::{Marks, Parentage, Process};
pub use signals::{Calling, Ended, Received, Reception, Sender, Signalled};
pub use snapshot::Snapshot;
pub use stored::StoredProcess;
pub use table::Table;
pub use watch::{KeptWatch, Look, StandingUse, Watch, Work};

pub use crate::ids::{Key, Place, WorkloadId, WorkloadKind};
use crate::time::Moment;

/// What has happened to one process.
pub enum Transition<'a> {
    /// The table may not have the process yet.
    Fork,
    /// With the start of the command line.
    Exec(&'a [u8]),
    /// `pending` has the signals that it has yet to take, with signal 1 as the lowest bit.
    Signal {
        sent: &'a Signalled,
        pending: u64,
    },
    Exit,
    Reparent(Reparent<'a>),
    Reap,
}

/// What the table asks of, and tells to, the rest of the program.
pub trait Listener {
    fn place(&mut self, cgroups: [u64; 2]) -> Option<Place>;
    /// As of the latest review.
    fn oldest_process(&self, workload: WorkloadId) -> Option<Key>;
    fn notify(&mut self, table: &Table, process: &Process, at: Moment, transition: Transition<'_>);
}
