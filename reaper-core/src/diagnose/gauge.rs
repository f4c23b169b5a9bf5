//! One workload's use of its PID limit, over time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecast::{Growth, Samples, leak_trend};
use super::leaks::Leaks;
use super::{Coverage, Model};
use crate::ids::WorkloadId;
use crate::time::Moment;
use crate::workload::limits::Reading;

const REFUSALS_COUNT_FOR: Duration = Duration::from_secs(300);
const NEARLY_FULL: f64 = 0.8;
/// While the oldest leaks go away again, their arrival says nothing about growth.
const PAUSE_AFTER_SHRINKING: Duration = Duration::from_secs(30);

pub struct Gauge {
    pub reading: Reading,
    /// Never falls, even if the cgroup is made anew.
    pub refused: u64,
    pub time_to_refusal: Option<Duration>,
    pub read_at: Moment,
    pub(super) tasks: u64,
    pub(super) refusals: Option<Refusals>,
    changed_at: Moment,
    samples: Samples,
    first_read_at: Moment,
    oldest_leak: Option<Moment>,
    paused_until: Moment,
}

/// A run of refused forks with no pause of five minutes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Refusals {
    pub count: u64,
    /// `None` if they began while reaper was not watching.
    pub since: Option<Moment>,
    latest: Moment,
}

/// What a forecast needs to carry on after a restart.
#[derive(Serialize, Deserialize)]
pub struct StoredGauge {
    pub workload: WorkloadId,
    read_at: Moment,
    /// The kernel's count.
    refused: u64,
    refusals: Option<Refusals>,
    samples: Samples,
}

impl Gauge {
    /// `is_new` says that all of the workload's life has been watched.
    pub(super) fn new(reading: &Reading, counted: u64, is_new: bool, at: Moment) -> Self {
        let refused = if is_new { 0 } else { reading.refused };
        Self {
            reading: Reading { refused, ..reading.clone() },
            refused,
            time_to_refusal: None,
            read_at: at,
            tasks: reading.tasks.unwrap_or(counted),
            refusals: None,
            changed_at: if is_new { at } else { Moment(0) },
            samples: Samples::default(),
            first_read_at: at,
            oldest_leak: None,
            paused_until: Moment(0),
        }
    }

    /// Call on a new gauge, before its first [`Self::record`].
    pub(super) fn carry_on_from(&mut self, stored: StoredGauge) {
        let now = self.read_at;
        self.samples = stored.samples.within_bounds(now);
        // After a longer gap, the refusals in it may be long past, and are judged as at a first start.
        if now - stored.read_at >= REFUSALS_COUNT_FOR {
            return;
        }
        self.refusals = stored.refusals.filter(|run| run.count <= self.refused);
        if let rise @ 1.. = self.refused.saturating_sub(stored.refused) {
            let run = self.refusals.get_or_insert(Refusals { count: 0, since: None, latest: now });
            run.count = run.count.saturating_add(rise);
            run.latest = now;
        }
        // It is known when the refusals so far happened, so none is to be judged as recent.
        self.first_read_at = Moment(0);
    }

    /// `None` if it has nothing that a new gauge would lack.
    pub(super) fn to_stored(&self, workload: WorkloadId) -> Option<StoredGauge> {
        (self.refused > 0 || !self.samples.is_flat()).then(|| StoredGauge {
            workload,
            read_at: self.read_at,
            refused: self.reading.refused,
            refusals: self.refusals,
            samples: self.samples.clone(),
        })
    }

    /// `counted` stands in where no cgroup counts the workload's tasks.
    pub(super) fn record(&mut self, reading: Reading, counted: u64, at: Moment) {
        let rise = reading.refused.saturating_sub(self.reading.refused);
        self.refusals.take_if(|run| at - run.latest >= REFUSALS_COUNT_FOR);
        if rise > 0 {
            let run =
                self.refusals.get_or_insert(Refusals { count: 0, since: Some(at), latest: at });
            run.count += rise;
            run.latest = at;
        }
        let tasks = reading.tasks.unwrap_or(counted);
        if tasks != self.tasks || rise > 0 {
            self.changed_at = at;
        }
        self.samples.record(at, tasks, reading.peak);
        self.tasks = tasks;
        self.refused += rise;
        self.reading = reading;
        self.read_at = at;
    }

    /// Whether it can be read less often. Threads come and go with no event.
    pub fn is_steady(&self) -> bool {
        self.read_at - self.changed_at >= Duration::from_secs(10) && self.time_to_refusal.is_none()
    }

    pub(super) fn growth(
        &mut self,
        model: &Model,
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
            self.paused_until = model.now + PAUSE_AFTER_SHRINKING;
        }
        self.judge_old_refusals(model, leaks.iter().map(|(_, tasks)| tasks).sum());

        let limit = &self.reading.limit;
        let trend = counted_until
            .filter(|_| model.now >= self.paused_until)
            .and_then(|counted_until| leak_trend(&leaks, counted_until, known_until));
        let trend =
            trend.or_else(|| self.samples.trend(limit.share(limit.current) >= NEARLY_FULL))?;
        self.samples.growth(&trend, model.now, model.coverage != Coverage::Continuous)
    }

    /// The kernel does not say when. They are taken as recent if their cause is still there.
    fn judge_old_refusals(&mut self, model: &Model, leaked: u64) {
        let limit = &self.reading.limit;
        let is_early = self.first_read_at > Moment(0)
            && model.now - self.first_read_at
                < model.config.observe.zombie_grace + Duration::from_secs(10);
        let is_likely = limit.share(limit.current) >= 0.95 || limit.share(leaked) >= 0.2;
        if is_early && is_likely && self.refused > self.refusals.map_or(0, |run| run.count) {
            let latest = self.refusals.map_or(self.first_read_at, |run| run.latest);
            self.refusals = Some(Refusals { count: self.refused, since: None, latest });
        }
    }
}
