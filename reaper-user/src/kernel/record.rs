//! Records, out of the bytes that the kernel programs wrote.

use std::io::{self, Read};

use bytemuck::{Pod, pod_read_unaligned};
use bytes::{Buf, BytesMut};
use reaper_common::record::{
    Cgroup, Change, Descriptor, Header, Link, Observer, Sighting, Signal, kind,
};

/// See [`reaper_common::record::kind`] for what each means.
#[derive(Clone, Debug, PartialEq)]
pub enum Record<'a> {
    Fork(Change),
    Exec(Change, &'a [u8]),
    Exit(Change),
    Move(Change),
    Leave(Change),
    Outsider(Change),
    Free(Link),
    ZombieAdopted(Link),
    Signal(Signal),
    Cgroup(Cgroup),
    Sighting(Sighting),
    Descriptor(Descriptor),
    Observer(Observer),
}

impl<'a> Record<'a> {
    /// Takes one record off the front. `None` if it is incomplete or of no known kind.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut rest = *bytes;
        let header: Header = take(&mut &*rest)?;
        let record = match header.kind {
            kind::FORK => Self::Fork(take(&mut rest)?),
            kind::EXEC => Self::Exec(take(&mut rest)?, rest.split_off(..header.value as usize)?),
            kind::EXIT => Self::Exit(take(&mut rest)?),
            kind::MOVE => Self::Move(take(&mut rest)?),
            kind::LEAVE => Self::Leave(take(&mut rest)?),
            kind::OUTSIDER => Self::Outsider(take(&mut rest)?),
            kind::FREE => Self::Free(take(&mut rest)?),
            kind::ZOMBIE_ADOPTED => Self::ZombieAdopted(take(&mut rest)?),
            kind::SIGNAL => Self::Signal(take(&mut rest)?),
            kind::CGROUP => Self::Cgroup(take(&mut rest)?),
            kind::SIGHTING => Self::Sighting(take(&mut rest)?),
            kind::DESCRIPTOR => Self::Descriptor(take(&mut rest)?),
            kind::OBSERVER => Self::Observer(take(&mut rest)?),
            _ => return None,
        };
        *bytes = rest;
        Some(record)
    }
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(pod_read_unaligned)
}

/// Reads an iterator's file to its end. A read may stop in the middle of a record.
pub fn read_all(mut file: impl Read, mut each: impl FnMut(Record<'_>)) -> io::Result<()> {
    const CHUNK: usize = 32 << 10;
    let mut chunk = vec![0; CHUNK];
    let mut pending = BytesMut::new();
    loop {
        match file.read(&mut chunk) {
            Ok(0) if pending.is_empty() => return Ok(()),
            Ok(length) if length > 0 && pending.len() < CHUNK => {
                pending.extend_from_slice(&chunk[..length]);
            }
            Ok(_) => return Err(io::Error::other("the kernel sent a malformed record")),
            // EAGAIN only says that a million objects in a row gave no output.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
            Err(error) => return Err(error),
        }
        let mut rest = &pending[..];
        while let Some(record) = Record::take(&mut rest) {
            each(record);
        }
        pending.advance(pending.len() - rest.len());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn any_bytes_give_a_record_or_stay_untouched(
            kind in 0..16u32,
            value in prop_oneof![0..64u32, any::<u32>()],
            rest in prop::collection::vec(any::<u8>(), 0..320),
        ) {
            let bytes = [&kind.to_ne_bytes()[..], &value.to_ne_bytes(), &rest].concat();
            let mut left = &bytes[..];
            let record = Record::take(&mut left);
            prop_assert_eq!(record.is_none(), left.len() == bytes.len());
        }

        #[test]
        fn a_read_may_end_anywhere(split in 0..400usize) {
            let mut sighting = Sighting::default();
            sighting.header.kind = kind::SIGHTING;
            sighting.threads = 7;
            let bytes = bytemuck::bytes_of(&sighting).repeat(4);
            let mut threads = 0;
            read_all(Read::chain(&bytes[..split], &bytes[split..]), |record| {
                if let Record::Sighting(sighting) = record {
                    threads += sighting.threads;
                }
            })?;
            prop_assert_eq!(threads, 28);
            prop_assert!(read_all(&bytes[..bytes.len() - 1], |_| ()).is_err());
        }
    }
}
