//! Reads `/proc/PID/status` without allocating, and whatever bytes the process's name holds.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Enough for a process with 2,000 supplementary groups. A field beyond it is an error.
const MAX_BYTES: usize = 24 * 1024;

pub struct Status {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl Status {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::read(&File::open(format!("/proc/{pid}/status"))?)
    }

    /// An open file stays with its task, whoever gets the number next.
    pub fn read(file: &File) -> io::Result<Self> {
        let mut bytes = [0; MAX_BYTES];
        let length = file.read_at(&mut bytes, 0)?;
        Ok(Self { bytes, length })
    }

    fn words(&self, field: &str) -> impl Iterator<Item = &str> {
        let lines = self.bytes[..self.length].split_inclusive(|&byte| byte == b'\n');
        let value = lines
            .filter_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"))
            .find_map(|value| str::from_utf8(value.strip_suffix(b"\n")?).ok());
        value.unwrap_or_default().split_ascii_whitespace()
    }

    pub fn numbers(&self, field: &str) -> impl Iterator<Item = u32> {
        self.words(field).map_while(|word| word.parse().ok())
    }

    pub fn number(&self, field: &str) -> io::Result<u32> {
        self.numbers(field).next().ok_or(io::Error::from_raw_os_error(libc::ENODATA))
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.words("State").next(), Some("Z" | "X"))
    }

    pub fn is_stopped(&self) -> bool {
        self.words("State").next() == Some("T")
    }

    /// A kernel without seccomp has no such field, but a file that was cut off proves nothing.
    pub fn may_have_seccomp(&self) -> bool {
        self.number("Seccomp").map_or(self.length == MAX_BYTES, |mode| mode != 0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn status(text: &[u8]) -> Status {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text).unwrap();
        Status::read(&file).unwrap()
    }

    #[test]
    fn a_name_cannot_hide_or_forge_a_field() {
        let status = status(b"Name:\t\xffPPid: 9\nState:\tZ (zombie)\nPPid:\t7\nNSpid:\t40\t2\n");
        assert_eq!(status.number("PPid").unwrap(), 7);
        assert_eq!(status.numbers("NSpid").collect::<Vec<_>>(), [40, 2]);
        assert!(status.is_dead() && !status.is_stopped() && !status.may_have_seccomp());
    }

    #[test]
    fn a_field_past_the_bound_is_not_guessed() {
        let cut = "\nNSpid:\t12";
        let groups = " ".repeat(MAX_BYTES - "Groups:".len() - cut.len());
        let status = status(format!("Groups:{groups}{cut}34\nSeccomp:\t0\n").as_bytes());
        assert!(status.number("NSpid").is_err());
        assert!(status.may_have_seccomp());
    }
}
