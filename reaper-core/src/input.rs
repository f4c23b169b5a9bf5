//! Everything that the core can be told, apart from the kernel's records, which
//! [`Core::handle_record`](crate::Core::handle_record) takes.

use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::config::Config;
use crate::diagnose::Scanned;
use crate::ids::{Identity, Key, WorkloadId};
use crate::lineage::Unnamed;
use crate::program::Program;
use crate::time::Moment;
use crate::workload::Pod;
use crate::workload::limits::LimitReadings;
use crate::workload::names::Names;

/// A failure is the text that a person will read.
pub enum Input {
    /// [`Core::next_deadline`](crate::Core::next_deadline) has come.
    Timeout,
    /// The ring has a record while the core [awaits one](crate::Core::awaits_ring), or is filling up.
    RingWoke,

    /// Before the records of a drain: how many the kernel has lost so far.
    DrainBegan {
        lost: u64,
    },
    /// After them. Every event from before `complete_until` has been given, or counted as lost.
    DrainEnded {
        lost: u64,
        complete_until: Option<Moment>,
    },
    /// After the records of a snapshot.
    SnapshotEnded(Result<(), String>),
    Limits(LimitReadings),

    Names(Asker, Readings<Unnamed, Program>),
    /// By container id.
    ContainerNames(Vec<(String, Names)>),
    Scanned {
        scanned: Result<Box<Scanned>, String>,
        cost: Duration,
    },
    /// Without those that did not answer in time.
    Units(Vec<(WorkloadId, Answer)>),
    /// All those of this node. Unasked, from the sidecar.
    Pods(Vec<Pod>),
    /// By uid. `None` if they could not be read.
    Users(Option<Vec<(u32, String)>>),
    /// PSS, in bytes.
    Memory(Readings<Key, u64>),

    /// Bring the findings up to date, ahead of the schedule.
    Review(Ticket),
    Clean(Ticket, Order),
    Audience(Audience),

    /// No signal is sent from now until [`Self::Reloaded`].
    ReloadBegan,
    Reloaded(Result<Box<Config>, String>),
    /// The daemon is about to end, and has drained the ring. No further action begins.
    Stop,

    OwnPids(Result<FxHashSet<u32>, String>),
    AdopterChecked(Result<(), String>),
    Audited(Result<(), String>),
    /// It also succeeds for a process that has gone.
    Signalled(Result<(), String>),
    /// Those of the processes asked about that have no running thread.
    Exited(Vec<Key>),
    /// An error means that nothing is known of the outcome.
    Collected(Result<Collection, String>),

    /// How large the checkpoint was, and the CPU that making it took.
    CheckpointSaved {
        outcome: Result<(), String>,
        bytes: usize,
        cost: Duration,
    },
}

/// Who reads the events, so that none is made in vain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    /// It takes only a few reparents at a time.
    #[default]
    Log,
    Watcher,
    /// One who wants every fork, exec, exit and reap too.
    WatcherOfAll,
}

/// Ties an answer to the request that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// What came of reading a file of each of many processes.
pub struct Readings<Asked, Found> {
    /// Without those that could not be read.
    pub results: Vec<(Asked, Found)>,
    /// The workloads whose reads did not finish.
    pub stuck: Vec<WorkloadId>,
    pub cost: Duration,
}

pub struct Collection {
    /// The zombies that were not collected, by PID. One that had gone already has no reason.
    pub left: Vec<(u32, Option<String>)>,
    pub longest_pause: Option<Duration>,
    pub error: Option<String>,
}

/// What a person asked for.
pub struct Order {
    /// Its id, or the PID of an orphan.
    pub finding: String,
    pub force: bool,
    pub app_adopter: bool,
    /// `None` only asks for the plan.
    pub approved: Option<Approval>,
    /// Only a finding at or below this cgroup.
    pub within: Option<String>,
    pub caller_pid: u32,
    pub caller_uid: u32,
}

/// The plan that a person agreed to. It is made anew before it is carried out, within these bounds.
#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub roots: Vec<Identity>,
    pub spared: Vec<u32>,
}

/// Both can wait for names at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    Review,
    Action,
}
