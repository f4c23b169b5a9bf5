//! Gives findings a life: they open, change and resolve, and do not flap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Finding, Scene};
use crate::bounds::{Bound, Overflows};
use crate::clock::Moment;
use crate::lineage::Key;
use crate::report::{self, FindingChange, Kind, Resolution};

/// Of one kind in one workload. One that is open is never put out by a new one.
const MAX_OF_A_KIND: usize = 256;
const MAX_OPEN: usize = 4096;
/// What each kind and workload gets even when others have filled the list.
const RESERVED: usize = 4;
/// Past this, the workload with the most loses its oldest.
const MAX_RESOLVED: usize = 256;
const MAX_HISTORY: usize = 20;
const RESOLVED_IS_SHOWN_FOR: Duration = Duration::from_secs(3600);
const SHORTEST_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_secs(600);
/// How long a finding must be milder before it is called so.
const DOWNGRADE_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Tracker {
    open: BTreeMap<String, Tracked>,
    /// The oldest first.
    resolved: VecDeque<Tracked>,
    pub overflows: Overflows,
}

struct Tracked {
    finding: Finding,
    /// When it last held, or was resolved.
    at: Moment,
    /// How long it must be absent to be resolved. Each return makes that longer.
    hold: Duration,
    holds_now: bool,
    severity_held_at: Moment,
    announced_count: usize,
    acted_at: Option<Moment>,
    /// As it was when the latest action began, since it dwindles during one.
    before_action: Option<Box<report::Finding>>,
    /// The workload's oldest process. If that changes, the workload was restarted.
    oldest_process: Option<Key>,
}

impl Tracker {
    /// Takes what holds now, and gives what is worth telling.
    pub fn update(
        &mut self,
        scene: &Scene<'_>,
        mut found: Vec<Finding>,
    ) -> Vec<(FindingChange, report::Finding)> {
        found.sort_by_key(|finding| {
            (!self.open.contains_key(&finding.report.id), Reverse(finding.report.severity))
        });
        self.open.values_mut().for_each(|tracked| tracked.holds_now = false);
        let (mut changes, mut total) = (Vec::new(), 0);
        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        for finding in found {
            let count = counts.entry((finding.workload, finding.report.kind)).or_default();
            let has_room = *count < MAX_OF_A_KIND && (total < MAX_OPEN || *count < RESERVED);
            if has_room || self.open.contains_key(&finding.report.id) {
                (*count, total) = (*count + 1, total + 1);
                changes.extend(self.take_in(scene, finding));
            } else {
                self.overflows.count(Some(finding.workload), Bound::Findings);
            }
        }
        // Those that no longer hold may wait out their hold only in the room that is left.
        let is_over = |_: &String, tracked: &mut Tracked| {
            if tracked.holds_now {
                return false;
            }
            let finding = &tracked.finding;
            let count = counts.entry((finding.workload, finding.report.kind)).or_default();
            *count += 1;
            *count > MAX_OF_A_KIND || tracked.is_over(scene)
        };
        for (_, mut tracked) in self.open.extract_if(.., is_over) {
            tracked.resolve(scene);
            changes.push((FindingChange::Resolved, tracked.finding.report.clone()));
            self.resolved.push_back(tracked);
        }
        self.resolved.retain(|tracked| scene.now - tracked.at < RESOLVED_IS_SHOWN_FOR);
        self.trim_resolved();
        changes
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

    fn take_in(
        &mut self,
        scene: &Scene<'_>,
        mut finding: Finding,
    ) -> Option<(FindingChange, report::Finding)> {
        let (id, now) = (finding.report.id.clone(), scene.now);
        let oldest_process =
            scene.census.of(finding.workload).and_then(|tally| tally.oldest_process);
        let Some(tracked) = self.open.get_mut(&id) else {
            let earlier = self.resolved.iter().position(|tracked| tracked.finding.report.id == id);
            let earlier = earlier.and_then(|index| self.resolved.remove(index));
            let hold = match &earlier {
                Some(earlier) if earlier.acted_at.is_none() => {
                    (earlier.hold + (now - earlier.at)) * 2
                }
                _ => scene.observe.zombie_grace,
            };
            finding.report.history =
                earlier.map(|earlier| earlier.finding.report.history).unwrap_or_default();
            finding.report.since = (scene.sight == super::Sight::History).then(|| now.rfc3339());
            let report = finding.report.clone();
            let tracked = Tracked {
                at: now,
                hold: hold.clamp(SHORTEST_HOLD, LONGEST_HOLD),
                holds_now: true,
                severity_held_at: now,
                announced_count: report.count,
                acted_at: None,
                before_action: None,
                oldest_process,
                finding,
            };
            self.open.insert(id, tracked);
            return Some((FindingChange::Opened, report));
        };
        let (new, old) = (&mut finding.report, &mut tracked.finding.report);
        (new.since, new.history) = (old.since.take(), std::mem::take(&mut old.history));
        if new.severity >= old.severity {
            tracked.severity_held_at = now;
        } else if now - tracked.severity_held_at < DOWNGRADE_AFTER {
            new.severity = old.severity;
        }
        let has_changed =
            new.severity != old.severity || new.count >= tracked.announced_count * 2 + 10;
        if has_changed {
            tracked.announced_count = new.count;
        }
        (tracked.finding, tracked.at, tracked.holds_now) = (finding, now, true);
        tracked.oldest_process = oldest_process;
        has_changed.then(|| (FindingChange::Changed, tracked.finding.report.clone()))
    }

    /// Those that are waiting out their hold included.
    pub fn open(&self) -> impl Iterator<Item = &Finding> {
        self.open.values().map(|tracked| &tracked.finding)
    }

    /// Those that the latest diagnosis found.
    pub fn holding(&self) -> impl Iterator<Item = &Finding> {
        self.open.values().filter(|tracked| tracked.holds_now).map(|tracked| &tracked.finding)
    }

    /// The latest first.
    pub fn resolved(&self) -> impl Iterator<Item = &Finding> {
        self.resolved.iter().rev().map(|tracked| &tracked.finding)
    }

    /// Those that an action resolved no longer ago than `within`, the latest first.
    pub fn cleaned(&self, now: Moment, within: Duration) -> impl Iterator<Item = &Finding> {
        let recent = self.resolved.iter().rev().take_while(move |one| now - one.at < within);
        recent.filter(|tracked| tracked.was_cleaned()).map(|tracked| &tracked.finding)
    }

    pub fn note_action(&mut self, id: &str, line: String, had_effect: Option<Moment>) {
        let resolved = self.resolved.iter_mut().find(|tracked| tracked.finding.report.id == id);
        let Some(tracked) = self.open.get_mut(id).or(resolved) else { return };
        let history = &mut tracked.finding.report.history;
        history.push(line);
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
        tracked.acted_at = had_effect.or(tracked.acted_at);
    }

    /// Keeps a finding from resolving by itself while an action on it has yet to report.
    pub fn note_action_begun(&mut self, id: &str, now: Moment) {
        if let Some(tracked) = self.open.get_mut(id) {
            tracked.acted_at = Some(now);
            tracked.before_action = Some(Box::new(tracked.finding.report.clone()));
        }
    }
}

impl Tracked {
    fn was_cleaned(&self) -> bool {
        self.acted_at.is_some_and(|acted_at| self.at - acted_at < DOWNGRADE_AFTER)
    }

    fn was_restarted(&self, scene: &Scene<'_>) -> bool {
        let is_gone = |key| scene.table.get(key).is_none_or(|process| process.ending.is_some());
        let leaked = |key| self.finding.trees.iter().any(|tree| tree.members.contains(&key));
        let oldest = scene.census.of(self.finding.workload).and_then(|tally| tally.oldest_process);
        // Every process that was there is gone, and the first of them was not the leak itself.
        oldest.is_none_or(|oldest| Moment(oldest.started) > self.at)
            && self.oldest_process.is_some_and(|former| is_gone(former) && !leaked(former))
    }

    fn is_over(&self, scene: &Scene<'_>) -> bool {
        // A forecast comes and goes with the noise in it.
        let is_forecast = self.finding.report.kind == Kind::PidPressure;
        let hold = if is_forecast { self.hold.max(DOWNGRADE_AFTER) } else { self.hold };
        scene.now - self.at >= hold
            || self.was_cleaned()
            || self.was_restarted(scene)
            || self.is_ignored(scene)
    }

    fn is_ignored(&self, scene: &Scene<'_>) -> bool {
        let report = &self.finding.report;
        let leaked = report.origins.iter().map(|origin| origin.name());
        let names: Vec<_> =
            leaked.chain(report.culprit.as_ref().map(|culprit| culprit.name.as_str())).collect();
        let Finding { zombies, trees, workload, .. } = &self.finding;
        let mut keys = zombies.iter().chain(trees.iter().map(|tree| &tree.root));
        let remaining = keys.find_map(|&key| scene.table.get(key).filter(|one| one.is_watched()));
        let cgroups = remaining.and_then(|one| scene.cgroups_to_ignore_by(one)).unwrap_or_default();
        let workload = scene.workloads.get(*workload);
        workload.is_some_and(|workload| scene.ignores.hide(workload, report.kind, &names, &cgroups))
    }

    fn resolve(&mut self, scene: &Scene<'_>) {
        let has_zombies = !self.finding.zombies.is_empty();
        let culprit_has_ended = self
            .finding
            .culprit
            .is_some_and(|key| scene.table.get(key).is_none_or(|one| one.ending.is_some()));
        let (reason, summary) = match () {
            () if self.was_cleaned() => ("cleaned", "reaper cleaned up. The cause is still there."),
            () if self.is_ignored(scene) => ("ignored", "the configuration now ignores it."),
            () if self.was_restarted(scene) && self.finding.report.kind != Kind::StuckExit => (
                "restarted",
                "the workload ended or was restarted, which mends nothing. Expect the leak again.",
            ),
            () if has_zombies && culprit_has_ended => (
                "restarted",
                "the process that held the zombies ended, which mends nothing. Expect the leak again.",
            ),
            () if self.finding.report.kind == Kind::StuckExit => {
                ("stopped", "it has finished exiting.")
            }
            () if self.finding.report.kind == Kind::PidPressure => {
                ("stopped", "no fork is being refused, and no refusal is forecast within a day.")
            }
            () => ("stopped", "the leak has stopped, and what it left is gone."),
        };
        if let Some(before) = self.before_action.take().filter(|_| self.was_cleaned()) {
            let history = std::mem::take(&mut self.finding.report.history);
            self.finding.report = report::Finding { history, ..*before };
        }
        let resolution = Resolution {
            time: scene.now.rfc3339(),
            reason: reason.into(),
            summary: summary.into(),
        };
        (self.finding.report.resolved, self.finding.report.now) = (Some(resolution), None);
        (self.finding.zombies, self.finding.trees, self.finding.leaks) = <_>::default();
        self.at = scene.now;
    }
}
