//! Keeps a storm of signals out of the ring, which all workloads share.
//!
//! Targets whose PIDs fall into one slot share its allowance, so the sum has a fixed bound.

const SLOTS: usize = 2048;
/// A slot allows so many records at once, and then one in each period.
const BURST: u64 = 32;
const PERIOD: u64 = 500_000_000;
/// The same signal between the same two processes is reported once in this time.
const REPEAT_AFTER: u64 = 1_000_000_000;

#[repr(C)]
#[derive(Clone, Copy)]
struct Slot {
    /// When its allowance is whole again.
    used_until: u64,
    /// The latest that was reported, and when.
    signal: u64,
    at: u64,
}

static mut ALL: [Slot; SLOTS] = [Slot { used_until: 0, signal: 0, at: 0 }; SLOTS];

/// Whether to report it. One that `is_free` is held back only as a repeat.
#[inline(always)]
pub fn allows(target: u32, sender: u32, number: u32, now: u64, is_free: bool) -> bool {
    // SAFETY: the index is within the array.
    let place = unsafe { (&raw mut ALL).cast::<Slot>().add(target as usize & (SLOTS - 1)) };
    // SAFETY: a race with another CPU costs only a record more or less.
    let slot = unsafe { place.read_volatile() };
    let signal = u64::from(target) << 40 | u64::from(sender) << 8 | u64::from(number);
    if slot.signal == signal && now.wrapping_sub(slot.at) < REPEAT_AFTER {
        return false;
    }
    let is_used_up = slot.used_until >= now + BURST * PERIOD;
    if is_used_up && !is_free {
        return false;
    }
    let used_until = if is_used_up { slot.used_until } else { slot.used_until.max(now) + PERIOD };
    // SAFETY: as above.
    unsafe { place.write_volatile(Slot { used_until, signal, at: now }) };
    true
}
