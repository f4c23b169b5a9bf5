//! The core's timers, and when a snapshot is due.

use std::time::Duration;

use super::Core;
use crate::time::Moment;

const SNAPSHOT_WHEN_QUIET: Duration = Duration::from_secs(30);
const SNAPSHOT_WITH_ZOMBIES: Duration = Duration::from_secs(5);
const SHORTEST_SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);
/// By then an orphan has called setsid and exec, and one snapshot confirms its adoption.
const CONFIRM_AFTER: Duration = Duration::from_millis(60);
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// The pause after a snapshot that can wait is this many times its cost.
const PAUSE_PER_COST: u32 = 1500;
/// How far snapshots that confirm adoptions may run ahead of those pauses.
const CONFIRMING_CREDIT: Duration = Duration::from_secs(60);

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
        let (now, table) = (self.model.now, &self.model.table);
        let Some(since) = table.wants_snapshot_since() else { return false };
        let is_prompt = || {
            self.updates.snapshots_paid_until - now < CONFIRMING_CREDIT
                || table.is_in_gap()
                || table.has_pending_orphan_of_a_failure()
        };
        self.can_afford_snapshot(50)
            && now - since >= CONFIRM_AFTER
            && (now - since >= CONFIRM_WITHIN.min(self.shorter_grace() / 3) || is_prompt())
    }

    /// A few adoptions are confirmed at once. In a stream of them each waits, and an orphan that
    /// ends meanwhile needs no snapshot.
    pub(super) fn pay_for_wanted_snapshot(&mut self) {
        let (now, updates) = (self.model.now, &mut self.updates);
        let pause = updates.snapshot_cost * PAUSE_PER_COST;
        let paid_until = now.max(updates.snapshots_paid_until) + pause;
        updates.snapshots_paid_until = paid_until.min(now + CONFIRMING_CREDIT * 2);
    }

    pub(super) fn is_snapshot_due(&self) -> bool {
        let model = &self.model;
        if model.now - self.updates.snapshot_tried_at >= self.snapshot_period() {
            return true;
        }
        let is_past_grace = |ended| model.now - ended >= model.config.observe.zombie_grace;
        let has_zombie_to_count = model.census.oldest_unconfirmed.is_some_and(is_past_grace);
        let has_exit_to_judge =
            model.census.tallies().flat_map(|tally| &tally.exiting).any(|&key| {
                let due = model.table.get(key).and_then(|one| one.exiting_since());
                let due = due.map(|since| since + model.config.observe.orphan_grace);
                due.is_some_and(|due| model.snapshot_at < due && due <= model.now)
            });
        (has_zombie_to_count || has_exit_to_judge || model.workloads.cgroups.has_doubled())
            && self.can_afford_snapshot(50)
    }

    fn snapshot_period(&self) -> Duration {
        // No record tells of a thaw, which a rule may be waiting for.
        let awaits_thaw =
            self.model.census.tallies().any(|one| one.is_partly_frozen && !one.orphans.is_empty());
        if !self.has_dead() && !awaits_thaw && !self.pressure.needs_frequent_snapshots() {
            return SNAPSHOT_WHEN_QUIET;
        }
        if self.pressure.is_pressing() {
            return SNAPSHOT_WITH_ZOMBIES;
        }
        let pause = self.updates.snapshot_cost * PAUSE_PER_COST;
        pause.clamp(SNAPSHOT_WITH_ZOMBIES, SNAPSHOT_WHEN_QUIET)
    }

    pub(super) fn has_dead(&self) -> bool {
        let mut tallies = self.model.census.tallies();
        tallies.any(|tally| !tally.zombies.is_empty() || !tally.exiting.is_empty())
    }
}
