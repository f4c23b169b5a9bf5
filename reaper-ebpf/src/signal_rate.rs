//! Keeps a storm of signals out of the ring, which all workloads share.
//!
//! Each process has an allowance, and so has each cgroup. One that finds its slot taken starts
//! afresh, so nobody's signals ever count against a neighbour.

use reaper_common::layout::Fact::*;

use crate::task::Task;

const SLOTS: usize = 2048;
/// A process is allowed so many records at once, and then one in each period.
const BURST: u64 = 32;
const PERIOD: u64 = 500_000_000;
/// The same for a cgroup. Its burst fills half of the smallest ring.
const CGROUP_BURST: u64 = 8192;
const CGROUP_PERIOD: u64 = 1_000_000;
/// The same signal between the same two processes is reported once in this time.
const REPEAT_AFTER: u64 = 1_000_000_000;

#[repr(C)]
#[derive(Clone, Copy)]
struct Allowance {
    owner: u64,
    /// When it is whole again.
    used_until: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Target {
    allowance: Allowance,
    /// The latest that was reported, and when.
    signal: u64,
    at: u64,
}

const UNUSED: Allowance = Allowance { owner: 0, used_until: 0 };
static mut TARGETS: [Target; SLOTS] = [Target { allowance: UNUSED, signal: 0, at: 0 }; SLOTS];
static mut CGROUPS: [Allowance; SLOTS] = [UNUSED; SLOTS];

/// Whether to report it. One that `is_free` is held back only as a repeat.
#[inline(always)]
pub fn allows(target: Task, sender: u32, number: u32, now: u64, is_free: bool) -> bool {
    let pid = u64::from(target.member::<u32>(TaskTgid));
    let [unified, pids] = target.cgroups().ids();
    let cgroup = unified.wrapping_add(pids << 32 | pids);
    // SAFETY: each index is within its array, and a race with another CPU costs only a record more or less.
    let (target, of_cgroup) = unsafe {
        let slot = |number: u64| number as usize & (SLOTS - 1);
        (
            &mut *(&raw mut TARGETS).cast::<Target>().add(slot(pid)),
            &mut *(&raw mut CGROUPS).cast::<Allowance>().add(slot(cgroup)),
        )
    };
    let signal = pid << 40 | u64::from(sender) << 8 | u64::from(number);
    if target.signal == signal && now.wrapping_sub(target.at) < REPEAT_AFTER {
        return false;
    }
    let has_room = target.allowance.take(pid, now, BURST, PERIOD)
        && of_cgroup.take(cgroup, now, CGROUP_BURST, CGROUP_PERIOD);
    if has_room || is_free {
        (target.signal, target.at) = (signal, now);
    }
    has_room || is_free
}

impl Allowance {
    #[inline(always)]
    fn take(&mut self, owner: u64, now: u64, burst: u64, period: u64) -> bool {
        let used_until = if self.owner == owner { self.used_until.max(now) } else { now };
        let has_room = used_until < now + burst * period;
        if has_room {
            *self = Self { owner, used_until: used_until + period };
        }
        has_room
    }
}
