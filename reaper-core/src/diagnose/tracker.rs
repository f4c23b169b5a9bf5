//! Gives findings a life: they open, change and resolve, and do not flap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::finding::id_of;
use super::tracked::{StoredFinding, Tracked};
use super::{Finding, Model};
use crate::bounds::{Bound, Overflows};
use crate::finding::{Facts, How};
use crate::ids::WorkloadId;
use crate::report::{FindingChange, Kind};
use crate::time::Moment;

/// Of one kind in one workload. One that is open is never put out by a new one.
const MAX_OF_A_KIND: usize = 256;
const MAX_OPEN: usize = 4096;
/// What each kind and workload gets even when others have filled the list.
const RESERVED: usize = 4;
/// Past this, the workload with the most loses its oldest.
const MAX_RESOLVED: usize = 256;
const MAX_HISTORY: usize = 20;
const RESOLVED_IS_SHOWN_FOR: Duration = Duration::from_secs(3600);
const INCIDENTS_IN_METRICS_FOR: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Tracker {
    open: BTreeMap<String, Tracked>,
    /// The oldest first.
    resolved: VecDeque<Tracked>,
    pub overflows: Overflows,
}

/// Something about a finding that is worth telling.
pub struct Change {
    pub change: FindingChange,
    pub facts: Facts,
    pub workload: WorkloadId,
    pub is_in_history: bool,
}

impl Change {
    fn of(change: FindingChange, tracked: &Tracked) -> Self {
        let Finding { facts, workload, .. } = &tracked.finding;
        Self {
            change,
            facts: facts.clone(),
            workload: *workload,
            is_in_history: tracked.is_in_history,
        }
    }
}

impl Tracker {
    /// An id stays with its trees, also when what they are a finding about changes.
    pub(super) fn assign_ids(&self, found: &mut [Finding]) {
        let mut unclaimed: BTreeMap<_, _> =
            self.open().map(|open| (open.subject.as_str(), open)).collect();
        let mut new = Vec::new();
        for finding in found.iter_mut().filter(|finding| !finding.trees.is_empty()) {
            match unclaimed.remove(finding.subject.as_str()) {
                Some(open) => finding.facts.id.clone_from(&open.facts.id),
                None => new.push(finding),
            }
        }
        if new.is_empty() {
            return;
        }
        let by_process = |open: &'_ Finding, pid| (open.workload, open.facts.kind(), pid);
        let mut former = FxHashMap::default();
        for open in unclaimed.values() {
            former.extend(open.facts.pids.iter().map(|&pid| (by_process(open, pid), *open)));
        }
        for finding in new {
            let mut theirs =
                finding.facts.pids.iter().filter_map(|&pid| former.get(&by_process(finding, pid)));
            if let Some(open) =
                theirs.find(|open| unclaimed.remove(open.subject.as_str()).is_some())
            {
                finding.facts.id.clone_from(&open.facts.id);
            } else if self.open.contains_key(&finding.facts.id) {
                // Other trees have taken that id along.
                let root = finding.trees[0].root();
                let mark = format!("{} {}", root.tgid, root.started);
                finding.facts.id = id_of(&finding.subject, finding.facts.kind(), &mark);
            }
        }
    }

    /// Takes what is true now, and gives what is worth telling. The workloads that are `held_back`
    /// cannot grow for now, so their forecasts stay open.
    pub fn update(
        &mut self,
        model: &Model,
        mut found: Vec<Finding>,
        held_back: &FxHashSet<WorkloadId>,
    ) -> Vec<Change> {
        found.sort_by_key(|finding| {
            (!self.open.contains_key(&finding.facts.id), Reverse(finding.facts.severity))
        });
        for tracked in self.open.values_mut().filter(|tracked| tracked.is_current) {
            tracked.is_current = false;
            tracked.missed_at = model.now;
        }
        let (mut changes, mut total) = (Vec::new(), 0);
        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        for finding in found {
            let count = counts.entry((finding.workload, finding.facts.kind())).or_default();
            let has_room = *count < MAX_OF_A_KIND && (total < MAX_OPEN || *count < RESERVED);
            if has_room || self.open.contains_key(&finding.facts.id) {
                (*count, total) = (*count + 1, total + 1);
                changes.extend(self.take_in(model, finding));
            } else {
                self.overflows.count(Some(finding.workload), Bound::Findings);
            }
        }
        // Those that were not found may wait to resolve only in the room that is left.
        let is_over = |_: &String, tracked: &mut Tracked| {
            if tracked.is_current {
                return false;
            }
            let finding = &tracked.finding;
            let count = counts.entry((finding.workload, finding.facts.kind())).or_default();
            *count += 1;
            if held_back.contains(&finding.workload) && finding.facts.kind() == Kind::PidPressure {
                tracked.missed_at = model.now;
            }
            *count > MAX_OF_A_KIND || tracked.is_over(model)
        };
        for (_, mut tracked) in self.open.extract_if(.., is_over) {
            tracked.resolve(model);
            changes.push(Change::of(FindingChange::Resolved, &tracked));
            self.resolved.push_back(tracked);
        }
        self.resolved.retain(|tracked| model.now - tracked.at < RESOLVED_IS_SHOWN_FOR);
        self.trim_resolved();
        changes
    }

    /// Before [`Self::update`]. Gives its opening and its end, unless it is one repeat of many.
    pub fn take_incident(&mut self, model: &Model, finding: Finding) -> Vec<Change> {
        let earlier = self.take_resolved(&finding.facts.id);
        let (tracked, is_news) = Tracked::of_incident(model, finding, earlier);
        let mut opening = Change::of(FindingChange::Opened, &tracked);
        opening.facts.resolved = None;
        let changes = [opening, Change::of(FindingChange::Resolved, &tracked)];
        self.resolved.push_back(tracked);
        changes.into_iter().filter(|_| is_news).collect()
    }

    fn take_resolved(&mut self, id: &str) -> Option<Tracked> {
        let index = self.resolved.iter().position(|tracked| tracked.finding.facts.id == id)?;
        self.resolved.remove(index)
    }

    fn trim_resolved(&mut self) {
        let excess = self.resolved.len().saturating_sub(MAX_RESOLVED);
        if excess == 0 {
            return;
        }
        // Each one's place among those of its workload, the latest first.
        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        let mut ranked = Vec::new();
        for (index, tracked) in self.resolved.iter().enumerate().rev() {
            let count = counts.entry(tracked.finding.workload).or_default();
            *count += 1;
            ranked.push((Reverse(*count), index));
        }
        ranked.sort_unstable();
        let dropped: FxHashSet<_> = ranked[..excess].iter().map(|&(_, index)| index).collect();
        let mut indexes = 0..;
        self.resolved.retain(|_| indexes.next().is_some_and(|index| !dropped.contains(&index)));
    }

    fn take_in(&mut self, model: &Model, finding: Finding) -> Option<Change> {
        if let Some(tracked) = self.open.get_mut(&finding.facts.id) {
            let has_changed = tracked.renew(model, finding);
            return has_changed.then(|| Change::of(FindingChange::Changed, tracked));
        }
        let id = finding.facts.id.clone();
        let earlier = self.take_resolved(&id);
        let tracked = self.open.entry(id).or_insert(Tracked::open(model, finding, earlier));
        Some(Change::of(FindingChange::Opened, tracked))
    }

    pub fn is_resolved(&self, id: &str) -> bool {
        !self.open.contains_key(id)
    }

    pub fn note_in_history(&mut self, id: &str) {
        if let Some(tracked) = self.open.get_mut(id) {
            tracked.is_in_history = true;
        }
    }

    pub fn to_stored(&self) -> impl Iterator<Item = StoredFinding> {
        self.open.values().chain(&self.resolved).map(Tracked::to_stored)
    }

    pub fn restore(&mut self, stored: StoredFinding, now: Moment) {
        let tracked = Tracked::restore(stored, now);
        match tracked.finding.facts.resolved {
            Some(_) => self.resolved.push_back(tracked),
            None => drop(self.open.insert(tracked.finding.facts.id.clone(), tracked)),
        }
    }

    /// With those that have not been found lately, and are about to resolve.
    pub fn open(&self) -> impl Iterator<Item = &Finding> {
        self.open.values().map(|tracked| &tracked.finding)
    }

    /// Those that the latest diagnosis found.
    pub fn current(&self) -> impl Iterator<Item = &Finding> {
        self.open.values().filter(|tracked| tracked.is_current).map(|tracked| &tracked.finding)
    }

    pub fn current_in_history(&self) -> impl Iterator<Item = &Finding> {
        let recorded = self.open.values().filter(|one| one.is_current && one.is_in_history);
        recorded.map(|tracked| &tracked.finding)
    }

    /// The latest first.
    pub fn resolved(&self) -> impl Iterator<Item = &Finding> {
        self.resolved.iter().rev().map(|tracked| &tracked.finding)
    }

    /// The open ones, and the incidents that a scrape and an alert must still see.
    pub fn in_metrics(&self, now: Moment) -> impl Iterator<Item = &Finding> {
        let recent = self
            .resolved
            .iter()
            .rev()
            .take_while(move |one| now - one.at < INCIDENTS_IN_METRICS_FOR);
        self.open().chain(recent.map(|one| &one.finding).filter(|one| one.facts.is_incident()))
    }

    /// Those that were resolved no longer ago than `within`, and whose alert goes on: an action
    /// has ended them, or they were about a limit. The latest comes first.
    pub fn still_blamed(&self, now: Moment, within: Duration) -> impl Iterator<Item = &Finding> {
        let recent = self.resolved.iter().rev().take_while(move |one| now - one.at < within);
        recent.map(|tracked| &tracked.finding).filter(|Finding { facts, .. }| {
            facts.resolved.is_some_and(|end| match end.how {
                How::WorkloadEnded => facts.kind() == Kind::PidPressure,
                how => how == How::Cleaned,
            })
        })
    }

    pub fn add_to_history(&mut self, id: &str, line: String) {
        let resolved = self.resolved.iter_mut().find(|tracked| tracked.finding.facts.id == id);
        let Some(tracked) = self.open.get_mut(id).or(resolved) else { return };
        let history = &mut tracked.finding.facts.history;
        history.push(line);
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
    }

    /// Keeps a finding from resolving while an action on it has yet to report.
    pub fn note_action_begun(&mut self, id: &str) {
        if let Some(tracked) = self.open.get_mut(id) {
            tracked.is_under_action = true;
            tracked.before_action = Some(Box::new(tracked.finding.facts.clone()));
        }
    }

    /// `freed_at` is `None` if it freed nothing.
    pub fn note_action_ended(&mut self, id: &str, freed_at: Option<Moment>) {
        if let Some(tracked) = self.open.get_mut(id) {
            tracked.is_under_action = false;
            tracked.acted_at = freed_at.or(tracked.acted_at);
        }
    }
}
