//! Limits that several tenants are under: who has filled one, and who is only its victim.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::super::{Finding, Model, Tally};
use super::gauge::Gauge;
use super::growth::Grower;
use super::limit::LimitState;
use super::setting;
use crate::ids::WorkloadId;
use crate::labelled::labelled;
use crate::report::{Holder, Severity};
use crate::time::Moment;
use crate::workload::limits::{Limit, LimitKey};

const MAX_HOLDERS: usize = 3;
/// Whoever took half of this last part of a limit's use is growing, and not just large.
const LAST_PART: u64 = 10;
/// A trickle is not named beside a flood that is this many times as large.
const FLOOD: u64 = 5;

labelled!(
    /// Why a workload's refused forks are no reason to alert its owner.
    Excuse {
        /// No review has looked at them yet.
        Pending = "pending",
        Shared = "shared",
        Ignored = "ignored",
    }
);

/// The limit that last refused a workload.
pub(super) struct Refused {
    pub limit: LimitKey,
    pub excuse: Option<Excuse>,
}

impl Refused {
    /// After a review. `state` is that limit's, if it is still known.
    pub fn judge(&mut self, state: Option<&LimitState>) {
        self.excuse = match (state, self.excuse) {
            (Some(state), _) if state.is_shared => Some(Excuse::Shared),
            (Some(state), _) => state.is_hidden.then_some(Excuse::Ignored),
            (None, Some(Excuse::Pending)) => None,
            (None, earlier) => earlier,
        };
    }
}

/// What shows who grows under one limit.
pub(super) struct Signs<'a> {
    pub gauges: &'a FxHashMap<WorkloadId, Gauge>,
    pub leaks: &'a [(usize, &'a Finding)],
    pub growers: &'a [&'a Grower],
}

impl LimitState {
    pub fn note_tenants(&mut self, model: &Model, members: &[WorkloadId], signs: Signs<'_>) {
        self.is_shared = self.is_shared || has_several_tenants(model, &self.limit, members);
        let former = std::mem::take(&mut self.growers);
        if !self.is_shared || (self.limit.used() < 0.5 && self.refusals.is_none()) {
            return;
        }
        let mut gains = self.gains(model, members, signs);
        // A limit can stay full for longer than its samples reach back.
        for (workload, gain) in former {
            let tasks = model.census.of(workload).map_or(0, Tally::tasks);
            let known = gains.entry(workload).or_default();
            *known = gain.min(tasks).max(*known);
        }
        let most = gains.values().copied().max().unwrap_or(0);
        let least = (most / FLOOD).max(self.limit.current / LAST_PART / 2).max(1);
        self.growers = gains.into_iter().filter(|&(_, gain)| gain >= least).collect();
        self.growers.sort_unstable_by_key(|&(workload, gain)| (Reverse(gain), workload));
        self.growers.truncate(MAX_HOLDERS);
    }

    /// The tasks that each has leaked, or gained on the way to the limit.
    fn gains(
        &self,
        model: &Model,
        members: &[WorkloadId],
        signs: Signs<'_>,
    ) -> FxHashMap<WorkloadId, u64> {
        let mut gains: FxHashMap<_, u64> = FxHashMap::default();
        for (_, leak) in signs.leaks.iter().filter(|(_, leak)| leak.facts.severity > Severity::Info)
        {
            *gains.entry(leak.workload).or_default() += leak.leaks.tasks();
        }
        for grower in signs.growers.iter().filter(|grower| grower.cause.is_none()) {
            gains.extend(
                model.census.of(grower.workload).map(|tally| (grower.workload, tally.tasks())),
            );
        }
        // Pods start all the time, so only the last steps to a full limit say who has filled it.
        let last_part = self.limit.current / LAST_PART;
        let climb_began = self.samples.last_at_most(self.limit.current - last_part);
        let is_full = self.limit.free() <= last_part;
        let Some(climb_began) = climb_began.filter(|_| is_full) else { return gains };
        for &workload in members {
            let Some(tally) = model.census.of(workload) else { continue };
            let gained_since = |time: Moment| {
                let is_newer = tally.oldest_process.is_some_and(|key| Moment(key.started) > time);
                let then = signs.gauges.get(&workload).and_then(|gauge| gauge.samples.as_of(time));
                tally.tasks().saturating_sub(if is_newer { 0 } else { then.unwrap_or(u64::MAX) })
            };
            if gained_since(climb_began) * 2 >= last_part {
                let in_all = self.samples.began().map_or(0, gained_since);
                let known = gains.entry(workload).or_default();
                *known = gained_since(climb_began).max(in_all).max(*known);
            }
        }
        gains
    }

    /// Empty unless it is shared. `heading` are those that a forecast is about, if there is one.
    pub fn top_holders(
        &self,
        model: &Model,
        members: &[WorkloadId],
        heading: &[WorkloadId],
    ) -> Vec<Holder> {
        if !self.is_shared {
            return Vec::new();
        }
        let tasks = |workload| model.census.of(workload).map_or(0, Tally::tasks);
        let mut named = heading.to_vec();
        if named.is_empty() {
            named.extend(self.growers.iter().map(|&(workload, _)| workload));
        }
        let has_grown = !named.is_empty();
        if !has_grown {
            named.extend(members);
            named.sort_by_cached_key(|&workload| Reverse(tasks(workload)));
            let least = named.first().map_or(0, |&largest| tasks(largest) / FLOOD);
            named.retain(|&workload| tasks(workload) >= least);
        }
        let named = named.into_iter().filter_map(|id| model.workloads.get(id)).take(MAX_HOLDERS);
        named
            .map(|workload| Holder {
                workload: workload.label(),
                cgroup: workload.cgroup.clone(),
                tasks: tasks(workload.id),
                has_grown,
            })
            .collect()
    }
}

fn has_several_tenants(model: &Model, limit: &Limit, members: &[WorkloadId]) -> bool {
    let mut workloads = members.iter().filter_map(|&id| model.workloads.get(id));
    let Some(first) = workloads.next() else { return false };
    !limit.cgroup.as_deref().is_some_and(setting::is_of_a_pod)
        && workloads.any(|other| !first.has_same_tenant(other))
}
