//! Turns the process table and what probes have read into findings. Each kind has its own file.

mod abandoned;
mod blame;
mod census;
mod channel_scan;
mod channels;
mod deaths;
mod finding;
mod helpers;
mod leaks;
mod left_behind;
mod lock_held;
mod model;
mod multiplying;
mod origins;
mod output_held;
mod picked;
mod piling_up;
mod population;
mod pressure;
mod reparents;
mod selection;
mod signs;
mod stuck_exit;
mod tracked;
mod tracker;
mod trees;
mod unreaped;
mod usage;
mod wanted;

pub use blame::Ancestry;
pub use census::{Census, Tally};
pub use channel_scan::{ChannelScan, Scanned};
pub use channels::{Channels, Skips};
pub use deaths::{DeathGroup, Deaths, Scene};
pub use finding::{Finding, evidence_of_adoption};
pub use model::{Coverage, Model, Probed};
pub use origins::origin_of;
pub use pressure::{Excuse, Gauge, Pressure, StoredPressure};
pub use reparents::{RECENT, Recent, Reparents};
pub use tracked::StoredFinding;
pub use tracker::{Change, Tracker};
pub use trees::{Caution, OrphanTree, grace_starts_at, orphaned_at};
pub use unreaped::{CollectObstacle, can_be_made_to_collect};
pub use usage::{SHORTEST_WATCH, Watchlist};

use std::collections::BTreeMap;

use abandoned::Sorted;
use rustc_hash::FxHashSet;

use crate::lineage::{Cause, Key, Process, WorkloadId};
use crate::workload::Workload;

/// One workload within the model.
#[derive(Clone, Copy)]
struct WorkloadView<'a> {
    model: &'a Model,
    workload: &'a Workload,
    tally: &'a Tally,
}

impl<'a> WorkloadView<'a> {
    fn processes<'k>(&self, keys: &'k [Key]) -> impl Iterator<Item = &'a Process> + use<'a, 'k> {
        let table = &self.model.table;
        keys.iter().filter_map(|&key| table.get(key))
    }

    fn tasks(&self, keys: &[Key]) -> u64 {
        self.processes(keys).map(|process| u64::from(process.threads())).sum()
    }
}

/// The PSS of each workload's orphans and their descendants, by why they were orphaned.
pub type OrphanMemory = BTreeMap<WorkloadId, BTreeMap<Cause, u64>>;

/// Every finding that is true now. It also renews `memory`, since it has the trees at hand, and
/// `piled`, the members of what may be piles, whose use is to be watched.
pub fn diagnose(
    model: &Model,
    tracker: &Tracker,
    pressure: &mut Pressure,
    memory: &mut OrphanMemory,
    piled: &mut Vec<Key>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    memory.clear();
    piled.clear();
    for workload in model.workloads.iter() {
        let Some(tally) = model.census.of(workload.id) else { continue };
        let view = WorkloadView { model, workload, tally };
        let (old, young) = trees::by_grace(view);
        if !tally.orphans.is_empty() {
            memory.insert(workload.id, trees::memory_by_cause(view, old.iter().chain(&young)));
        }
        let held = output_held::find(view, &old);
        let mut own = unreaped::find(view, &held.readers);
        own.extend(stuck_exit::find(view).into_iter().chain(lock_held::find(view, &old)));
        let Sorted { findings: mut abandoned, hidden, others, mut without_pipes } =
            abandoned::find(view, old);
        own.extend(held.into_findings(view, &mut abandoned));
        let young = leaks::assign_young(view, &mut abandoned, young);
        let multiplying = multiplying::find(view, others, &young);
        if !without_pipes.is_empty() {
            let many: FxHashSet<_> = multiplying.iter().flat_map(Finding::members).collect();
            without_pipes.retain(|tree| !many.contains(&tree.root()));
            abandoned.extend(abandoned::find_without_pipes(view, without_pipes));
        }
        own.extend(abandoned.into_iter().chain(multiplying));
        own.extend(piling_up::find(view, &own, &hidden, piled));
        findings.extend(own);
    }
    tracker.assign_ids(&mut findings);
    pressure.find(model, &mut findings);
    name_users(model, &mut findings);
    findings
}

/// A job of cron's is its owner's, whoever cron runs as.
fn name_users(model: &Model, findings: &mut [Finding]) {
    let mut of_leaks = BTreeMap::new();
    for finding in findings {
        let job = finding.culprit.filter(|&culprit| finding.members().any(|one| one == culprit));
        let key = job.or(finding.members().next()).or(finding.culprit);
        let own = key.and_then(|key| model.user_of(model.table.get(key)?)).map(|it| it.to_string());
        let facts = &mut finding.facts;
        let of_cause = facts.caused_by().and_then(|id| of_leaks.get(id)).cloned();
        facts.user = of_cause.or(own).or(facts.user.take());
        of_leaks.extend(facts.user.clone().map(|user| (facts.id.clone(), user)));
    }
}
