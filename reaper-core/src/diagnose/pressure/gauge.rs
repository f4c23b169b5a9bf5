//! One workload's tasks over time, and the limits that it is under.

use std::collections::VecDeque;
use std::time::Duration;

use super::samples::Samples;
use crate::time::Moment;
use crate::workload::limits::{Limit, LimitKey};

const MAX_SHRINKS: usize = 5;
/// However quickly leaked processes have been going, they may pause for so long.
const SHORTEST_PAUSE: Duration = Duration::from_secs(15);
const PRESSING_WITHIN: Duration = Duration::from_secs(3600);

pub struct Gauge {
    /// The one that it is heading for, or else the one with the least room.
    pub(super) limit: Limit,
    pub tasks: u64,
    pub time_to_refusal: Option<Duration>,
    /// An ignore entry hides the finding about that.
    pub is_hidden: bool,
    pub read_at: Moment,
    /// Those of its cgroups, and the host's.
    pub(super) limits: Vec<LimitKey>,
    pub(super) samples: Samples,
    pub(super) changed_at: Moment,
    oldest_leak: Option<Moment>,
    /// When its oldest leaked process went away, the latest last.
    shrinks: VecDeque<Moment>,
}

impl Gauge {
    pub(super) fn new(limit: Limit, tasks: u64, samples: Samples, changed_at: Moment) -> Self {
        Self {
            limit,
            tasks,
            time_to_refusal: None,
            is_hidden: false,
            read_at: changed_at,
            limits: Vec::new(),
            samples,
            changed_at,
            oldest_leak: None,
            shrinks: VecDeque::new(),
        }
    }

    pub(super) fn record(&mut self, tasks: u64, at: Moment) {
        if tasks != self.tasks {
            self.changed_at = at;
        }
        self.samples.record(at, tasks, None);
        self.tasks = tasks;
        self.read_at = at;
    }

    /// The host's limit is worth a word only when the workload is heading for it.
    pub fn notable_limit(&self) -> Option<&Limit> {
        Some(&self.limit).filter(|limit| !limit.is_hosts() || self.time_to_refusal.is_some())
    }

    /// Whether it can be read less often. Threads come and go with no event.
    pub fn is_steady(&self) -> bool {
        self.read_at - self.changed_at >= Duration::from_secs(10) && self.time_to_refusal.is_none()
    }

    pub(super) fn is_pressing(&self) -> bool {
        self.time_to_refusal.is_some_and(|time| time <= PRESSING_WITHIN)
            || (self.limit.used() >= 0.5 && !self.is_steady())
    }

    pub(super) fn note_oldest_leak(&mut self, oldest: Option<Moment>, now: Moment) {
        let former = std::mem::replace(&mut self.oldest_leak, oldest);
        if former.is_some_and(|former| oldest.is_none_or(|oldest| former < oldest)) {
            if self.shrinks.len() == MAX_SHRINKS {
                self.shrinks.pop_front();
            }
            self.shrinks.push_back(now);
        }
    }

    /// Samples from before this show what was cleaned up, and no burst.
    pub(super) fn shrank_at(&self) -> Moment {
        self.shrinks.back().copied().unwrap_or_default()
    }

    /// If its leaked processes keep going away again: how soon the next will.
    pub(super) fn next_shrink_within(&self, now: Moment) -> Option<Duration> {
        let pauses = self.shrinks.iter().zip(self.shrinks.iter().skip(1)).map(|(&a, &b)| b - a);
        // One clean-up can take a few seconds, and so a few reviews.
        let has_repeated = self.shrank_at() - *self.shrinks.front()? >= Duration::from_secs(3);
        let longest = pauses.max()?.max(SHORTEST_PAUSE) * 2;
        (has_repeated && now - self.shrank_at() <= longest).then_some(longest)
    }
}
