//! Notices that the job leaves the wrapper next to no CPU, as a fork bomb does. Work that takes
//! milliseconds otherwise can then take minutes.

use std::time::{Duration, Instant};

use crate::host::clock::cpu_time;

/// The wrapper is starved if it runs for less than one part in this many of the time.
const FAIR_PARTS: u32 = 10;

pub struct Starvation {
    since: Instant,
    cpu_before: Duration,
    shortest: Duration,
}

impl Starvation {
    /// For work that never sleeps. Less time than `shortest` proves nothing.
    pub fn watch(shortest: Duration) -> Self {
        Self { since: Instant::now(), cpu_before: cpu_time(), shortest }
    }

    pub fn has_begun(&self) -> bool {
        let elapsed = self.since.elapsed();
        elapsed >= self.shortest && (cpu_time() - self.cpu_before) * FAIR_PARTS < elapsed
    }
}
