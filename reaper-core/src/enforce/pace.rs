//! How often the rules may act: the rate limit, whose turn it is, and the back-off after a failure.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Moment;

const MINUTE: Duration = Duration::from_secs(60);
const FIRST_BACK_OFF: Duration = Duration::from_secs(30);
const TURNS_ARE_KEPT_FOR: Duration = Duration::from_secs(3600);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// A checkpoint stores it, so that a restart lifts neither.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pace {
    /// When each action of the last minute was taken.
    recent: VecDeque<Moment>,
    /// By finding: when it may be tried again, and how long that wait was.
    failing: BTreeMap<String, (Moment, Duration)>,
    /// By cgroup, and by finding: when it last had an action.
    #[serde(default)]
    turns: BTreeMap<String, Moment>,
}

impl Pace {
    pub fn has_room(&self, max_per_minute: u32, now: Moment) -> bool {
        self.recent.iter().filter(|&&at| now - at < MINUTE).count() < max_per_minute as usize
    }

    /// How much longer, after a failure.
    pub fn rest_of(&self, finding: &str, now: Moment) -> Duration {
        self.failing.get(finding).map_or(Duration::ZERO, |&(until, _)| until - now)
    }

    /// The lowest is served first: the workload that has waited longest, and in it the finding.
    pub fn place_in_line(&self, cgroup: &str, finding: &str, leaked_at: Moment) -> [Moment; 2] {
        [cgroup, finding].map(|key| self.turns.get(key).map_or(leaked_at, |&at| at.max(leaked_at)))
    }

    pub fn note_turn(&mut self, cgroup: &str, finding: &str, now: Moment) {
        self.turns.retain(|_, &mut at| now - at < TURNS_ARE_KEPT_FOR);
        self.turns.extend([cgroup, finding].map(|key| (key.into(), now)));
    }

    /// Counts an action. After a failure, gives how long the finding now rests.
    pub fn note(&mut self, finding: &str, has_failed: bool, now: Moment) -> Option<Duration> {
        self.recent.retain(|&at| now - at < MINUTE);
        self.recent.push_back(now);
        self.failing.retain(|_, &mut (until, _)| now - until < LONGEST_BACK_OFF);
        let earlier = self.failing.remove(finding);
        has_failed.then(|| {
            let wait = earlier
                .map_or(FIRST_BACK_OFF, |(_, wait)| wait.saturating_mul(2).min(LONGEST_BACK_OFF));
            self.failing.insert(finding.into(), (now + wait, wait));
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(0) + Duration::from_secs(seconds)
    }

    #[test]
    fn an_action_counts_for_a_minute() {
        let mut pace = Pace::default();
        assert!(!pace.has_room(0, at(0)));
        pace.note("f-1", false, at(0));
        pace.note("f-2", true, at(20));
        assert!(!pace.has_room(2, at(59)) && pace.has_room(3, at(59)));
        assert!(pace.has_room(2, at(60)) && !pace.has_room(1, at(60)));
    }

    #[test]
    fn the_wait_doubles_up_to_an_hour_and_a_success_clears_it() {
        let (mut pace, mut now) = (Pace::default(), 0);
        for wait in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
            assert_eq!(pace.note("f-1", true, at(now)), Some(Duration::from_secs(wait)));
            now += wait;
            assert!(pace.rest_of("f-2", at(now - 1)).is_zero());
            assert_eq!([now - 1, now].map(|now| pace.rest_of("f-1", at(now)).as_secs()), [1, 0]);
        }
        assert_eq!(pace.note("f-1", false, at(now)), None);
        assert_eq!(pace.note("f-1", true, at(now)), Some(FIRST_BACK_OFF));
    }
}
