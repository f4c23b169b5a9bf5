//! When a routine review is due. One costs time for each process, also for those that have not changed.

use std::time::Duration;

use super::Core;
use super::schedule::Timer;
use crate::time::Moment;

const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const USUAL_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_SETTLED: Duration = Duration::from_secs(30);
/// A process that has just exited is usually reaped by the next tick.
const TICKS_TO_TAKE_NOTICE: u32 = 3;
/// The pause after a routine review is this many times its cost. The second holds with no news.
const PAUSE_PER_COST: u32 = 30;
const SETTLED_PAUSE_PER_COST: u32 = 1000;
/// Long enough for the first look at a new orphan.
const NEWS_COUNT_FOR: Duration = Duration::from_secs(4);
/// How many reviews in a row are left out while nothing happens at all.
const SKIPPED_AT_REST: u32 = 4;

#[derive(Default)]
pub struct ReviewPace {
    /// Of the latest routine review.
    cost: Duration,
    /// The CPU clock when it began, until a reading from after its end has given its cost.
    cpu_before: Option<Duration>,
    ended_at: Moment,
    events_at_last: u64,
    skips_left: u32,
    unreaped_at_last: i64,
    /// For how many ticks in a row the number of the dead has not been that.
    ticks_with_other_dead: u32,
    /// It rises with whatever a review should look at soon.
    news_count: u64,
    news_at: Moment,
}

impl Core {
    /// Something has changed that no record shows.
    pub(super) fn note_news(&mut self) {
        self.pace.skips_left = 0;
        self.pace.news_at = self.model.now;
    }

    /// Says whether to review now. If not, it sets the timer again.
    pub(super) fn is_review_due(&mut self) -> bool {
        let count = self.counters.alarms + self.model.workloads.made() + self.totals.lost;
        if std::mem::replace(&mut self.pace.news_count, count) != count {
            self.pace.news_at = self.model.now;
        }
        self.pace.ticks_with_other_dead = match self.counters.unreaped == self.pace.unreaped_at_last
        {
            true => 0,
            false => self.pace.ticks_with_other_dead.saturating_add(1),
        };
        let is_resting = self.pace.skips_left > 0 && self.pace.events_at_last == self.totals.events;
        if is_resting || self.can_review_wait() {
            self.pace.skips_left = self.pace.skips_left.saturating_sub(1);
            self.set_review_timer();
            return false;
        }
        self.pace.events_at_last = self.totals.events;
        true
    }

    pub(super) fn pace_after_review(&mut self, cpu_before: Duration) {
        self.pace.cpu_before = Some(cpu_before);
        self.pace.ended_at = self.model.now;
        self.pace.unreaped_at_last = self.counters.unreaped;
        self.pace.ticks_with_other_dead = 0;
        self.pace.skips_left = if self.is_at_rest() { SKIPPED_AT_REST } else { 0 };
        self.set_review_timer();
    }

    /// For each new reading of the clocks. The last step of a review comes after the one before.
    pub(super) fn note_review_cost(&mut self) {
        if let Some(before) = self.pace.cpu_before.take() {
            self.pace.cost = self.cpu.saturating_sub(before);
            self.timers.set(Timer::Review, self.pace.ended_at + self.review_period());
        }
    }

    pub(super) fn set_review_timer(&mut self) {
        self.timers.set(Timer::Review, self.model.now + self.review_period());
    }

    fn review_period(&self) -> Duration {
        let period = (self.shorter_grace() / 2).clamp(SHORTEST_PERIOD, USUAL_PERIOD);
        (self.pace.cost * PAUSE_PER_COST).clamp(period, LONGEST_PERIOD)
    }

    pub(super) fn shorter_grace(&self) -> Duration {
        let observe = self.model.config.observe;
        observe.zombie_grace.min(observe.orphan_grace)
    }

    /// A new leak is then found later, by less than its grace.
    fn can_review_wait(&self) -> bool {
        let (model, observe) = (&self.model, self.model.config.observe);
        let may_have_new_zombie = model.census.oldest_unconfirmed.is_some()
            || self.pace.ticks_with_other_dead >= TICKS_TO_TAKE_NOTICE;
        let longest = match may_have_new_zombie {
            true => LONGEST_PERIOD.min(self.shorter_grace() * 2 / 3),
            false => LONGEST_SETTLED.min(observe.orphan_grace / 2).min(observe.zombie_grace * 2),
        };
        let pause = longest.min(self.pace.cost * SETTLED_PAUSE_PER_COST);
        // Refusals from before the daemon are judged once the first zombies count.
        let is_starting = model.now - model.started < observe.zombie_grace + LONGEST_PERIOD;
        model.now - self.pace.ended_at + self.review_period() <= pause
            && !is_starting
            && model.now - self.pace.news_at >= NEWS_COUNT_FOR
            && !self.pressure.is_pressing()
            && !self.deaths.is_waiting()
            && self.tracker.open().count() == self.tracker.current().count()
    }

    /// Whether only the passing of time could change the findings, and no such change is near.
    fn is_at_rest(&self) -> bool {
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
}
