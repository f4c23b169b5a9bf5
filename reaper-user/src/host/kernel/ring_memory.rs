//! The reader's side of a BPF ring buffer, which is shared memory.
//!
//! aya's reader maps all of the data twice, so that a record can run past the end. That doubles
//! its share of the resident size. It also writes its position after each record, to a cache line
//! that every producer reads.

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering, fence};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const HEADER_BYTES: usize = 8;
/// Bits beside the length, in a header's first word.
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
/// With its header. So much of the data's start is mapped again after its end.
const MAX_RECORD_BYTES: usize = 4096;
/// Room goes back to the producers in steps of this size, and when the ring is empty.
const RELEASE_EVERY: usize = 16 << 10;
/// A producer wakes the reader if it sees that the reader has caught up. So a reader that will
/// come back by itself shows a position that is this much behind.
const HELD_BACK: usize = 8;

pub struct RingMemory {
    /// One page, with the position up to which the producers may use the ring again.
    consumer: Mapping,
    /// One page with the producers' position, and then the data.
    producer: Mapping,
    page_bytes: usize,
    data_bytes: usize,
    position: usize,
}

impl RingMemory {
    /// `map` is a new ring of `data_bytes`, which is a power of two. Nothing else may read it.
    pub fn map(map: BorrowedFd<'_>, data_bytes: usize) -> io::Result<Self> {
        let page_bytes = rustix::param::page_size();
        let length = page_bytes + data_bytes + MAX_RECORD_BYTES;
        Ok(Self {
            consumer: Mapping::new(map, 0, page_bytes, ProtFlags::READ | ProtFlags::WRITE)?,
            producer: Mapping::new(map, page_bytes, length, ProtFlags::READ)?,
            page_bytes,
            data_bytes,
            position: 0,
        })
    }

    /// Stops at a record that is still being written, and after one turn of the ring.
    pub fn take_all(&mut self, mut each: impl FnMut(&[u8])) {
        let start = self.position;
        while self.position.wrapping_sub(start) < self.data_bytes && self.take_some(&mut each) {
            let shown = self.position.wrapping_sub(HELD_BACK);
            self.consumer.position().store(shown, Ordering::Release);
        }
    }

    /// Says whether the ring is empty. If so, the next record will wake the reader.
    pub fn show_caught_up(&mut self) -> bool {
        self.consumer.position().store(self.position, Ordering::Release);
        // A producer must see the new position, or else the next look must see its record.
        fence(Ordering::SeqCst);
        self.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.end() == self.position
    }

    fn end(&self) -> usize {
        // Rust allows only relaxed loads from read-only memory, so a fence follows each.
        let end = self.producer.position().load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        end
    }

    /// Says whether there was a record.
    fn take_some(&mut self, each: &mut impl FnMut(&[u8])) -> bool {
        let (start, end) = (self.position, self.end());
        while self.position != end && self.position.wrapping_sub(start) < RELEASE_EVERY {
            let offset = self.page_bytes + (self.position & (self.data_bytes - 1));
            // SAFETY: the offset is within the data, and each record starts at a multiple of 8.
            let header = unsafe { &*self.producer.start.byte_add(offset).cast::<AtomicU32>() };
            let word = header.load(Ordering::Relaxed);
            fence(Ordering::Acquire);
            if word & BUSY != 0 {
                break;
            }
            let length = (word & !DISCARDED) as usize;
            if word & DISCARDED == 0 {
                // SAFETY: so much is mapped after any offset. The record is complete, and no
                // producer writes there until the position has been stored.
                each(unsafe {
                    let record = self.producer.start.byte_add(offset + HEADER_BYTES).cast();
                    std::slice::from_raw_parts(record, length.min(MAX_RECORD_BYTES - HEADER_BYTES))
                });
            }
            self.position = self.position.wrapping_add((HEADER_BYTES + length).next_multiple_of(8));
        }
        self.position != start
    }
}

struct Mapping {
    start: *mut c_void,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and to none of its threads.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(map: BorrowedFd<'_>, offset: usize, length: usize, how: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing that is in use is replaced.
        let start = unsafe {
            mmap(std::ptr::null_mut(), length, how, MapFlags::SHARED, map, offset as u64)
        }?;
        Ok(Self { start, length })
    }

    fn position(&self) -> &AtomicUsize {
        // SAFETY: the mapping starts with this word, which the kernel reads and writes whole.
        unsafe { &*self.start.cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no reference to the mapping outlives this owner of it.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn the_reader_seems_to_be_behind_until_it_wants_to_be_woken() {
        let (file, page) = (tempfile::tempfile().unwrap(), rustix::param::page_size() as u64);
        file.set_len(4 * page).unwrap();
        let mut ring = RingMemory::map(file.as_fd(), page as usize).unwrap();
        let produce = |at: u64| {
            file.write_all_at(&24u32.to_ne_bytes(), 2 * page + at).unwrap();
            file.write_all_at(&(at + 32).to_ne_bytes(), page).unwrap();
        };
        let shown = |ring: &RingMemory| ring.consumer.position().load(Ordering::Relaxed);

        produce(0);
        let mut lengths = Vec::new();
        ring.take_all(|record| lengths.push(record.len()));
        assert_eq!((lengths, ring.is_empty(), shown(&ring)), (vec![24], true, 32 - HELD_BACK));
        assert_eq!((ring.show_caught_up(), shown(&ring)), (true, 32));
        ring.take_all(|_| panic!("the ring is empty"));
        assert_eq!(shown(&ring), 32);
        produce(32);
        assert!(!ring.show_caught_up());
    }
}
