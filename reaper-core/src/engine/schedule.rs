//! The core's timers, and when a snapshot is due.

use std::time::Duration;

use super::Core;
use crate::time::Moment;

const SNAPSHOT_WHEN_QUIET: Duration = Duration::from_secs(30);
const SNAPSHOT_WITH_ZOMBIES: Duration = Duration::from_secs(5);
const SHORTEST_SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);
/// By then an orphan has called setsid and exec, and one snapshot confirms its adoption.
const CONFIRM_AFTER: Duration = Duration::from_millis(60);

#[derive(Clone, Copy)]
pub enum Timer {
    /// The end of a batch of records.
    Drain,
    Review,
    /// The end of a pause in an action.
    Action,
    Checkpoint,
}

const ALL: [Timer; 4] = [Timer::Drain, Timer::Review, Timer::Action, Timer::Checkpoint];

#[derive(Default)]
pub struct Timers([Option<Moment>; ALL.len()]);

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Moment) {
        self.0[timer as usize] = Some(at);
    }

    pub fn set_unless_sooner(&mut self, timer: Timer, at: Moment) {
        self.set(timer, self.0[timer as usize].map_or(at, |earlier| earlier.min(at)));
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.0[timer as usize].is_some()
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.0.into_iter().flatten().min()
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Timer> {
        ALL.into_iter().find(|&timer| self.0[timer as usize].take_if(|at| *at <= now).is_some())
    }
}

impl Core {
    /// Whether a snapshot now keeps snapshots within one part in `parts` of a core.
    pub(super) fn can_afford_snapshot(&self, parts: u32) -> bool {
        let pause = self.updates.snapshot_cost * parts;
        let pause = pause.clamp(SHORTEST_SNAPSHOT_PAUSE, SNAPSHOT_WITH_ZOMBIES);
        self.model.now - self.updates.snapshot_tried_at >= pause
    }

    /// Whether an adoption or a gap has waited long enough for one.
    pub(super) fn is_snapshot_wanted(&self) -> bool {
        let is_ripe = |since| self.model.now - since >= CONFIRM_AFTER;
        self.can_afford_snapshot(50) && self.model.table.wants_snapshot_since().is_some_and(is_ripe)
    }

    pub(super) fn is_snapshot_due(&self) -> bool {
        let model = &self.model;
        let is_changing = self.has_dead() || self.pressure.needs_frequent_snapshots();
        let period = if is_changing { SNAPSHOT_WITH_ZOMBIES } else { SNAPSHOT_WHEN_QUIET };
        if model.now - self.updates.snapshot_tried_at >= period {
            return true;
        }
        let is_past_grace = |ended| model.now - ended >= model.config.observe.zombie_grace;
        let has_zombie_to_count = model.census.oldest_unconfirmed.is_some_and(is_past_grace);
        (has_zombie_to_count || model.workloads.cgroups.has_doubled())
            && self.can_afford_snapshot(50)
    }

    /// Whether only the passing of time could change the findings, and no such change is near.
    pub(super) fn is_at_rest(&self) -> bool {
        let model = &self.model;
        let mut running = model.workloads.iter().filter(|one| one.ended.is_none());
        !self.has_dead()
            && model.census.oldest_unconfirmed.is_none()
            && model.table.wants_snapshot_since().is_none()
            && !self.pressure.wants_snapshot
            && !self.deaths.is_waiting()
            && self.tracker.open().next().is_none()
            && running.all(|one| self.pressure.of(one.id).is_some_and(|gauge| gauge.is_steady()))
    }

    fn has_dead(&self) -> bool {
        let mut tallies = self.model.census.tallies();
        tallies.any(|tally| !tally.zombies.is_empty() || !tally.exiting.is_empty())
    }
}
