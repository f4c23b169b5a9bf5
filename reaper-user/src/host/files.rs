//! Reads files whose size somebody else decides, and checks that one can be written.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::io::Errno;

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} KiB", limit >> 10)));
    }
    Ok(bytes)
}

/// A file in `/proc` or a cgroup that holds a line or two, in three system calls.
pub fn read_short(path: &Path) -> Option<String> {
    let mut buffer = [0; 256];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

/// Says if this file, and any missing folder above it, could not be written now. It makes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let whole = std::path::absolute(path)?;
    let nearest = whole.ancestors().find(|place| place.exists()).unwrap_or(&whole);
    rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK)?;
    let is_on_disk = nearest.is_dir() || nearest.is_file();
    match (nearest == whole, nearest.is_dir()) {
        (true, true) => Err(Errno::ISDIR.into()),
        (false, false) => Err(Errno::NOTDIR.into()),
        _ if is_on_disk && rustix::fs::statvfs(nearest)?.f_bfree == 0 => Err(Errno::NOSPC.into()),
        _ => Ok(()),
    }
}
