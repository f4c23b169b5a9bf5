//! The ring that events come through.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use reaper_common::record::Header;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Record;
use reaper_core::time::Moment;

/// Room for about 7,000 process lifecycles. The kernel maps it twice, and both count as resident.
pub const RING_BYTES: u32 = 2 << 20;
/// No record is smaller.
const MIN_RECORD_BYTES: u32 = 56;

pub struct Ring {
    pub(super) records: RingBuf<MapData>,
    pub(super) diagnostics: EbpfLogger<&'static dyn log::Log>,
    /// The time in the record that was taken last.
    pub(super) taken_up_to: Moment,
}

impl Ring {
    /// Takes at least everything that was there at the call, and returns even in a storm.
    pub fn drain(&mut self, mut each: impl FnMut(Record<'_>)) {
        for _ in 0..RING_BYTES / MIN_RECORD_BYTES {
            let Some(bytes) = self.records.next() else { break };
            if let Some(header) = bytes.get(..size_of::<Header>()) {
                self.taken_up_to = Moment(bytemuck::pod_read_unaligned::<Header>(header).time);
            }
            match Record::take(&mut &*bytes) {
                Some(record) => each(record),
                None => log::debug!("skipped a malformed record of {} bytes", bytes.len()),
            }
        }
        self.diagnostics.flush();
    }

    /// A drain stops at a record that is still being written, and others can wait behind that.
    /// A record gets its time before its place, so one from after `moment` has none such before it.
    pub fn is_drained_up_to(&self, moment: Moment) -> bool {
        let mut ring = [PollFd::new(self, PollFlags::IN)];
        self.taken_up_to > moment || poll(&mut ring, Some(&Timespec::default())) == Ok(0)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}
