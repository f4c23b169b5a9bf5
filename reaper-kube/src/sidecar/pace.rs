//! Decides which notice to post next, if any.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use reaper_core::views::Notice;

/// For the whole node: so many at once, and then one in each period.
const BURST: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);
/// For one Event.
const SHORTEST_GAP: Duration = Duration::from_secs(30);
/// The API server drops an Event after an hour.
const RENEW_EVERY: Duration = Duration::from_secs(1800);
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// The rate limit bounds its tables too.
#[derive(Default)]
pub struct Pace {
    /// When the whole burst is free again.
    rested_at: Option<Instant>,
    posts: HashMap<String, Post>,
    namespaces: HashMap<String, Instant>,
}

struct Post {
    tried_at: Instant,
    /// The highest that the API server has taken.
    rank: Option<u64>,
    count: i32,
}

impl Pace {
    /// With the Event's count. It is not given again at once, whatever comes of it.
    pub fn next(&mut self, notices: &[Notice], now: Instant) -> Option<(Notice, i32)> {
        self.posts.retain(|_, post| now - post.tried_at < FORGET_AFTER);
        self.namespaces.retain(|_, served| now - *served < FORGET_AFTER);
        let rested_at = self.rested_at.unwrap_or(now).max(now) + PERIOD;
        if rested_at - now > PERIOD * BURST {
            return None;
        }
        // Namespaces take turns, so that one's flood delays no other's news.
        let turn = |notice: &&Notice| {
            let is_new = !self.posts.contains_key(&notice.key);
            (self.namespaces.get(&notice.namespace), Reverse(is_new))
        };
        let notice = notices.iter().filter(|one| self.is_due(one, now)).min_by_key(turn)?.clone();
        self.rested_at = Some(rested_at);
        self.namespaces.insert(notice.namespace.clone(), now);
        let first = Post { tried_at: now, rank: None, count: 0 };
        let post = self.posts.entry(notice.key.clone()).or_insert(first);
        post.tried_at = now;
        let count = post.count.saturating_add(1);
        Some((notice, count))
    }

    pub fn note_posted(&mut self, notice: &Notice) {
        if let Some(post) = self.posts.get_mut(&notice.key) {
            post.rank = post.rank.max(Some(notice.rank));
            post.count = post.count.saturating_add(1);
        }
    }

    fn is_due(&self, notice: &Notice, now: Instant) -> bool {
        let Some(post) = self.posts.get(&notice.key) else { return true };
        let age = now - post.tried_at;
        let is_news = post.rank < Some(notice.rank);
        (is_news && age >= SHORTEST_GAP) || (notice.is_open && age >= RENEW_EVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(namespace: &str, key: usize, rank: u64) -> Notice {
        let (namespace, key) = (namespace.into(), format!("{namespace}{key}"));
        Notice { namespace, key, rank, is_open: true, ..Notice::default() }
    }

    /// The second and the key of each post.
    fn run(
        seconds: u64,
        notices: impl Fn(u64) -> Vec<Notice>,
        is_up: fn(u64) -> bool,
    ) -> Vec<(u64, String)> {
        let (mut pace, mut posts, start) = (Pace::default(), Vec::new(), Instant::now());
        for second in 0..seconds {
            let (notices, now) = (notices(second), start + Duration::from_secs(second));
            while let Some((notice, _)) = pace.next(&notices, now) {
                if is_up(second) {
                    pace.note_posted(&notice);
                    posts.push((second, notice.key));
                }
            }
        }
        posts
    }

    #[test]
    fn a_finding_is_posted_when_it_opens_gets_worse_or_would_expire() {
        let ranks = |second| vec![notice("shop", 0, [1, 2, 1, 2][second as usize / 100 % 4])];
        let seconds: Vec<_> = run(2000, ranks, |_| true).iter().map(|post| post.0).collect();
        assert_eq!(seconds, [0, 100, 1900]);
    }

    #[test]
    fn a_post_that_failed_is_tried_again() {
        assert_eq!(
            run(100, |_| vec![notice("shop", 0, 1)], |second| second > 40),
            [(60, "shop0".into())]
        );
    }

    #[test]
    fn a_flood_is_held_to_the_rate_and_delays_no_other_namespace() {
        let flood = |second| {
            let quiet = (second >= 55).then(|| notice("quiet", 0, 1));
            (0..300).map(|key| notice("loud", key, second)).chain(quiet).collect()
        };
        let posts = run(101, flood, |_| true);
        assert_eq!(posts.len(), 60);
        assert!(posts.contains(&(60, "quiet0".into())));
    }
}
