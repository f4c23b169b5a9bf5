//! The deaths for the history. Repeats are counted, so that a storm takes a line now and then.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::bounds::{Bound, Overflows};
use crate::diagnose::Model;
use crate::ids::WorkloadId;
use crate::report::{DeathCause, KeptDeath};
use crate::time::Moment;

/// Of one workload, and of all. A workload can always have the last.
const MAX_GROUPS_OF_A_WORKLOAD: usize = 128;
const MAX_GROUPS: usize = 4096;
const RESERVED: usize = 4;
/// Past so many lineages, one sender's further victims are counted together.
const MAX_GROUPS_OF_A_SENDER: usize = 24;
const MAX_EARLIER_PIDS: usize = 100;
/// The pause between a group's lines doubles from the first to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A later repeat begins a new group.
const GROUP_ENDS_AFTER: Duration = Duration::from_secs(3600);

/// A line of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeathGroup {
    pub latest: KeptDeath,
    /// Stands for what its deaths have in common.
    pub likeness: u64,
    /// Of those since the group's last line: each one's PID, and its PID in its own namespace.
    pub earlier_pids: Vec<(u32, u32)>,
}

#[derive(Default)]
pub struct Kept {
    /// Each list has the group with the oldest latest death first.
    groups: FxHashMap<WorkloadId, Vec<Open>>,
    size: usize,
    /// By [`DeathCause`](crate::report::DeathCause).
    pub totals: [u64; DeathCause::ALL.len()],
}

struct Open {
    group: DeathGroup,
    sender: u64,
    at: Moment,
    is_written: bool,
    write_at: Moment,
    pause: Duration,
}

impl Kept {
    pub(super) fn add(
        &mut self,
        workload: WorkloadId,
        mut death: KeptDeath,
        at: Moment,
        overflows: &mut Overflows,
    ) {
        self.totals[death.cause as usize] += 1;
        let groups = self.groups.entry(workload).or_default();
        let sender = likeness_of_sender(&death);
        let mut likeness = FxBuildHasher.hash_one((sender, &death.lineage));
        let is_new = groups.iter().all(|open| open.group.likeness != likeness);
        let of_sender = || groups.iter().filter(|open| open.sender == sender).count();
        if is_new && of_sender() >= MAX_GROUPS_OF_A_SENDER {
            likeness = sender;
            death.is_mixed = true;
        }
        if let Some(index) = groups.iter().position(|open| open.group.likeness == likeness) {
            let open = groups.remove(index).repeated(death, at);
            return groups.push(open);
        }
        let has_room = groups.len() < RESERVED
            || (groups.len() < MAX_GROUPS_OF_A_WORKLOAD && self.size < MAX_GROUPS);
        match groups.iter().position(|open| open.is_written) {
            _ if has_room => self.size += 1,
            Some(oldest) => drop(groups.remove(oldest)),
            None => return overflows.count(Some(workload), Bound::Deaths),
        }
        let group = DeathGroup { latest: death, likeness, earlier_pids: Vec::new() };
        groups.push(Open {
            group,
            sender,
            at,
            is_written: false,
            write_at: at,
            pause: FIRST_PAUSE,
        });
    }

    pub fn groups(&self) -> impl Iterator<Item = (WorkloadId, &DeathGroup)> {
        self.groups.iter().flat_map(|(&id, groups)| groups.iter().map(move |one| (id, &one.group)))
    }

    /// The lines that are due. With `is_last`, all that the history lacks.
    pub fn take_lines(&mut self, model: &Model, is_last: bool) -> Vec<(WorkloadId, DeathGroup)> {
        let (now, mut lines) = (model.now, Vec::new());
        self.groups.retain(|&id, groups| {
            let Some(workload) = model.workloads.get(id) else { return false };
            let is_due = |open: &Open| is_last || workload.ended.is_some() || open.write_at <= now;
            for open in groups.iter_mut().filter(|open| !open.is_written && is_due(open)) {
                // A new container gets its name a moment after it starts.
                open.group.latest.workload = workload.label();
                lines.push((id, open.group.clone()));
                open.group.earlier_pids = Vec::new();
                open.is_written = true;
                open.write_at = now + open.pause;
                open.pause = (open.pause * 2).min(LONGEST_PAUSE);
            }
            groups.retain(|open| !open.is_written || now - open.at < GROUP_ENDS_AFTER);
            !groups.is_empty()
        });
        self.size = self.groups.values().map(Vec::len).sum();
        lines
    }
}

impl Open {
    fn repeated(mut self, death: KeptDeath, at: Moment) -> Self {
        let earlier = std::mem::replace(&mut self.group.latest, death);
        self.group.latest.count = earlier.count.saturating_add(1);
        self.group.latest.first_time = earlier.first_time;
        if !self.is_written && self.group.earlier_pids.len() < MAX_EARLIER_PIDS {
            self.group.earlier_pids.push((earlier.process.pid, earlier.process.ns_pid));
        }
        Self { at, is_written: false, ..self }
    }
}

/// Of the last signal.
fn likeness_of_sender(death: &KeptDeath) -> u64 {
    let last = death.signals.iter().rfind(|one| Some(&one.signal) == death.death.signal.as_ref());
    let sender = last.and_then(|signal| signal.sender.as_ref());
    let sender = sender.map(|one| (&one.lineage, one.uid, &one.cgroup, one.entered));
    let only_thread = death.death.parent_death.as_ref().map(|one| one.only_thread);
    FxBuildHasher.hash_one((death.cause, &death.death.signal, sender, only_thread))
}
