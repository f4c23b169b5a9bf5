//! One limit over time: its use, its refusals, and what held it then.
//! It outlives the containers and sessions below it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::super::Model;
use super::holders::Holders;
use super::samples::Samples;
use crate::ids::WorkloadId;
use crate::time::Moment;
use crate::workload::limits::Limit;

pub(super) const REFUSALS_COUNT_FOR: Duration = Duration::from_secs(300);
/// A look at the holders tells what filled the limit if it is no older than this.
const HOLDERS_COUNT_FOR: Duration = Duration::from_secs(12);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LimitState {
    pub limit: Limit,
    pub samples: Samples,
    pub refusals: Option<Refusals>,
    /// What the finding about those refusals last said.
    pub blamed: Option<Holders>,
    /// Several tenants have been under it.
    #[serde(default)]
    pub is_shared: bool,
    /// Who has filled it then, and with how many tasks. The worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub growers: Vec<(WorkloadId, u64)>,
    /// An ignore entry hid the latest finding about it.
    #[serde(skip)]
    pub is_hidden: bool,
    /// From before reaper looked. The kernel does not say when.
    #[serde(skip)]
    pub old_refusals: u64,
    /// A fork has been refused since `blamed` was chosen.
    #[serde(skip)]
    pub has_news: bool,
    /// The fullest of the latest looks.
    #[serde(skip)]
    pub holders: Option<Holders>,
    /// Of a limit that snapshots tell of. Others are listed by the gauges.
    #[serde(skip)]
    pub sighted_members: Vec<WorkloadId>,
    #[serde(skip)]
    pub is_unreadable: bool,
}

/// A run of refused forks with no pause of five minutes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Refusals {
    pub count: u64,
    /// `None` if they began while reaper was not watching.
    pub since: Option<Moment>,
    pub latest: Moment,
}

impl LimitState {
    pub fn new(limit: Limit) -> Self {
        Self {
            limit,
            samples: Samples::default(),
            refusals: None,
            blamed: None,
            is_shared: false,
            growers: Vec::new(),
            is_hidden: false,
            old_refusals: 0,
            has_news: false,
            holders: None,
            sighted_members: Vec::new(),
            is_unreadable: false,
        }
    }

    pub fn record(&mut self, limit: Limit, peak: Option<u64>, at: Moment) {
        self.samples.record(at, limit.current, peak);
        self.limit = limit;
        self.is_unreadable = false;
    }

    pub fn add_refusals(&mut self, count: u64, since: Option<Moment>, now: Moment) {
        self.forget_the_past(now);
        let run = self.refusals.get_or_insert(Refusals { count: 0, since, latest: now });
        run.count = run.count.saturating_add(count);
        run.latest = now;
        self.has_news = true;
    }

    pub fn forget_the_past(&mut self, now: Moment) {
        if self.refusals.take_if(|run| now - run.latest >= REFUSALS_COUNT_FOR).is_some() {
            self.blamed = None;
        }
        if self.limit.used() < 0.5 {
            self.holders.take_if(|holders| now - holders.at > HOLDERS_COUNT_FOR);
        }
    }

    pub fn offer(&mut self, new: Holders) {
        let is_better = |old: &Holders| {
            (new.has_grown(), new.tasks) >= (old.has_grown(), old.tasks)
                || (!self.has_news && new.at - old.at > HOLDERS_COUNT_FOR / 4)
        };
        if self.recent_holders(new.at).is_none_or(is_better) {
            self.holders = Some(new);
        }
    }

    /// Whoever grows is to blame, however much the others hold.
    pub fn holders_among(&self, model: &Model, members: &[WorkloadId]) -> Option<Holders> {
        let grower = self.growers.first();
        let of_grower = grower.and_then(|&(id, _)| Holders::of_workload(model, &self.limit, id));
        let holders = of_grower.or_else(|| Holders::of(model, &self.limit, members))?;
        Some(Holders { top: self.top_holders(model, members, &[]), ..holders })
    }

    pub fn has_just_refused(&self, now: Moment) -> bool {
        self.refusals.is_some_and(|run| now - run.latest <= HOLDERS_COUNT_FOR)
    }

    pub fn recent_holders(&self, now: Moment) -> Option<&Holders> {
        self.holders.as_ref().filter(|holders| now - holders.at <= HOLDERS_COUNT_FOR)
    }
}
