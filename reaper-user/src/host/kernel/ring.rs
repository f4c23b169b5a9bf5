//! The ring that events come through.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use aya_log::EbpfLogger;
use reaper_common::record::Header;

use super::Record;
use super::ring_memory::RingMemory;
use reaper_core::time::Moment;

/// About 900 process lifecycles, which is what a busy CPU makes in one batch.
const BYTES_PER_CPU: u32 = 256 << 10;
const SMALLEST_RING: u32 = 2 << 20;
/// One thread drains it, so a larger one would only put off the loss.
const LARGEST_RING: u32 = 16 << 20;

/// By all of the machine's CPUs, whichever of them reaper may run on.
pub fn ring_bytes() -> u32 {
    ring_bytes_for(aya::util::online_cpus().map_or(0, |cpus| cpus.len() as u32))
}

fn ring_bytes_for(cpus: u32) -> u32 {
    cpus.saturating_mul(BYTES_PER_CPU).clamp(SMALLEST_RING, LARGEST_RING).next_power_of_two()
}

pub struct Ring {
    map: MapData,
    records: RingMemory,
    diagnostics: Diagnostics,
    /// The time in the record that was taken last.
    taken_up_to: Moment,
}

type Diagnostics = EbpfLogger<&'static dyn log::Log>;

impl Ring {
    pub(super) fn new(map: Map, bytes: u32, diagnostics: Diagnostics) -> Result<Self> {
        let Map::RingBuf(map) = map else { bail!("the map of records is no ring") };
        let records = RingMemory::map(map.fd().as_fd(), bytes as usize)
            .context("cannot map the ring of records")?;
        Ok(Self { map, records, diagnostics, taken_up_to: Moment(0) })
    }

    /// Takes at least everything that was there at the call, and returns even in a storm.
    pub fn drain(&mut self, mut each: impl FnMut(&Record<'_>)) {
        self.records.take_all(|mut bytes| {
            if let Some(header) = bytes.get(..size_of::<Header>()) {
                self.taken_up_to = Moment(bytemuck::pod_read_unaligned::<Header>(header).time);
            }
            if Record::take(&mut bytes, &mut |record| each(record)).is_none() {
                log::debug!("skipped a malformed record of {} bytes", bytes.len());
            }
        });
        self.diagnostics.flush();
    }

    /// A drain stops at a record that is still being written, and others can wait behind that.
    /// A record gets its time before its place, so one from after `moment` has none such before it.
    pub fn is_drained_up_to(&self, moment: Moment) -> bool {
        self.taken_up_to > moment || self.records.is_empty()
    }

    /// After a drain, the kernel wakes the reader only when the ring fills, until this is called.
    pub fn wake_for_next_record(&mut self) -> bool {
        self.records.show_caught_up()
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ring_grows_with_the_cpus_up_to_a_bound() {
        let mebibytes =
            [0, 2, 8, 12, 32, 64, 100_000].map(|cpus| super::ring_bytes_for(cpus) >> 20);
        assert_eq!(mebibytes, [2, 2, 2, 4, 8, 16, 16]);
    }
}
