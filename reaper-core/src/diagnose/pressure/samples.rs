//! How fast a floor of tasks rises, and how far its bursts reach above that.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Moment;

const MAX_SAMPLES: usize = 90;
const MAX_PEAKS: usize = 3;
/// One for each minute.
const MAX_FLOORS: usize = 60;
/// Only the latest leaks say how fast it goes now.
const MAX_LEAKS: usize = 2048;
const FEWEST_LEAKS: usize = 3;
const FEWEST_TASKS_RISEN: u64 = 5;
const FLOOR_PERIOD: Duration = Duration::from_secs(60);
const LONG_ENOUGH: Duration = Duration::from_secs(600);

type Point = (Moment, u64);

/// A checkpoint stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples {
    samples: VecDeque<Point>,
    /// Each rise of `pids.peak`, which catches a burst between two samples.
    peaks: VecDeque<Point>,
    peak: Option<u64>,
    floors: VecDeque<Point>,
}

#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// Tasks a second.
    pub rate: f64,
    /// The tasks between bursts, now.
    pub floor: f64,
    pub burst: f64,
    /// Seconds from one step of the leak to the next.
    pub period: f64,
}

#[derive(Clone, Copy)]
pub struct Rise {
    pub rate: f64,
    pub since: Moment,
    pub period: f64,
}

impl Growth {
    /// Until a burst no longer fits under the limit.
    pub fn seconds_to_refusal(&self, max: u64) -> f64 {
        let until_full = (max as f64 - self.floor - self.burst) / self.rate;
        // The refusal comes with the first step after that.
        (until_full + self.period / 2.0).max(0.0)
    }
}

impl Samples {
    pub fn is_flat(&self) -> bool {
        let mut all = self.samples.iter().chain(&self.floors).map(|&(_, tasks)| tasks);
        all.next().is_none_or(|first| all.all(|tasks| tasks == first))
    }

    /// For samples from a file, which may hold anything.
    pub fn within_bounds(self, now: Moment) -> Self {
        let is_sound = |points: &VecDeque<Point>, most| {
            points.len() <= most
                && points.iter().is_sorted_by_key(|&(at, _)| at)
                && points.iter().all(|&(at, tasks)| at <= now && tasks <= u32::MAX.into())
        };
        let lists =
            [(&self.samples, MAX_SAMPLES), (&self.peaks, MAX_PEAKS), (&self.floors, MAX_FLOORS)];
        if lists.into_iter().all(|(points, most)| is_sound(points, most)) {
            self
        } else {
            Self::default()
        }
    }

    pub fn record(&mut self, at: Moment, tasks: u64, peak: Option<u64>) {
        let previous = self.samples.back().map(|&(at, _)| at);
        if previous.is_some_and(|previous| at - previous < Duration::from_millis(500)) {
            return;
        }
        if let Some((previous, peak)) = previous.zip(peak).filter(|_| peak > self.peak) {
            push(&mut self.peaks, (previous + (at - previous) / 2, peak), MAX_PEAKS);
        }
        self.peak = peak;
        push(&mut self.samples, (at, tasks), MAX_SAMPLES);
        match self.floors.back_mut() {
            Some((began, floor)) if at - *began < FLOOR_PERIOD => *floor = tasks.min(*floor),
            _ => push(&mut self.floors, (at, tasks), MAX_FLOORS),
        }
    }

    /// The oldest first: a floor for each minute, and then the samples.
    fn points(&self) -> impl DoubleEndedIterator<Item = Point> {
        let first_sample = self.samples.front().map(|&(at, _)| at);
        let floors = self.floors.iter().filter(move |&&(at, _)| Some(at) < first_sample);
        floors.chain(&self.samples).copied()
    }

    pub fn began(&self) -> Option<Moment> {
        self.points().next().map(|(at, _)| at)
    }

    pub fn last_at_most(&self, most: u64) -> Option<Moment> {
        self.points().rfind(|&(_, tasks)| tasks <= most).map(|(at, _)| at)
    }

    /// The earliest stands for any time before it.
    pub fn as_of(&self, time: Moment) -> Option<u64> {
        let point = self.points().rfind(|&(at, _)| at <= time).or(self.points().next());
        point.map(|(_, tasks)| tasks)
    }

    pub fn has_reached(&self, max: u64) -> bool {
        self.peak >= Some(max)
    }

    /// With `trust_old_peak`, a peak from before the first sample is taken for the latest burst.
    pub fn growth(&self, rise: &Rise, now: Moment, trust_old_peak: bool) -> Option<Growth> {
        let brought_to_now =
            |&(at, tasks): &Point| tasks as f64 + rise.rate * (now - at).as_secs_f64();
        let recent = |&&(at, _): &&Point| at >= rise.since;
        let floor = self.samples.iter().filter(recent).map(brought_to_now).reduce(f64::min)?;
        let highs = self.samples.iter().chain(&self.peaks).filter(recent).map(brought_to_now);
        let old_peak = self.peak.filter(|_| trust_old_peak).map(|peak| peak as f64);
        let top = highs.chain(old_peak).fold(floor, f64::max);
        Some(Growth { rate: rise.rate, floor, burst: top - floor, period: rise.period })
    }

    /// Growth that no finding explains must have lasted, or be close to the limit.
    pub fn rise(&self, is_nearly_full: bool) -> Option<Rise> {
        // The newest floor has not seen a whole minute yet.
        let floors: Vec<_> = self.floors.iter().rev().skip(1).rev().copied().collect();
        let has_lasted = |points: &&[Point]| {
            points
                .first()
                .zip(points.last())
                .is_some_and(|(first, last)| last.0 - first.0 >= LONG_ENOUGH - FLOOR_PERIOD)
        };
        let samples: Vec<_> = self.samples.iter().copied().filter(|_| is_nearly_full).collect();
        let quick = ever_shorter(&samples, 8).find_map(rising_floor);
        quick.or_else(|| ever_shorter(&floors, 10).filter(has_lasted).find_map(rising_floor))
    }

    /// A leak's own rise, corrected by what has really happened to the floor since it began.
    /// `None` if something holds the floor flat.
    pub fn check(&self, rise: Rise) -> Option<Rise> {
        let Some(lows) = self.lows_during(rise) else { return Some(rise) };
        let expected = rise.rate * (lows[lows.len() - 1].0 - lows[0].0).as_secs_f64();
        let tasks = || lows.iter().map(|&(_, tasks)| tasks);
        let spread = (tasks().max()? - tasks().min()?) as f64;
        if expected >= FEWEST_TASKS_RISEN as f64 && spread * 4.0 < expected {
            return None;
        }
        Some(Rise { rate: self.steady_rate(rise).unwrap_or(rise.rate), ..rise })
    }

    /// Only if it is clearly not that of `rise`, which is the more exact of the two.
    pub fn steady_rate(&self, rise: Rise) -> Option<f64> {
        let lows = self.lows_during(rise)?;
        let (rate, fit) = regress(&lows)?;
        let has_risen = lows[lows.len() - 1].1 >= lows[0].1 + FEWEST_TASKS_RISEN;
        (has_risen && fit >= 0.97 && (rate / rise.rate - 1.0).abs() > 0.2).then_some(rate)
    }

    /// `None` until the samples cover four of its steps.
    fn lows_during(&self, rise: Rise) -> Option<Vec<Point>> {
        let during = |points: &VecDeque<Point>, fewest| {
            let points: Vec<_> =
                points.iter().copied().filter(|&(at, _)| at >= rise.since).collect();
            let span = (points.last()?.0 - points.first()?.0).as_secs_f64();
            (points.len() >= fewest && span >= rise.period * 4.0).then(|| lows_of_quarters(&points))
        };
        during(&self.floors, 8).or_else(|| during(&self.samples, 8))
    }
}

/// Of a leak that is steady and still going on. `leaks` is in order, and known up to `known_until`.
/// Those after `counted_until` may yet go away, so they can extend a trend but not make one.
pub fn rise_of_leaks(leaks: &[Point], counted_until: Moment, known_until: Moment) -> Option<Rise> {
    let young = leaks.len() - leaks.partition_point(|&(at, _)| at <= counted_until);
    let mut total = 0;
    let running_total = |&(at, tasks): &Point| {
        total += tasks;
        (at, total)
    };
    let totals: Vec<_> =
        leaks[leaks.len().saturating_sub(young + MAX_LEAKS)..].iter().map(running_total).collect();
    ever_shorter(&totals, FEWEST_LEAKS).take_while(|points| points.len() > young).find_map(
        |points| {
            let (since, last) = (points.first()?.0, points.last()?.0);
            let pause_in =
                |points: &[Point]| points.windows(2).map(|pair| pair[1].0 - pair[0].0).max();
            let longest_pause = pause_in(points)?;
            // A parent that collects late leaves a gap between a stray old zombie and its queue.
            let (counted, queue) = points.split_at(points.len() - young);
            if counted.len() < FEWEST_LEAKS && longest_pause > pause_in(queue)? * 2 {
                return None;
            }
            // Two batches, or one that took a moment, are not yet a rate.
            let has_lasted = last - since >= Duration::from_secs(1).max(longest_pause.mul_f64(1.5));
            let goes_on = known_until - last <= longest_pause * 3 + Duration::from_millis(500);
            let (rate, fit) = regress(points)?;
            (has_lasted && goes_on && fit >= 0.8).then_some(Rise {
                rate,
                since,
                period: longest_pause.as_secs_f64(),
            })
        },
    )
}

/// The lowest point of each quarter must be above that of the one before.
fn rising_floor(points: &[Point]) -> Option<Rise> {
    let lows = lows_of_quarters(points);
    let (rate, fit) = regress(&lows)?;
    let (first, last) = (lows.first()?, lows.last()?);
    // Noise can line up by chance, but does not lift the floor by more than it scatters.
    let (_, scatter_fit) = regress(points)?;
    let rises = lows.is_sorted_by(|a, b| a.1 < b.1) && last.1 - first.1 >= FEWEST_TASKS_RISEN;
    (rises
        && still_rises(points)
        && fit >= 0.9
        && scatter_fit >= if points.len() < 24 { 0.85 } else { 0.3 })
    .then_some(Rise { rate, since: points[0].0, period: 0.0 })
}

fn lows_of_quarters(points: &[Point]) -> Vec<Point> {
    let quarters = points.rchunks(points.len() / 4).take(4).rev();
    quarters
        .filter_map(|quarter| quarter.iter().rev().min_by_key(|point| point.1).copied())
        .collect()
}

/// A pool that has reached its size stays there for longer than it ever paused on its way.
fn still_rises(points: &[Point]) -> bool {
    let mut levels = points.chunk_by(|a, b| a.1 == b.1).map(<[Point]>::len);
    let latest = levels.next_back().unwrap_or(0);
    latest <= levels.max().unwrap_or(0) * 2 + 1
}

/// All the points, then their later two thirds, and so on, since growth may have begun lately.
fn ever_shorter(points: &[Point], fewest: usize) -> impl Iterator<Item = &[Point]> {
    let shorter =
        move |points: &&'_ [Point]| (points.len() * 2 / 3).max(fewest).min(points.len() - 1);
    std::iter::successors(Some(points).filter(|all| all.len() >= fewest), move |&points| {
        Some(&points[points.len() - shorter(&points)..]).filter(|rest| rest.len() >= fewest)
    })
}

/// The slope a second, if it is positive, and the share of the variance that it explains.
fn regress(points: &[Point]) -> Option<(f64, f64)> {
    let start = points.first()?.0;
    let pairs = || points.iter().map(|&(at, tasks)| ((at - start).as_secs_f64(), tasks as f64));
    let mean =
        |value: &dyn Fn((f64, f64)) -> f64| pairs().map(value).sum::<f64>() / points.len() as f64;
    let (mean_time, mean_tasks) = (mean(&|(time, _)| time), mean(&|(_, tasks)| tasks));
    let covariance = mean(&|(time, tasks)| (time - mean_time) * (tasks - mean_tasks));
    let time_variance = mean(&|(time, _)| (time - mean_time).powi(2));
    let tasks_variance = mean(&|(_, tasks)| (tasks - mean_tasks).powi(2));
    (covariance > 0.0).then(|| {
        (covariance / time_variance, covariance.powi(2) / (time_variance * tasks_variance))
    })
}

fn push(list: &mut VecDeque<Point>, point: Point, most: usize) {
    if list.len() == most {
        list.pop_front();
    }
    list.push_back(point);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(seconds: f64) -> Moment {
        Moment(1_000_000_000) + Duration::from_secs_f64(seconds)
    }

    /// A leak in steps, each up to a quarter of a period late, with a burst that lasts a tenth of
    /// a period. Gives the forecast after a third of the steps, and the real time to the refusal.
    fn forecast(period: f64, leaked: u64, burst: u64, delays: &[f64]) -> (Option<f64>, f64) {
        const IDLE: u64 = 20;
        let times: Vec<_> =
            (0..).zip(delays).map(|(n, late)| (f64::from(n) + late) * period).collect();
        let steps = times.len() - 1;
        let (room, now) = (IDLE + burst + leaked * steps as u64, period * steps as f64 / 3.0);
        let mut history = Samples::default();
        for second in (0..=now as u32).map(f64::from) {
            let done = times.partition_point(|&time| time <= second);
            let floor = IDLE + leaked * done as u64;
            let is_bursting = done > 0 && second - times[done - 1] < period / 10.0;
            let peak = if done > 0 { floor + burst } else { floor };
            history.record(at(second), if is_bursting { peak } else { floor }, Some(peak));
        }
        let past = times.iter().filter(|&&time| time <= now);
        let leaks: Vec<_> =
            past.flat_map(|&time| (0..leaked).map(move |_| (at(time), 1))).collect();
        let growth = rise_of_leaks(&leaks, at(now), at(now))
            .and_then(|rise| history.growth(&rise, at(now), false));
        (growth.map(|growth| growth.seconds_to_refusal(room)), times[steps] - now)
    }

    fn history_of(tasks: impl Iterator<Item = u64>) -> Samples {
        let mut history = Samples::default();
        (0..).zip(tasks).for_each(|(second, tasks)| history.record(at(second.into()), tasks, None));
        history
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_steady_leak_is_forecast_within_15_percent(
            period in 0.5..60.0,
            leaked in 1..12u64,
            burst in prop_oneof![Just(0), 20..200u64],
            delays in prop::collection::vec(0.0..0.25, 19..120),
        ) {
            let (forecast, real) = forecast(period, leaked, burst, &delays);
            let error = (forecast.unwrap() - real) / real;
            prop_assert!(error.abs() <= 0.15, "{forecast:?} against {real}");
        }

        #[test]
        fn noise_around_a_level_is_no_trend(noise in prop::collection::vec(0..60u64, 8..1500)) {
            let history = history_of(noise.iter().map(|noise| 900 + noise));
            prop_assert!(history.rise(true).is_none());
        }

        #[test]
        fn a_slowly_rising_floor_is_found_under_noise(
            noise in prop::collection::vec(0..40u64, 700..1500),
        ) {
            let tasks = (0..).zip(&noise).map(|(second, noise)| 100 + second / 10 + noise);
            let rate = history_of(tasks).rise(false).unwrap().rate;
            prop_assert!((rate / 0.1 - 1.0).abs() <= 0.15, "{rate}");
        }
    }

    #[test]
    fn unexplained_growth_needs_ten_minutes_or_a_nearly_full_limit() {
        let history = history_of(0..300);
        assert!(history.rise(false).is_none());
        assert!((history.rise(true).unwrap().rate - 1.0).abs() < 0.01);
    }

    #[test]
    fn a_pool_that_has_filled_is_no_trend() {
        assert!(history_of((0..700).map(|second| second.min(200))).rise(true).is_none());
        assert!(history_of((0..206).map(|second| second.min(200))).rise(true).is_none());
        assert!(history_of((0..2100).map(|second| second.min(1800))).rise(false).is_none());
    }

    #[test]
    fn a_leak_that_has_stopped_or_came_at_once_is_no_trend() {
        let steady: Vec<_> = (0..20).map(|second| (at(second.into()), 1)).collect();
        assert!(rise_of_leaks(&steady, at(5.0), at(21.0)).is_some());
        assert!(rise_of_leaks(&steady, at(30.0), at(30.0)).is_none());
        let batch: Vec<_> = (0..50).map(|n| (at(f64::from(n) / 1000.0), 1)).collect();
        assert!(rise_of_leaks(&batch, at(0.1), at(0.1)).is_none());
    }

    #[test]
    fn young_zombies_make_a_trend_only_if_they_follow_on_from_a_counted_one() {
        for (first, is_trend) in [(1, true), (4, false), (600, false)] {
            let seconds = [0].into_iter().chain(first..first + 12);
            let leaks: Vec<_> = seconds.map(|second| (at(second.into()), 1)).collect();
            assert_eq!(rise_of_leaks(&leaks, at(0.0), leaks[12].0).is_some(), is_trend, "{first}");
        }
    }
}
