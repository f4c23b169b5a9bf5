//! The form of every stored file: lines of JSON, each after its CRC-32 in hexadecimal and a space.
//! The first line is a [`Header`]. A line that is torn or altered fails its checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const CHECKSUM_BYTES: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub format: String,
    /// It rises only when an older reader would misread the file. New kinds of line and new fields
    /// do not raise it, since a reader skips those.
    pub version: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// From a newer reaper. It must be left as it is.
    Newer(u32),
    Damaged,
}

pub fn append(file: &mut Vec<u8>, value: &impl Serialize) {
    let start = file.len();
    file.extend_from_slice(b"00000000 ");
    // Writing to memory cannot fail, and no stored type has a map whose keys are not text.
    let _ = serde_json::to_writer(&mut *file, value);
    let checksum = format!("{:08x}", crc32fast::hash(&file[start + CHECKSUM_BYTES + 1..]));
    file[start..start + CHECKSUM_BYTES].copy_from_slice(checksum.as_bytes());
    file.push(b'\n');
}

pub fn begin(format: &str, version: u32) -> Vec<u8> {
    let mut file = Vec::new();
    append(&mut file, &Header { format: format.into(), version });
    file
}

/// The JSON of each line after the header, or `None` for one that is damaged.
pub fn open<'a>(
    file: &'a [u8],
    format: &str,
    version: u32,
) -> Result<impl DoubleEndedIterator<Item = Option<&'a [u8]>> + use<'a>, Unreadable> {
    let lines = file.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let mut lines = lines.map(verified);
    let header: Option<Header> = lines.next().flatten().and_then(parse);
    match header.filter(|header| header.format == format) {
        Some(header) if header.version > version => Err(Unreadable::Newer(header.version)),
        Some(_) => Ok(lines),
        None => Err(Unreadable::Damaged),
    }
}

/// `None` for a kind of line that this version does not know.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

fn verified(line: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = line.split_at_checked(CHECKSUM_BYTES)?;
    let checksum = u32::from_str_radix(str::from_utf8(checksum).ok()?, 16).ok()?;
    rest.strip_prefix(b" ").filter(|json| crc32fast::hash(json) == checksum)
}
