//! The names of the host's users. Those that only a directory service knows go by their numbers.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use reaper_core::text::printable;

use super::files::read_at_most;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: usize = 64;

/// By uid.
pub fn read(root: &Path) -> io::Result<Vec<(u32, String)>> {
    let file = read_at_most(&root.join("etc/passwd"), MAX_FILE_BYTES)?;
    Ok(file.split(|&byte| byte == b'\n').filter_map(user).collect())
}

pub fn home(root: &Path, uid: u32) -> io::Result<Option<PathBuf>> {
    let file = read_at_most(&root.join("etc/passwd"), MAX_FILE_BYTES)?;
    let mut lines = file.split(|&byte| byte == b'\n');
    let line = lines.find(|line| user(line).is_some_and(|(own, _)| own == uid));
    let home = line.and_then(|line| line.split(|&byte| byte == b':').nth(5));
    Ok(home.map(|home| OsStr::from_bytes(home).into()))
}

fn user(line: &[u8]) -> Option<(u32, String)> {
    let mut fields = line.split(|&byte| byte == b':');
    let name = fields.next().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))?;
    Some((str::from_utf8(fields.nth(1)?).ok()?.parse().ok()?, printable(name)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_lines_name_a_user() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("etc")).unwrap();
        let file = "root:x:0:0::/root:/bin/sh\r\n+::::::\n\nde\x1bv:x:1000:1000\ncut:x";
        std::fs::write(root.path().join("etc/passwd"), file).unwrap();
        let users = super::read(root.path()).unwrap();
        assert_eq!(users, [(0, "root".into()), (1000, r"de\x1bv".into())]);
    }
}
