//! The two ways out of the kernel: the ring for events, and an iterator's file for snapshots.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, seq_file};
use aya_ebpf::helpers::generated::{bpf_ktime_get_boot_ns, bpf_seq_write};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use reaper_common::blank::Setting::WakeAt;
use reaper_common::record::Header;

use crate::blank::setting;

/// The loader sets the size.
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Records that found the ring full.
#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

pub trait Output: Copy {
    fn send<T>(self, record: &T);
}

#[derive(Clone, Copy)]
pub struct Ring;

impl Ring {
    /// Without a flag the kernel wakes the reader only for the first record after a quiet time.
    /// Forcing is kept to a narrow band, or a stalled reader would cost an interrupt for each record.
    #[inline(always)]
    pub fn wake_flags() -> u64 {
        let beyond = RECORDS.query(BPF_RB_AVAIL_DATA.into()).wrapping_sub(setting(WakeAt));
        if beyond < 32 << 10 { BPF_RB_FORCE_WAKEUP.into() } else { 0 }
    }

    /// For forks, exits and reaps. Asking how full the ring is costs a sixth of their time, so one
    /// in 16 asks, which is some 20 times within the band. Their times pick them at random.
    #[inline(always)]
    pub fn send_routine<T>(record: &T, time: u64) {
        let flags = if (time >> 7).is_multiple_of(16) { Self::wake_flags() } else { 0 };
        if RECORDS.output::<T>(record, flags).is_err() {
            Self::count_loss();
        }
    }

    #[inline(always)]
    pub fn count_loss() {
        if let Some(lost) = LOST.get_ptr_mut(0) {
            // SAFETY: the slot is this CPU's. An interrupt can cost an increment, never the rise.
            unsafe { *lost += 1 };
        }
    }
}

impl Output for Ring {
    #[inline(always)]
    fn send<T>(self, record: &T) {
        if RECORDS.output::<T>(record, Self::wake_flags()).is_err() {
            Self::count_loss();
        }
    }
}

#[derive(Clone, Copy)]
pub struct IteratorFile(pub *mut seq_file);

impl Output for IteratorFile {
    #[inline(always)]
    fn send<T>(self, record: &T) {
        // SAFETY: the helper reads exactly the record. On overflow the kernel runs us again.
        unsafe { bpf_seq_write(self.0, core::ptr::from_ref(record).cast(), size_of::<T>() as u32) };
    }
}

#[inline(always)]
pub fn header(kind: u32, value: u32) -> Header {
    // SAFETY: the helper has no preconditions.
    Header { kind, value, time: unsafe { bpf_ktime_get_boot_ns() } }
}
