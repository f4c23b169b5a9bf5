//! The ring that events come through.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;

use super::Record;

/// Room for about 7,000 process lifecycles. The kernel maps it twice, and both count as resident.
pub const RING_BYTES: u32 = 2 << 20;
/// No record is smaller.
const MIN_RECORD_BYTES: u32 = 56;

pub struct Ring {
    pub(super) records: RingBuf<MapData>,
    pub(super) diagnostics: EbpfLogger<&'static dyn log::Log>,
}

impl Ring {
    /// Takes at least everything that was there at the call, and returns even in a storm.
    pub fn drain(&mut self, mut each: impl FnMut(Record<'_>)) {
        for _ in 0..RING_BYTES / MIN_RECORD_BYTES {
            let Some(bytes) = self.records.next() else { break };
            match Record::take(&mut &*bytes) {
                Some(record) => each(record),
                None => log::debug!("skipped a malformed record of {} bytes", bytes.len()),
            }
        }
        self.diagnostics.flush();
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}
