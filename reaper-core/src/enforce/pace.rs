//! How often the rules may act: the rate limit, and the back-off after a failure.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Moment;

const MINUTE: Duration = Duration::from_secs(60);
const FIRST_BACK_OFF: Duration = Duration::from_secs(30);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// A checkpoint stores it, so that a restart lifts neither.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pace {
    /// When each action of the last minute was taken.
    recent: VecDeque<Moment>,
    /// By finding: when it may be tried again, and how long that wait was.
    failing: BTreeMap<String, (Moment, Duration)>,
}

impl Pace {
    pub fn has_room(&self, max_per_minute: u32, now: Moment) -> bool {
        self.recent.iter().filter(|&&at| now - at < MINUTE).count() < max_per_minute as usize
    }

    pub fn is_resting(&self, finding: &str, now: Moment) -> bool {
        self.failing.get(finding).is_some_and(|&(until, _)| now < until)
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
            assert!(pace.is_resting("f-1", at(now - 1)) && !pace.is_resting("f-2", at(now - 1)));
            assert!(!pace.is_resting("f-1", at(now)));
        }
        assert_eq!(pace.note("f-1", false, at(now)), None);
        assert_eq!(pace.note("f-1", true, at(now)), Some(FIRST_BACK_OFF));
    }
}
