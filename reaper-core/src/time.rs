//! Times, as the host gives them. Nothing here reads a clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const NANOS_PER_TICK: u64 = 10_000_000;
/// The end of the year 9999, after which RFC 3339 has no spelling.
const LATEST_MILLIS: u64 = 253_402_300_799_999;

/// Nanoseconds since boot, outside any time namespace, as the kernel programs stamp their records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

/// Milliseconds since 1970. Unlike a [`Moment`], it keeps its meaning after a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

/// How moments relate to the times that people and `/proc` use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calendar {
    /// From 1970 to the boot, by the wall clock as it is set now.
    pub booted: Duration,
    /// The nanoseconds that reaper's time namespace adds to start times in `/proc`.
    pub namespace_offset: i64,
}

/// One reading of all the host's clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub now: Moment,
    /// What the thread that runs the core has used, for work that paces itself by its cost.
    pub cpu: Duration,
    pub calendar: Calendar,
}

impl Calendar {
    pub fn timestamp(self, moment: Moment) -> Timestamp {
        Timestamp((self.booted + Duration::from_nanos(moment.0)).as_millis() as u64)
    }

    pub fn rfc3339(self, moment: Moment) -> String {
        self.timestamp(moment).to_string()
    }

    /// As in field 22 of `/proc/PID/stat`.
    pub fn ticks(self, moment: Moment) -> u64 {
        moment.0.saturating_add_signed(self.namespace_offset) / NANOS_PER_TICK
    }

    pub fn moment_of_ticks(self, ticks: u64) -> Moment {
        Moment(ticks.saturating_mul(NANOS_PER_TICK).saturating_add_signed(-self.namespace_offset))
    }
}

impl Moment {
    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Timestamp {
    pub fn parse(rfc3339: &str) -> Option<Self> {
        let time = humantime::parse_rfc3339(rfc3339).ok()?;
        Some(Self(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64))
    }

    pub fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// `2026-01-31T05:41:15.250Z`
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.min(LATEST_MILLIS));
        humantime::format_rfc3339_millis(time).fmt(f)
    }
}

/// Zero if `earlier` is later.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// `05:41:15` out of an RFC 3339 time.
pub fn time_of_day(rfc3339: &str) -> &str {
    rfc3339.get(11..19).unwrap_or(rfc3339)
}

/// `05:41:15.250` out of an RFC 3339 time.
pub fn precise_time_of_day(rfc3339: &str) -> &str {
    rfc3339.get(11..23).unwrap_or(rfc3339)
}

/// `2026-01-31 05:41:15 UTC` out of an RFC 3339 time.
pub fn date_and_time(rfc3339: &str) -> String {
    format!("{} {} UTC", rfc3339.get(..10).unwrap_or_default(), time_of_day(rfc3339))
}
