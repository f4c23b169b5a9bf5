//! Time as the kernel programs stamp it: nanoseconds since boot, outside any time namespace.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

const NANOS_PER_TICK: u64 = 10_000_000;

/// What our time namespace adds to the clock and to start times in `/proc`.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime")).unwrap_or_default();
    let mut parts = line.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0));
    parts.next().unwrap_or(0).saturating_mul(1_000_000_000) + parts.next().unwrap_or(0)
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::Boottime);
        Self((now.tv_sec * 1_000_000_000 + now.tv_nsec - *NAMESPACE_OFFSET) as u64)
    }

    /// From field 22 of `/proc/PID/stat`.
    pub fn from_ticks(ticks: u64) -> Self {
        Self(ticks.saturating_mul(NANOS_PER_TICK).saturating_add_signed(-*NAMESPACE_OFFSET))
    }

    pub fn ticks(self) -> u64 {
        self.0.saturating_add_signed(*NAMESPACE_OFFSET) / NANOS_PER_TICK
    }

    pub fn wall_clock(self) -> SystemTime {
        let now = Self::now();
        SystemTime::now() + (self - now) - (now - self)
    }

    /// `2026-01-31T05:41:15.250Z`
    pub fn rfc3339(self) -> String {
        let time = self.wall_clock().max(SystemTime::UNIX_EPOCH);
        humantime::format_rfc3339_millis(time).to_string()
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

/// The CPU time that the calling thread has used, for work that paces itself by its cost.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// `05:41:15` out of an RFC 3339 time.
pub fn time_of_day(rfc3339: &str) -> &str {
    rfc3339.get(11..19).unwrap_or(rfc3339)
}
