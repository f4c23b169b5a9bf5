//! A figure's recent past, as one line of text.

use std::collections::VecDeque;

/// As many as the widest terminal is likely to show.
const MAX_SAMPLES: usize = 240;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Default)]
pub struct Trend(VecDeque<u64>);

impl Trend {
    pub fn push(&mut self, sample: u64) {
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// The latest samples, scaled from their lowest to their highest, so that slow growth shows.
    pub fn line(&self, width: usize) -> String {
        let shown = || self.0.iter().copied().skip(self.0.len().saturating_sub(width));
        let (low, high) = (shown().min().unwrap_or(0), shown().max().unwrap_or(0));
        let steps = BARS.len() as u64 - 1;
        shown()
            .map(|sample| BARS[((sample - low) * steps / (high - low).max(steps)) as usize])
            .collect()
    }
}
