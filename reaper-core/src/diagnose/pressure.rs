//! `pid-pressure`: forks are being refused, or will be within a day.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::finding::Subject;
use super::forecast::Growth;
use super::gauge::{Gauge, Refusals, StoredGauge};
use super::leaks::Leaks;
use super::pid_users::{self, Usage};
use super::{Coverage, Finding, Model, WorkloadView};
use crate::finding::{Leak, Outlook, PidPressure};
use crate::ids::WorkloadId;
use crate::report::{Evidence, Severity};
use crate::time::Moment;
use crate::workload::Workload;
use crate::workload::limits::Reading;

const WARN_WITHIN: Duration = Duration::from_secs(86_400);
const CRITICAL_WITHIN: Duration = Duration::from_secs(3600);
/// No forecast reaches further.
const HORIZON: Duration = Duration::from_secs(365 * 86_400);
const MAX_REFUSED_BEFORE: usize = 4096;

#[derive(Default)]
pub struct Pressure {
    gauges: FxHashMap<WorkloadId, Gauge>,
    /// From a checkpoint, until the workload's limit is first read.
    restored: FxHashMap<WorkloadId, StoredGauge>,
    /// Forgotten cgroups whose refused forks are no news if they fill again.
    refused_before: HashSet<String>,
}

impl Pressure {
    pub fn of(&self, workload: WorkloadId) -> Option<&Gauge> {
        self.gauges.get(&workload)
    }

    pub fn forget(&mut self, workload: &Workload) {
        self.restored.remove(&workload.id);
        self.gauges.shrink_to(self.gauges.len() * 4);
        if self.gauges.remove(&workload.id).is_some_and(|gauge| gauge.refused > 0) {
            if self.refused_before.len() == MAX_REFUSED_BEFORE {
                self.refused_before.clear();
            }
            self.refused_before.insert(workload.cgroup.clone());
        }
    }

    /// Whether some workload has grown for long enough that its samples are worth keeping.
    pub fn is_forecasting(&self) -> bool {
        self.gauges.values().any(|gauge| gauge.time_to_refusal.is_some())
    }

    pub fn was_refused_before(&self, cgroup: &str) -> bool {
        self.refused_before.contains(cgroup)
    }

    pub fn to_stored(&self) -> impl Iterator<Item = StoredGauge> {
        self.gauges.iter().filter_map(|(&workload, gauge)| gauge.to_stored(workload))
    }

    pub fn restore(&mut self, stored: StoredGauge) {
        self.restored.insert(stored.workload, stored);
    }

    /// `counted` stands in where no cgroup counts the workload's tasks. `is_new` says that all
    /// of its life has been watched.
    pub fn record(
        &mut self,
        workload: WorkloadId,
        reading: Reading,
        counted: u64,
        is_new: bool,
        at: Moment,
    ) {
        let gauge = self.gauges.entry(workload).or_insert_with(|| {
            let mut gauge = Gauge::new(&reading, counted, is_new, at);
            if let Some(stored) = self.restored.remove(&workload).filter(|_| !is_new) {
                gauge.carry_on_from(stored);
            }
            gauge
        });
        gauge.record(reading, counted, at);
    }

    /// Adds to the findings, and makes critical those whose processes hold the PIDs.
    pub(super) fn find(
        &mut self,
        model: &Model,
        findings: &mut Vec<Finding>,
        strays: &FxHashMap<WorkloadId, Leaks>,
    ) {
        let mut own: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, finding) in findings.iter().enumerate() {
            own.entry(finding.workload).or_default().push(index);
        }
        let mut by_limit: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&id, gauge) in &mut self.gauges {
            gauge.time_to_refusal = None;
            let Some((workload, tally)) = model.workloads.get(id).zip(model.census.of(id)) else {
                continue;
            };
            let own = own.remove(&id).unwrap_or_default();
            let leaking = own
                .iter()
                .map(|&index| &findings[index])
                .filter(|one| one.facts.kind().properties().fills_limit);
            let leaks: Vec<_> =
                leaking.map(|finding| &finding.leaks).chain(strays.get(&id)).collect();
            // Only a snapshot confirms a zombie, while the news of an orphan comes at once.
            let known_until = if tally.zombies.is_empty() { model.now } else { model.snapshot_at };
            let growth = gauge.growth(model, &leaks, known_until);
            let limit = gauge.reading.limit.cgroup.clone();
            by_limit.entry(limit).or_default().push((
                WorkloadView { model, workload, tally },
                gauge,
                growth,
                own,
            ));
        }
        for sharers in by_limit.into_values() {
            let rates = sharers.iter().filter_map(|(_, _, growth, _)| Some(growth.as_ref()?.rate));
            let (rate, fastest) = (rates.clone().sum(), rates.fold(0.0, f64::max));
            // Whoever is refused, the blame is with the one that holds the most.
            let refusals = sharers
                .iter()
                .filter_map(|(_, gauge, ..)| gauge.refusals)
                .max_by_key(|run| run.count);
            let largest =
                sharers.iter().map(|(view, gauge, ..)| (gauge.tasks, view.workload.id)).max();
            for (view, gauge, growth, own) in sharers {
                let refusals = match gauge.reading.limit.cgroup {
                    Some(_) => {
                        refusals.filter(|_| largest == Some((gauge.tasks, view.workload.id)))
                    }
                    None => gauge.refusals,
                };
                let room = gauge.reading.limit.free() + gauge.tasks;
                // A trickle is not to blame for what a flood under the same limit does.
                let growth = growth.filter(|growth| growth.rate * 5.0 >= fastest);
                let forecast = growth.and_then(|growth| {
                    Duration::try_from_secs_f64(growth.seconds_to_refusal(room, rate)).ok()
                });
                gauge.time_to_refusal =
                    refusals.map(|_| Duration::ZERO).or(forecast.filter(|&time| time < HORIZON));
                let found = finding(view, gauge, refusals, growth, findings, &own);
                findings.extend(found);
            }
        }
    }
}

/// `own` are the places in `findings` of this workload's.
fn finding(
    view: WorkloadView<'_>,
    gauge: &Gauge,
    refusals: Option<Refusals>,
    growth: Option<Growth>,
    findings: &mut [Finding],
    own: &[usize],
) -> Option<Finding> {
    let time = gauge.time_to_refusal.filter(|&time| time < WARN_WITHIN)?;
    let largest = own.iter().copied().max_by_key(|&index| findings[index].leaks.tasks());
    let cause = largest.map(|index| &mut findings[index]);
    let cause = cause.filter(|cause| pid_users::explains(cause, gauge.tasks, growth.is_some()));
    let usage = cause.as_deref().map_or_else(|| Usage::without_a_leak(view), Usage::by_leak);
    if view.ignores_pressure_from(usage.culprit.as_ref().map_or("", |culprit| &culprit.name)) {
        return None;
    }
    let is_watching = view.model.coverage == Coverage::Continuous;
    let outlook = match refusals {
        Some(Refusals { count, since, .. }) => {
            let since = since.filter(|_| is_watching);
            Outlook::Refused { count, since: since.map(|at| view.model.calendar.timestamp(at)) }
        }
        None => Outlook::Forecast { time, tasks_per_second: growth.map(|growth| growth.rate) },
    };
    // At the limit the floor stops rising, and what it falls behind by is no burst.
    let steps = if refusals.is_some() { 4.0 } else { 1.0 };
    let bursting = growth.filter(|one| one.burst > one.rate * (one.period * steps + 1.0) + 2.0);
    let leak = Leak::PidPressure(PidPressure {
        limit: gauge.reading.limit.clone(),
        outlook,
        users: usage.users,
        tasks: usage.tasks,
        burst: bursting.map(|growth| growth.burst),
        runtime: view.workload.runtime(),
        is_in_unit: view.workload.unit.is_some(),
    });
    let evidence = if is_watching { Evidence::Witnessed } else { Evidence::Proven };
    let mut finding = Finding::new(view, leak, Subject::Workload, evidence);
    let facts = &mut finding.facts;
    facts.severity = if time < CRITICAL_WITHIN { Severity::Critical } else { Severity::Warning };
    facts.count = usage.count;
    facts.pids = usage.pids;
    facts.culprit = usage.culprit;
    facts.origins = usage.origins;
    if let Some(cause) = cause {
        cause.facts.severity = cause.facts.severity.max(facts.severity);
    }
    Some(finding)
}
