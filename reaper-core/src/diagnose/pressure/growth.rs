//! Who grows, how fast, and towards which limit.

use std::collections::BTreeMap;
use std::time::Duration;

use super::super::{Coverage, Finding, Model};
use super::gauge::Gauge;
use super::holders::Covers;
use super::limit::LimitState;
use super::samples::{Growth, Rise, rise_of_leaks};
use crate::ids::WorkloadId;
use crate::report::Severity;
use crate::time::Moment;
use crate::workload::limits::{Limit, LimitKey};

const NEARLY_FULL: f64 = 0.8;
const SAMPLES_REACH_BACK: Duration = Duration::from_secs(3600);
/// No forecast reaches further.
const HORIZON: Duration = Duration::from_secs(365 * 86_400);

pub(super) struct Grower {
    pub workload: WorkloadId,
    /// The tightest of the limits that cover what grows. No other can be reached first.
    pub limit: LimitKey,
    pub rise: Rise,
    /// Its place among the findings, if one explains the growth.
    pub cause: Option<usize>,
}

pub(super) struct Forecast {
    pub time: Duration,
    pub growth: Growth,
}

/// Whether a finding that may well be meant has grown lately. That growth is in every sample too.
pub(super) fn has_harmless_growth(model: &Model, own: &[(usize, &Finding)]) -> bool {
    let harmless = own.iter().filter(|(_, finding)| finding.facts.severity == Severity::Info);
    harmless
        .flat_map(|(_, finding)| finding.leaks.all())
        .any(|(at, _)| model.now - at < SAMPLES_REACH_BACK)
}

/// `limits` are all that the workload is under, and `own` its findings that can fill one.
pub(super) fn of_workload(
    model: &Model,
    (workload, gauge): (WorkloadId, &mut Gauge),
    limits: &[&Limit],
    own: &[(usize, &Finding)],
) -> Vec<Grower> {
    let leaks = own.iter().flat_map(|(_, finding)| finding.leaks.all());
    gauge.note_oldest_leak(leaks.map(|(at, _)| at).min(), model.now);
    let mut by_limit: BTreeMap<_, (&Limit, Vec<_>)> = BTreeMap::new();
    for &(index, finding) in own {
        let example = finding.members().last().and_then(|key| model.table.get(key));
        let covers =
            |limit: &&&Limit| example.is_none_or(|it| Covers::new(model, limit).covers(it));
        let Some(&limit) = limits.iter().filter(covers).min_by_key(|limit| limit.free()) else {
            continue;
        };
        if finding.facts.severity > Severity::Info || limit.used() >= 0.5 {
            by_limit.entry(limit.key()).or_insert((limit, Vec::new())).1.push((index, finding));
        }
    }
    let of_leaks = by_limit.into_values().filter_map(|(limit, causes)| {
        let rise = rise_of(model, workload, causes.iter().map(|&(_, finding)| finding))?;
        let rise =
            gauge.samples.check(Rise { since: rise.since.max(gauge.shrank_at()), ..rise })?;
        let recent = |finding: &Finding| -> u64 {
            finding.leaks.all().filter(|&(at, _)| at >= rise.since).map(|(_, tasks)| tasks).sum()
        };
        let (cause, _) = causes.iter().max_by_key(|(_, it)| (recent(it), it.facts.evidence))?;
        let is_held = gauge
            .next_shrink_within(model.now)
            .is_some_and(|pause| rise.rate * pause.as_secs_f64() / 2.0 < limit.free() as f64);
        (!is_held).then(|| Grower { workload, limit: limit.key(), rise, cause: Some(*cause) })
    });
    let growers: Vec<_> = of_leaks.collect();
    if !growers.is_empty() {
        return growers;
    }
    let Some(limit) = tightest_for_most(limits, gauge.tasks) else { return growers };
    let can_forecast = limit.used() >= 0.5 || !has_harmless_growth(model, own);
    let rise = gauge.samples.rise(limit.used() >= NEARLY_FULL).filter(|_| can_forecast);
    rise.map(|rise| Grower { workload, limit: limit.key(), rise, cause: None })
        .into_iter()
        .collect()
}

/// One small service's limit inside a container says nothing about the whole container.
pub(super) fn tightest_for_most<'a>(limits: &[&'a Limit], tasks: u64) -> Option<&'a Limit> {
    let covers_most = |limit: &&Limit| limit.is_hosts() || limit.current * 2 >= tasks;
    limits.iter().copied().filter(covers_most).min_by_key(|limit| limit.free())
}

fn rise_of<'a>(
    model: &Model,
    workload: WorkloadId,
    causes: impl Iterator<Item = &'a Finding> + Clone,
) -> Option<Rise> {
    let counted = causes.clone().flat_map(|finding| &finding.leaks.counted);
    let counted_until = counted.map(|&(at, _)| at).max()?;
    let mut leaks: Vec<_> = causes.flat_map(|finding| finding.leaks.all()).collect();
    leaks.sort_unstable();
    // Only a snapshot confirms a zombie, while the news of a live process comes at once.
    let has_zombies = model.census.of(workload).is_some_and(|tally| !tally.zombies.is_empty());
    rise_of_leaks(&leaks, counted_until, if has_zombies { model.snapshot_at } else { model.now })
}

/// `growers` are those that head for this limit. With `is_alone`, nothing else under it is known
/// to grow: neither towards another limit, nor harmlessly.
pub(super) fn forecast(
    model: &Model,
    state: &LimitState,
    growers: &[&Grower],
    members: usize,
    is_alone: bool,
) -> Option<Forecast> {
    // The host's count has what `--cgroup` leaves out, and what stops at a limit of its own.
    let can_use_samples = is_alone && !state.limit.is_hosts();
    let rise = match growers.iter().max_by(|a, b| a.rise.rate.total_cmp(&b.rise.rate)) {
        Some(fastest) => {
            let sum = Rise { rate: growers.iter().map(|it| it.rise.rate).sum(), ..fastest.rise };
            let measured = state.samples.steady_rate(sum).filter(|_| can_use_samples);
            Rise { rate: measured.unwrap_or(0.0).max(sum.rate), ..sum }
        }
        None if can_use_samples => unexplained_rise(model, state)?,
        None => return None,
    };
    let trust_old_peak = model.coverage != Coverage::Continuous && members == 1;
    let growth = state.samples.growth(&rise, model.now, trust_old_peak)?;
    let time = Duration::try_from_secs_f64(growth.seconds_to_refusal(state.limit.max)).ok()?;
    (time < HORIZON).then_some(Forecast { time, growth })
}

/// No workload grows, but there are ever more of them, as when each login leaves a process.
fn unexplained_rise(model: &Model, state: &LimitState) -> Option<Rise> {
    let spread = state.holders.as_ref().filter(|it| it.workloads > 1 && state.limit.used() >= 0.5);
    let of_orphans = spread.and_then(|holders| {
        let mut leaks = holders.leaks.clone();
        leaks.sort_unstable();
        let is_counted = |&at: &Moment| model.now - at >= model.config.observe.orphan_grace;
        let counted_until = leaks.iter().map(|&(at, _)| at).rfind(is_counted)?;
        state.samples.check(rise_of_leaks(&leaks, counted_until, model.now)?)
    });
    of_orphans.or_else(|| state.samples.rise(state.limit.used() >= NEARLY_FULL))
}
