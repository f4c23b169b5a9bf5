//! The live members of one lineage, with their births and the ends of those before them.
//! Growth makes a leak, and a count alone does not.

use std::time::Duration;

use super::usage::Watched;
use super::{Coverage, Model};
use crate::finding::{Excuse, Trend};
use crate::lineage::Process;
use crate::time::Moment;

/// A warning takes so many members past the grace, with births that span so many graces.
const ENOUGH_TO_WARN: usize = 10;
pub const GRACES_TO_WARN: u32 = 10;
/// Ends from longer ago say nothing of the lineage as it is now.
const GRACES_TO_FORGET: u32 = 60;
/// Births within this, or within a quarter of the grace, are one launch.
const ONE_LAUNCH: Duration = Duration::from_secs(1);

/// What a member counts for, from the least on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    /// It serves. Its birth still shows whether the lineage goes on.
    Serving,
    /// It is within its grace, or has not been watched for long enough.
    Young,
    /// Towards `info`, and only while the population grows.
    HasClient,
    /// Towards `info`: it may serve unseen.
    Unseen,
    Full,
}

impl Weight {
    /// For one that is past its grace.
    pub fn of(watched: Watched<'_>, is_asked_to_stop: bool) -> Self {
        let is_serving = if is_asked_to_stop { watched.by_clients() } else { watched }.is_serving();
        match watched.look.blindness {
            _ if is_serving => Self::Serving,
            _ if watched.look.has_client && !is_asked_to_stop => Self::HasClient,
            Some(_) => Self::Unseen,
            None => Self::Full,
        }
    }
}

pub(super) struct Population<'a> {
    model: &'a Model,
    /// Of all its members, in order.
    births: Vec<Moment>,
    /// Those that count, in order.
    counted: Vec<(Moment, Weight)>,
    lightest: Weight,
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
    pub fn new(model: &'a Model, like: &Process, mut members: Vec<(Moment, Weight)>) -> Self {
        members.sort_unstable();
        let births: Vec<_> = members.iter().map(|&(birth, _)| birth).collect();
        let lightest = if has_stopped(model, &births) { Weight::Unseen } else { Weight::HasClient };
        members.retain(|&(_, weight)| weight >= lightest);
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
            counted: members,
            lightest,
        }
    }

    pub fn counts(&self, weight: Weight) -> bool {
        weight >= self.lightest
    }

    pub fn count(&self) -> usize {
        self.counted.len()
    }

    /// Whether enough are known to be of no use.
    pub fn is_enough_to_warn(&self) -> bool {
        self.count_of(Weight::Full) >= ENOUGH_TO_WARN
    }

    pub fn excuse(&self) -> Option<Excuse> {
        let has_clients = self.count_of(Weight::HasClient) * 2 > self.count();
        (has_clients && !self.is_enough_to_warn()).then_some(Excuse::Clients)
    }

    fn count_of(&self, weight: Weight) -> usize {
        self.counted.iter().filter(|&&(_, own)| own == weight).count()
    }

    /// From the first birth of a counted member to the last.
    pub fn counted_span(&self) -> Duration {
        let ends = self.counted.last().zip(self.counted.first());
        ends.map_or(Duration::ZERO, |(last, first)| last.0 - first.0)
    }

    /// From the first birth to the last.
    fn span(&self) -> Duration {
        self.births.last().zip(self.births.first()).map_or(Duration::ZERO, |(&a, &b)| a - b)
    }

    /// At how many separate times the counted members were born.
    pub fn launches(&self) -> usize {
        let length = ONE_LAUNCH.min(self.grace() / 4);
        let (mut count, mut began) = (0, None);
        for &(birth, _) in &self.counted {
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
        let Some(&first) = self.births.first().filter(|_| !has_stopped(self.model, &self.births))
        else {
            return Trend::Stopped;
        };
        // Ends from before reaper watched are unknown. But had there been any, the oldest member
        // would be much younger than its starter.
        let long = self.grace() * GRACES_TO_WARN;
        let model = self.model;
        let has_watched = model.coverage == Coverage::Continuous
            && (model.started <= first || model.now - model.started >= long);
        let reaches_back =
            starter.is_some_and(|starter| model.now - first >= first - starter.started());
        let is_clear = self.count() >= ENOUGH_TO_WARN
            && self.span() >= long
            && self.rarely_ends()
            && !(self.may_be_refilling || self.may_be_a_wave);
        if is_clear && (has_watched || reaches_back) { Trend::Growing } else { Trend::Unclear }
    }

    fn grace(&self) -> Duration {
        self.model.config.observe.orphan_grace
    }
}

/// Whether none has been born for much longer than usual.
fn has_stopped(model: &Model, births: &[Moment]) -> bool {
    let pauses = births[births.len() / 2..].windows(2).map(|pair| pair[1] - pair[0]);
    let longest = pauses.max().unwrap_or_default() * 3 + model.config.observe.orphan_grace;
    births.last().is_none_or(|&last| model.now - last > longest)
}
