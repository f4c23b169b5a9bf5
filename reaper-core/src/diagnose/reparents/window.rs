//! Counts over the last ten minutes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::time::Moment;

pub const RECENT: Duration = Duration::from_secs(600);
const STEP_NANOSECONDS: u64 = 15_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub all: u64,
    pub lasting: u64,
}

/// By the start of each step.
#[derive(Default)]
pub struct Window(BTreeMap<Moment, Count>);

impl Window {
    pub fn at(&mut self, time: Moment) -> &mut Count {
        self.0.entry(Moment(time.0 - time.0 % STEP_NANOSECONDS)).or_default()
    }

    /// Says whether anything is left.
    pub fn trim(&mut self, now: Moment) -> bool {
        self.0.retain(|&start, _| now - start <= RECENT);
        !self.0.is_empty()
    }

    pub fn total(&self) -> Count {
        self.0.values().fold(Count::default(), |sum, count| Count {
            all: sum.all + count.all,
            lasting: sum.lasting + count.lasting,
        })
    }
}
