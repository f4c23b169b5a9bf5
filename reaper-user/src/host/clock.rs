//! The host's clocks.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use reaper_core::time::{Calendar, Clocks, Moment};
use rustix::time::{ClockId, clock_gettime};

/// What our time namespace adds to the clock and to start times in `/proc`.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime")).unwrap_or_default();
    let mut parts = line.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0));
    parts.next().unwrap_or(0).saturating_mul(1_000_000_000) + parts.next().unwrap_or(0)
});

pub fn now() -> Moment {
    let now = clock_gettime(ClockId::Boottime);
    Moment((now.tv_sec * 1_000_000_000 + now.tv_nsec - *NAMESPACE_OFFSET) as u64)
}

pub fn calendar() -> Calendar {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let booted = since_1970.saturating_sub(Duration::from_nanos(now().0));
    Calendar { booted, namespace_offset: *NAMESPACE_OFFSET }
}

pub fn read_all() -> Clocks {
    Clocks { calendar: calendar(), cpu: cpu_time(), now: now() }
}

/// The CPU time that the calling thread has used, for work that paces itself by its cost.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
