//! The live members of one lineage, with their births and the ends of those before them.
//! Growth makes a leak, and a count alone does not.

use std::time::Duration;

use super::{Coverage, Model};
use crate::finding::Trend;
use crate::lineage::Process;
use crate::time::Moment;

/// A warning takes so many members past the grace, with births that span so many graces.
const ENOUGH_TO_WARN: usize = 10;
pub const GRACES_TO_WARN: u32 = 10;
/// Ends from longer ago say nothing of the lineage as it is now.
const GRACES_TO_FORGET: u32 = 60;
/// Births within this, or within a quarter of the grace, are one launch.
const ONE_LAUNCH: Duration = Duration::from_secs(1);

pub(super) struct Population<'a> {
    model: &'a Model,
    /// In order, with those of members that are within their grace.
    births: Vec<Moment>,
    /// How many are past their grace.
    counted: usize,
    /// Since the middle birth, or in the last ten graces if that is longer.
    recent_births: u64,
    recent_ends: u64,
    /// One has ended since the third last birth, so the latest may only replace others.
    may_be_refilling: bool,
    /// Many have ended not long ago, at ages like those of the present ones.
    may_be_a_wave: bool,
}

impl<'a> Population<'a> {
    /// `like` is one of the members.
    pub fn new(model: &'a Model, like: &Process, mut births: Vec<Moment>, counted: usize) -> Self {
        births.sort_unstable();
        let birth = |index: usize| births.get(index).copied().unwrap_or(model.now);
        let is_recent =
            |&at: &Moment| model.now - at < model.config.observe.orphan_grace * GRACES_TO_WARN;
        let recent = births.partition_point(|at| !is_recent(at)).min(births.len() / 2);
        let ends_since = |index| model.ends.count_since(like, birth(index));
        let long_ago = model.now.earlier_by(model.config.observe.orphan_grace * GRACES_TO_FORGET);
        Self {
            may_be_a_wave: model.ends.count_since(like, long_ago) * 4 > births.len() as u64
                && (model.now - birth(0)) / 2 < model.ends.longest_life(like),
            recent_births: (births.len() - recent) as u64,
            recent_ends: ends_since(recent),
            may_be_refilling: ends_since(births.len().saturating_sub(3)) > 0,
            model,
            births,
            counted,
        }
    }

    /// From the first birth to the last.
    pub fn span(&self) -> Duration {
        self.births.last().zip(self.births.first()).map_or(Duration::ZERO, |(&a, &b)| a - b)
    }

    /// At how many separate times the counted members were born.
    pub fn launches(&self) -> usize {
        let length = ONE_LAUNCH.min(self.grace() / 4);
        let (mut count, mut began) = (0, None);
        for &birth in self.births.iter().take(self.counted) {
            if began.is_none_or(|began| birth - began >= length) {
                (count, began) = (count + 1, Some(birth));
            }
        }
        count
    }

    /// Whether all were born while `starter` was starting up, as a pool is.
    pub fn is_born_with(&self, starter: &Process) -> bool {
        self.span() < self.grace() / 2
            && self.births.last().is_some_and(|&last| last - starter.started() < self.grace())
    }

    /// Whether next to none of them ends.
    pub fn rarely_ends(&self) -> bool {
        self.recent_ends * 4 <= self.recent_births
    }

    /// Roughly, since both come at uneven times.
    pub fn ends_as_fast_as_it_starts(&self) -> bool {
        self.recent_ends * 3 >= self.recent_births * 2
    }

    /// `starter` is who has started them all, if that is known.
    pub fn trend(&self, starter: Option<&Process>) -> Trend {
        let (Some(&first), Some(&last)) = (self.births.first(), self.births.last()) else {
            return Trend::Stopped;
        };
        let recent = &self.births[self.births.len() / 2..];
        let pauses = recent.windows(2).map(|pair| pair[1] - pair[0]);
        if self.model.now - last > pauses.max().unwrap_or_default() * 3 + self.grace() {
            return Trend::Stopped;
        }
        // Ends from before reaper watched are unknown. But had there been any, the oldest member
        // would be much younger than its starter.
        let long = self.grace() * GRACES_TO_WARN;
        let model = self.model;
        let has_watched = model.coverage == Coverage::Continuous
            && (model.started <= first || model.now - model.started >= long);
        let reaches_back =
            starter.is_some_and(|starter| model.now - first >= first - starter.started());
        let is_clear = self.counted >= ENOUGH_TO_WARN
            && self.span() >= long
            && self.rarely_ends()
            && !(self.may_be_refilling || self.may_be_a_wave);
        if is_clear && (has_watched || reaches_back) { Trend::Growing } else { Trend::Unclear }
    }

    fn grace(&self) -> Duration {
        self.model.config.observe.orphan_grace
    }
}
