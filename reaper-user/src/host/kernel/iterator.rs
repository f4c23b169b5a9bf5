//! Reads the records that a kernel iterator writes.

use std::io::{self, Read};

use bytes::{Buf, BytesMut};
use reaper_core::record::Record;

/// Reads an iterator's file to its end. A read may stop in the middle of a record.
pub fn read_all(mut file: impl Read, mut each: impl FnMut(&Record<'_>)) -> io::Result<()> {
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
        while Record::take(&mut rest, &mut |record| each(record)).is_some() {}
        pending.advance(pending.len() - rest.len());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use reaper_common::record::{Sighting, kind};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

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
