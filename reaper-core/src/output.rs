//! Everything that the core can ask for, apart from the events of
//! [`Core::poll_event`](crate::Core::poll_event).

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::diagnose::{ChannelScan, Channels, Watchlist};
pub use crate::enforce::terminate::Signal;
use crate::history::Entry;
use crate::ids::{Identity, Key, WorkloadId};
use crate::input::{Asker, Ticket};
use crate::lineage::Unnamed;
use crate::report::Action;
use crate::workload::limits::PidsCgroup;

/// Each says which [`Input`](crate::Input) answers it.
pub enum Output {
    // These never block. The host answers them before it polls again.
    /// `DrainBegan`, the ring's records, `DrainEnded`.
    Drain,
    /// The records of every watched process, then `SnapshotEnded`.
    Snapshot,
    /// `Limits`
    ReadLimits(Vec<PidsCgroup>),
    /// Open a pidfd for each of these PIDs, and close all earlier ones. No answer.
    OpenProcesses(Vec<(Key, u32)>),
    /// Through the pidfd of that process. `Signalled`.
    Signal(Key, Signal),
    /// `Exited`
    CheckExits(Vec<(Key, u32)>),

    // These can block. The host answers each exactly once, in any order, with a failure if need be.
    /// `Names`
    ReadNames(Asker, Vec<Unnamed>),
    /// `ContainerNames`
    LookUpContainers(BTreeSet<String>),
    /// With the result of the scan before. `Scanned`.
    Scan(Box<ChannelScan>, Arc<Channels>),
    /// Whether each of these services has `KillMode=process`. `Units`.
    ReadUnits(Vec<(WorkloadId, Unit)>),
    /// The names of the host's users. `Users`.
    ReadUsers,
    /// `Memory`
    MeasureMemory(Vec<(Option<WorkloadId>, Key, u32)>),
    /// reaper, this process unless it is 0, and the ancestors of both. `OwnPids`.
    ListOwnPids {
        caller: u32,
    },
    /// `AdopterChecked`
    CheckAdopter(Identity),
    /// `Audited`, once the record is on disk.
    Audit(Box<Action>),
    /// `Collected`
    Collect {
        adopter: Identity,
        zombies: Vec<Identity>,
    },
    /// Write [`Core::checkpoint`](crate::Core::checkpoint). `CheckpointSaved`.
    SaveCheckpoint,

    // These need no answer.
    /// From now on, of exactly these. With none, no hook stays attached.
    CountTraffic(Arc<Watchlist>),
    /// End a `Collect` that is under way, as soon as that is safe.
    StopCollecting,
    AppendToHistory(Box<Entry>),
    /// The first review is over.
    Started(Result<(), String>),
    Reviewed(Ticket, Result<(), String>),
    Cleaned(Ticket, Result<Box<Action>, String>),
}

pub struct Unit {
    pub name: String,
    /// The user whose own service manager runs it.
    pub uid: Option<u32>,
    /// Its cgroup is where systemd puts units, so it must have had a file.
    pub is_in_a_slice: bool,
}
