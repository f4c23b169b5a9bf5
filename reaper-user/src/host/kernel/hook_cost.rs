//! When the hooks on tracepoints cost the machine more than a watch on sleeping trees is worth.

use std::time::Duration;

use reaper_core::time::Moment;

/// A pass takes about 50 ns, so this is a quarter of a percent of a core.
const MOST_PASSES_A_SECOND: u32 = 50_000;
/// A shorter time would take one burst for the rate.
const SHORTEST_MEASURE: Duration = Duration::from_millis(500);
/// Only an attached hook can show that the traffic has fallen.
const REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub enum HookCost {
    #[default]
    Unmeasured,
    Measuring {
        since: Moment,
        passes: u64,
    },
    Resting {
        since: Moment,
    },
}

impl HookCost {
    pub fn is_resting(&self) -> bool {
        matches!(self, Self::Resting { .. })
    }

    /// `passes` gives their total so far.
    pub fn update(&mut self, now: Moment, passes: impl FnOnce() -> u64) {
        *self = match *self {
            Self::Resting { since } if now - since < REST => return,
            Self::Measuring { since, .. } if now - since < SHORTEST_MEASURE => return,
            Self::Measuring { since, passes: before } => {
                let passes = passes();
                let rate = passes.saturating_sub(before) as f64 / (now - since).as_secs_f64();
                match rate > MOST_PASSES_A_SECOND.into() {
                    true => Self::Resting { since: now },
                    false => Self::Measuring { since: now, passes },
                }
            }
            Self::Unmeasured | Self::Resting { .. } => {
                Self::Measuring { since: now, passes: passes() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_rest_beside_heavy_traffic_and_come_back_once_it_is_over() {
        let (mut cost, mut passes, mut rested) = (HookCost::default(), 0, Vec::new());
        for second in 0..300 {
            let rate = if (10..100).contains(&second) { 60_000 } else { 40_000 };
            passes += if cost.is_resting() { 0 } else { rate };
            cost.update(Moment(0) + Duration::from_secs(second), || passes);
            rested.extend(cost.is_resting().then_some(second));
        }
        assert_eq!(rested, Vec::from_iter((10..70).chain(71..131)));
    }
}
