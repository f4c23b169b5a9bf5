//! Turns the process table and the facts around it into findings. It does no I/O and reads no
//! clock. Each kind of finding has its own file.

mod abandoned;
mod advice;
mod census;
mod channel_scan;
mod channels;
mod finding;
mod forecast;
mod helpers;
mod holders;
mod leaks;
mod multiplying;
mod origins;
mod output_held;
mod pressure;
mod stuck_exit;
mod tracker;
mod trees;
mod unreaped;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use census::{Census, Tally};
pub use channel_scan::ChannelScan;
pub use channels::Channels;
pub use finding::{Finding, evidence_of_adoption};
pub use origins::origin_of;
pub use pressure::Pressure;
use rustc_hash::FxHashMap;
pub use tracker::Tracker;
pub use trees::{OrphanTree, orphaned_at};

use crate::clock::Moment;
use crate::config::{Ignores, Observe};
use crate::lineage::{Key, Process, Table, WorkloadId};
use crate::workload::{Workload, Workloads};

/// What probes have found out about orphans.
#[derive(Default)]
pub struct Facts {
    pub channels: Arc<Channels>,
    /// Why the latest scan of descriptors failed. `channels` is then from an earlier one.
    pub scan_failure: Option<String>,
    /// Where a process did not let its command line be read in time.
    pub stuck: BTreeSet<WorkloadId>,
    /// PSS in bytes; `None` if it could not be read.
    pub memory: FxHashMap<Key, Option<u64>>,
}

impl Facts {
    /// Older facts keep a finding open, but nothing is signalled on their word.
    pub fn has_current_channels(&self, workload: WorkloadId) -> bool {
        self.scan_failure.is_none() && !self.channels.cut.contains(&workload)
    }

    /// `None` if none of them could be measured.
    pub fn memory_of(&self, processes: impl Iterator<Item = Key>) -> Option<u64> {
        processes.filter_map(|key| *self.memory.get(&key)?).reduce(|sum, size| sum + size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// A daemon, which has seen things happen.
    History,
    /// One command's look, through eBPF.
    FirstLook,
    /// One command's look, through `/proc`.
    Unprivileged,
}

/// All that a diagnosis rests on.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub table: &'a Table,
    pub workloads: &'a Workloads,
    pub census: &'a Census,
    pub facts: &'a Facts,
    pub observe: Observe,
    pub ignores: &'a Ignores,
    pub sight: Sight,
    /// When the latest snapshot began.
    pub looked_at: Moment,
    pub now: Moment,
}

impl Scene<'_> {
    /// A process's own cgroups, if an ignore entry could select by them. `None` if unknown.
    pub fn cgroups_to_ignore_by(&self, process: &Process) -> Option<Vec<String>> {
        match self.ignores.select_by_cgroup() {
            true => self.workloads.paths_of(process.cgroups),
            false => Some(Vec::new()),
        }
    }
}

/// One workload within a scene.
#[derive(Clone, Copy)]
struct Case<'a> {
    scene: &'a Scene<'a>,
    workload: &'a Workload,
    tally: &'a Tally,
}

impl<'a> Case<'a> {
    fn processes<'k>(&self, keys: &'k [Key]) -> impl Iterator<Item = &'a Process> + use<'a, 'k> {
        let table = self.scene.table;
        keys.iter().filter_map(|&key| table.get(key))
    }
}

/// Every finding that holds now.
pub fn diagnose(scene: &Scene<'_>, pressure: &mut Pressure) -> Vec<Finding> {
    let (mut findings, mut strays) = (Vec::new(), FxHashMap::default());
    for workload in scene.workloads.iter() {
        let Some(tally) = scene.census.of(workload.id) else { continue };
        let case = Case { scene, workload, tally };
        let (old, young) = trees::by_grace(case);
        let held = output_held::find(case, &old);
        let mut own = unreaped::find(case, &held);
        own.extend(stuck_exit::find(case).into_iter().chain(held));
        let (abandoned, others) = abandoned::find(case, old);
        let (multiplying, ownerless) = multiplying::find(case, others);
        own.extend(abandoned.into_iter().chain(multiplying));
        let piled = leaks::assign_young(case, &mut own, &ownerless, &young);
        strays.extend((!piled.counted.is_empty()).then_some((workload.id, piled)));
        findings.extend(own);
    }
    pressure.find(scene, &mut findings, &strays);
    findings
}
