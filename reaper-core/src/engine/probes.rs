//! Asks for what no record says: older processes' names, orphans' memory, and units' settings.
//! Each probe paces itself by what it cost, and one that fails leaves what was known.

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Core;
use super::container_names::LookUps;
use super::review::Depth;
use crate::answer::{Answer, Doubt};
use crate::diagnose::{Model, OrphanTree, orphaned_at};
use crate::input::{Asker, Readings};
use crate::lineage::{Key, Process, Unnamed, WorkloadId, WorkloadKind};
use crate::output::{Output, Unit};
use crate::program::Program;
use crate::time::Moment;
use crate::workload::Workload;

/// A younger orphan is probably about to exit, and not worth a walk of its page tables.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
/// Shared out among the workloads, each of which gets at least [`MIN_MEASURED`].
const MAX_MEASURED_AT_ONCE: usize = 4096;
const MIN_MEASURED: usize = 64;
const UNITS_ARE_READ_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Probes {
    names: LastRun,
    memory: LastRun,
    /// A hash of the trees, if the latest look found none of their members unmeasured.
    measured: u64,
    pub users_read_at: Option<Moment>,
    pub containers: LookUps,
}

#[derive(Default)]
pub(super) struct LastRun {
    pub at: Moment,
    pub cost: Duration,
}

impl LastRun {
    pub fn pause_for_news(&self) -> Duration {
        self.cost * 50
    }

    /// News may cost 2% of a core, and renewing what is known 0.03%.
    pub fn is_due(&self, has_news: bool, now: Moment) -> bool {
        let pause = match has_news {
            true => self.pause_for_news(),
            false => (self.cost * 3000).max(Duration::from_secs(5)),
        };
        now - self.at >= pause.min(Duration::from_secs(300))
    }
}

impl Core {
    pub(super) fn read_names_if_due(&mut self, depth: Depth) {
        if depth == Depth::Routine && !self.probes.names.is_due(true, self.model.now) {
            return;
        }
        let unnamed = self.model.table.unnamed().collect();
        if !self.read_names(Asker::Review, unnamed) {
            self.model.probed.stuck.clear();
        }
    }

    /// Says whether there were any.
    pub(super) fn read_names(&mut self, asker: Asker, mut unnamed: Vec<Unnamed>) -> bool {
        if unnamed.is_empty() {
            return false;
        }
        // A read that hangs keeps back the later ones of its workload.
        unnamed.sort_unstable_by_key(|one| (one.is_blocked, one.key));
        self.outputs.push_back(Output::ReadNames(asker, unnamed));
        true
    }

    /// One that could not be read stays unread.
    pub(super) fn on_names(&mut self, asker: Asker, readings: Readings<Unnamed, Program>) {
        self.apply_names(readings.results);
        match asker {
            Asker::Review => {
                self.probes.names = LastRun { at: self.model.now, cost: readings.cost };
                self.model.probed.stuck = readings.stuck.into_iter().collect();
                self.reviews.note_probe_answered();
            }
            Asker::Action => self.on_names_for_action(),
        }
    }

    pub(super) fn measure_memory_if_due(&mut self, depth: Depth) {
        let (model, last_run) = (&mut self.model, &mut self.probes.memory);
        let age = match depth {
            Depth::Fresh => Duration::ZERO,
            Depth::Routine => model.config.observe.orphan_grace.min(MEASURE_AFTER),
        };
        let roots = orphans_older_than(model, age);
        let piled = || self.tracker.current().flat_map(|finding| &finding.piled);
        let with_orphans =
            model.census.tallies().filter(|it| it.orphans.len() + it.suspects.len() > 0);
        let live = with_orphans.flat_map(|tally| &tally.live);
        let hash = hash_of(live.chain(piled())).wrapping_add(hash_of(roots.iter()));
        let is_due = last_run.is_due(depth == Depth::Fresh, model.now);
        if !is_due && hash == self.probes.measured {
            return;
        }
        let all = members(model, &roots).chain(piled().filter_map(|&key| model.table.get(key)));
        let mut wanted: Vec<_> = all
            .filter(|one| one.is_alive())
            .map(|one| (one.workload(), one.key, one.pid))
            .collect();
        let known = &mut model.probed.memory;
        known.retain(|&key, _| model.table.get(key).is_some_and(Process::is_alive));
        known.shrink_to(known.len() * 4);
        if is_due {
            last_run.at = model.now;
            wanted.sort_by_key(|(_, key, _)| known.contains_key(key));
        } else {
            wanted.retain(|(_, key, _)| !known.contains_key(key));
        }
        let mut counts: FxHashMap<_, usize> = wanted.iter().map(|&(id, ..)| (id, 0)).collect();
        let share = (MAX_MEASURED_AT_ONCE / counts.len().max(1)).max(MIN_MEASURED);
        wanted.retain(|&(id, ..)| {
            let count = counts.entry(id).or_default();
            *count += 1;
            *count <= share
        });
        // If the read hangs, they are not tried again at once.
        for &(_, key, _) in &wanted {
            known.entry(key).or_default();
        }
        self.probes.measured = if wanted.is_empty() { hash } else { 0 };
        if !wanted.is_empty() {
            self.outputs.push_back(Output::MeasureMemory(wanted));
        }
    }

    pub(super) fn read_units_if_due(&mut self, depth: Depth) {
        let (model, mut due) = (&mut self.model, Vec::new());
        model.probed.units.retain(|&id, _| model.census.of(id).is_some());
        for workload in model.workloads.iter().filter(|one| one.kind == WorkloadKind::Service) {
            if model.census.of(workload.id).is_none_or(|tally| tally.orphans.is_empty()) {
                continue;
            }
            let unread = (Answer::Unknown(Doubt::UnitFile), Moment(0));
            let (_, read_at) = model.probed.units.entry(workload.id).or_insert(unread);
            if depth == Depth::Fresh
                || *read_at == Moment(0)
                || model.now - *read_at >= UNITS_ARE_READ_EVERY
            {
                *read_at = model.now;
                due.extend(unit_of(workload).map(|unit| (workload.id, unit)));
            }
        }
        if !due.is_empty() {
            self.outputs.push_back(Output::ReadUnits(due));
        }
    }

    pub(super) fn on_units(&mut self, units: Vec<(WorkloadId, Answer)>) {
        for (id, spares_children) in units {
            self.model.probed.units.insert(id, (spares_children, self.model.now));
        }
        self.reviews.note_probe_answered();
    }

    pub(super) fn on_memory(&mut self, readings: Readings<Key, u64>) {
        self.probes.memory.cost = readings.cost.max(self.probes.memory.cost / 2);
        let sizes = readings.results.into_iter().map(|(key, size)| (key, NonZeroU64::new(size)));
        self.model.probed.memory.extend(sizes);
        self.reviews.note_probe_answered();
    }
}

/// `None` for a guest's, whose files are out of reach.
fn unit_of(workload: &Workload) -> Option<Unit> {
    let name = workload.unit.clone().filter(|_| workload.guest.is_none())?;
    let (_, below_manager) = workload.cgroup.split_once("/user@").unwrap_or_default();
    let uid = below_manager.split_once(".service/").and_then(|(uid, _)| uid.parse().ok());
    Some(Unit { name, uid, is_in_a_slice: workload.cgroup.contains(".slice/") })
}

/// The same in any order.
pub(super) fn hash_of<'a>(keys: impl Iterator<Item = &'a Key>) -> u64 {
    keys.map(|key| FxBuildHasher.hash_one(key)).fold(0, u64::wrapping_add)
}

/// Suspects included.
pub(super) fn orphans_older_than(model: &Model, age: Duration) -> Vec<Key> {
    let all = model.census.tallies().flat_map(|tally| tally.orphans.iter().chain(&tally.suspects));
    let is_old = |root: &Process| model.now - orphaned_at(root) >= age;
    all.copied().filter(|&key| model.table.get(key).is_some_and(is_old)).collect()
}

/// Each once.
pub(super) fn members<'a>(
    model: &'a Model,
    roots: &[Key],
) -> impl Iterator<Item = &'a Process> + use<'a> {
    let trees = OrphanTree::all_under(&model.table, roots.iter().copied());
    trees.into_iter().flat_map(|tree| tree.members).filter_map(|key| model.table.get(key))
}
