//! `pid-pressure`: forks are being refused, or will be within a day.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::forecast::{Growth, History, leak_trend};
use super::leaks::Leaks;
use super::{Case, Finding, Scene, Sight, holders};
use crate::clock::{Moment, time_of_day};
use crate::duration::brief;
use crate::lineage::WorkloadId;
use crate::report::{Kind, Severity};
use crate::workload::limits::Reading;

const REFUSALS_COUNT_FOR: Duration = Duration::from_secs(300);
const WARN_WITHIN: Duration = Duration::from_secs(86_400);
const CRITICAL_WITHIN: Duration = Duration::from_secs(3600);
/// No forecast reaches further.
const HORIZON: Duration = Duration::from_secs(365 * 86_400);
const NEARLY_FULL: f64 = 0.8;
/// While the oldest leaks go away again, their arrival says nothing about growth.
const HOLD_OFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pressure(FxHashMap<WorkloadId, Gauge>);

/// One workload's use of its limit.
pub struct Gauge {
    pub reading: Reading,
    /// Never falls, even if the cgroup is made anew.
    pub refused: u64,
    pub time_to_refusal: Option<Duration>,
    pub read_at: Moment,
    tasks: u64,
    changed_at: Moment,
    history: History,
    refusals: Option<Refusals>,
    first_read_at: Moment,
    oldest_leak: Option<Moment>,
    held_off_until: Moment,
}

/// A run of refused forks with no pause of five minutes.
#[derive(Clone, Copy)]
struct Refusals {
    count: u64,
    /// `None` if they began before we looked.
    since: Option<Moment>,
    latest: Moment,
}

impl Pressure {
    pub fn of(&self, workload: WorkloadId) -> Option<&Gauge> {
        self.0.get(&workload)
    }

    pub fn forget(&mut self, workload: WorkloadId) -> Option<Gauge> {
        self.0.shrink_to(self.0.len() * 4);
        self.0.remove(&workload)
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
        let gauge = self.0.entry(workload).or_insert_with(|| Gauge {
            reading: Reading {
                refused: if is_new { 0 } else { reading.refused },
                ..reading.clone()
            },
            refused: if is_new { 0 } else { reading.refused },
            time_to_refusal: None,
            read_at: at,
            tasks: reading.tasks.unwrap_or(counted),
            changed_at: if is_new { at } else { Moment(0) },
            history: History::default(),
            refusals: None,
            first_read_at: at,
            oldest_leak: None,
            held_off_until: Moment(0),
        });
        let rise = reading.refused.saturating_sub(gauge.reading.refused);
        gauge.refusals = gauge.refusals.filter(|run| at - run.latest < REFUSALS_COUNT_FOR);
        if rise > 0 {
            let run =
                gauge.refusals.get_or_insert(Refusals { count: 0, since: Some(at), latest: at });
            (run.count, run.latest) = (run.count + rise, at);
        }
        let tasks = reading.tasks.unwrap_or(counted);
        if std::mem::replace(&mut gauge.tasks, tasks) != tasks || rise > 0 {
            gauge.changed_at = at;
        }
        gauge.history.record(at, gauge.tasks, reading.peak);
        (gauge.refused, gauge.reading, gauge.read_at) = (gauge.refused + rise, reading, at);
    }

    /// Adds to the findings, and makes critical those whose processes hold the PIDs.
    pub(super) fn find(
        &mut self,
        scene: &Scene<'_>,
        findings: &mut Vec<Finding>,
        strays: &FxHashMap<WorkloadId, Leaks>,
    ) {
        let mut own: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, finding) in findings.iter().enumerate() {
            own.entry(finding.workload).or_default().push(index);
        }
        let mut by_limit: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&id, gauge) in &mut self.0 {
            gauge.time_to_refusal = None;
            let Some((workload, tally)) = scene.workloads.get(id).zip(scene.census.of(id)) else {
                continue;
            };
            let own = own.remove(&id).unwrap_or_default();
            // A tree whose output is held may be in another finding too.
            let leaking = own
                .iter()
                .map(|&index| &findings[index])
                .filter(|one| one.report.kind != Kind::OutputHeld);
            let leaks: Vec<_> =
                leaking.map(|finding| &finding.leaks).chain(strays.get(&id)).collect();
            // Only a snapshot confirms a zombie, while the news of an orphan comes at once.
            let known_until = if tally.zombies.is_empty() { scene.now } else { scene.looked_at };
            let growth = gauge.growth(scene, &leaks, known_until);
            let limit = gauge.reading.limit.cgroup.clone();
            by_limit.entry(limit).or_default().push((
                Case { scene, workload, tally },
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
                sharers.iter().map(|(case, gauge, ..)| (gauge.tasks, case.workload.id)).max();
            for (case, gauge, growth, own) in sharers {
                let refusals = match gauge.reading.limit.cgroup {
                    Some(_) => {
                        refusals.filter(|_| largest == Some((gauge.tasks, case.workload.id)))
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
                let found = gauge.finding(case, refusals, growth, findings, &own);
                findings.extend(found);
            }
        }
    }
}

impl Gauge {
    /// Whether it can be read less often. Threads come and go with no event.
    pub fn is_steady(&self) -> bool {
        self.read_at - self.changed_at >= Duration::from_secs(10) && self.time_to_refusal.is_none()
    }

    fn growth(
        &mut self,
        scene: &Scene<'_>,
        sources: &[&Leaks],
        known_until: Moment,
    ) -> Option<Growth> {
        let counted_until =
            sources.iter().flat_map(|leaks| &leaks.counted).map(|&(at, _)| at).max();
        let mut leaks: Vec<_> = sources.iter().flat_map(|leaks| leaks.all()).collect();
        leaks.sort_unstable();
        let oldest = leaks.first().map(|&(at, _)| at);
        if std::mem::replace(&mut self.oldest_leak, oldest)
            .is_some_and(|former| Some(former) < oldest)
        {
            self.held_off_until = scene.now + HOLD_OFF;
        }
        self.judge_old_refusals(scene, leaks.iter().map(|(_, tasks)| tasks).sum());

        let limit = &self.reading.limit;
        let trend = counted_until
            .filter(|_| scene.now >= self.held_off_until)
            .and_then(|counted_until| leak_trend(&leaks, counted_until, known_until));
        let trend =
            trend.or_else(|| self.history.trend(limit.share(limit.current) >= NEARLY_FULL))?;
        self.history.growth(&trend, scene.now, scene.sight != Sight::History)
    }

    /// The kernel does not say when. They are taken as recent if their cause is still there.
    fn judge_old_refusals(&mut self, scene: &Scene<'_>, leaked: u64) {
        let limit = &self.reading.limit;
        let is_early =
            scene.now - self.first_read_at < scene.observe.zombie_grace + Duration::from_secs(10);
        let is_likely = limit.share(limit.current) >= 0.95 || limit.share(leaked) >= 0.2;
        if is_early && is_likely && self.refused > self.refusals.map_or(0, |run| run.count) {
            let latest = self.refusals.map_or(self.first_read_at, |run| run.latest);
            self.refusals = Some(Refusals { count: self.refused, since: None, latest });
        }
    }

    fn finding(
        &self,
        case: Case<'_>,
        refusals: Option<Refusals>,
        growth: Option<Growth>,
        findings: &mut [Finding],
        own: &[usize],
    ) -> Option<Finding> {
        let time = self.time_to_refusal.filter(|&time| time < WARN_WITHIN)?;
        let limit = &self.reading.limit;
        let leak = own.iter().copied().max_by_key(|&index| findings[index].leaks.tasks());
        let leak =
            leak.filter(|&index| holders::explains(&findings[index], self.tasks, growth.is_some()));
        let mut finding = holders::finding(case, limit, leak.map(|index| &findings[index]))?;
        let report = &mut finding.report;
        report.severity =
            if time < CRITICAL_WITHIN { Severity::Critical } else { Severity::Warning };
        report.headline = match refusals {
            Some(Refusals { count, since: Some(since), .. })
                if case.scene.sight == Sight::History =>
            {
                format!("forks are being refused: {count} since {}", time_of_day(&since.rfc3339()))
            }
            Some(_) => format!("forks have been refused: {} so far", refusals?.count),
            None if time.as_secs() == 0 => "forks are about to be refused".into(),
            None => format!("forks will be refused in about {}", brief(time)),
        };
        // At the limit the floor stops rising, and what it falls behind by is no burst.
        let steps = if refusals.is_some() { 4.0 } else { 1.0 };
        let burst = growth
            .filter(|growth| growth.burst > growth.rate * (growth.period * steps + 1.0) + 2.0);
        let burst = burst.map_or(String::new(), |growth| {
            format!("A launch needs about {:.0} tasks; ", growth.burst)
        });
        report.summary += &format!(" {burst}{} are free.", limit.free());
        if let Some(growth) = growth.filter(|_| refusals.is_none()) {
            report.summary += &format!(" It grows by {}.", holders::rate(growth.rate));
        }
        if let Some(leak) = leak.map(|index| &mut findings[index].report) {
            leak.severity = leak.severity.max(report.severity);
        }
        Some(finding)
    }
}
