//! All that is known of the machine.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Census, Channels};
use crate::answer::Answer;
use crate::config::Config;
use crate::ids::{Identity, Key, WorkloadId};
use crate::lineage::{Ends, Process, Table};
use crate::time::{Calendar, Moment};
use crate::workload::{User, Workloads};

/// What every diagnosis, plan and answer rests on.
pub struct Model {
    pub table: Table,
    pub ends: Ends,
    pub workloads: Workloads,
    pub census: Census,
    pub probed: Probed,
    pub config: Config,
    pub coverage: Coverage,
    /// When the core was made.
    pub started: Moment,
    /// When the latest snapshot began.
    pub snapshot_at: Moment,
    pub now: Moment,
    pub calendar: Calendar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Events and snapshots, as a daemon has them.
    Continuous,
    /// One command's two snapshots, through eBPF.
    FirstLook,
    /// The same through `/proc`, which has no events.
    Unprivileged,
}

/// What probes have found out.
#[derive(Default)]
pub struct Probed {
    pub channels: Arc<Channels>,
    /// Why the latest scan of descriptors failed. `channels` is then from an earlier one.
    pub scan_failure: Option<String>,
    /// Where a process did not let its command line be read in time.
    pub stuck: BTreeSet<WorkloadId>,
    /// Whether a service has `KillMode=process`, and when that was read.
    pub units: FxHashMap<WorkloadId, (Answer, Moment)>,
    /// PSS in bytes; `None` if it could not be read.
    pub memory: FxHashMap<Key, Option<NonZeroU64>>,
}

impl Probed {
    /// An older scan keeps a finding open, but nothing is signalled on its word.
    pub fn has_current_channels(&self, workload: WorkloadId) -> bool {
        self.scan_failure.is_none() && !self.channels.cut.contains(&workload)
    }

    /// `None` if none of them could be measured.
    pub fn memory_of(&self, processes: impl Iterator<Item = Key>) -> Option<u64> {
        processes
            .filter_map(|key| Some((*self.memory.get(&key)?)?.get()))
            .reduce(|sum, size| sum + size)
    }
}

impl Model {
    /// `None` in a container or a guest, and until a snapshot has shown it.
    pub fn user_of(&self, process: &Process) -> Option<User> {
        let workload = self.workloads.get(process.workload()?)?;
        let uid = process.uid().filter(|_| workload.has_the_hosts_users())?;
        Some(self.workloads.user(uid))
    }

    pub fn identity_of(&self, process: &Process) -> Identity {
        Identity { pid: process.pid, start_ticks: self.calendar.ticks(process.started()) }
    }
}
