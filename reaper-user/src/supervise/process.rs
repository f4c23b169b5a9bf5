//! One process, held by its `/proc` directory.
//!
//! Such a descriptor is a pidfd: it never comes to mean another process, whatever happens to the
//! PID. So what is read through it and what is signalled through it are the same process, even
//! where `/proc` shows an outer PID namespace. PIDs here are as `/proc` numbers them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use procfs::FromRead;
use procfs::process::StatFlags;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat, open, openat, stat, statat};
use rustix::io::Errno;

/// No "reaper" in these, so that the clean-up survives `pkill -9 reaper`.
pub const KEEPER: &CStr = c"run-keeper";
pub const WITNESS: &CStr = c"run-witness";
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub pid: u32,
    pub start_ticks: u64,
}

impl Identity {
    pub fn own() -> io::Result<Self> {
        Self::of_directory("self")
    }

    pub fn of_pidfd(pidfd: &OwnedFd) -> io::Result<Self> {
        let details = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let pid = details.lines().find_map(|line| line.strip_prefix("Pid:"));
        Self::of_directory(pid.ok_or(io::ErrorKind::Unsupported)?.trim())
    }

    fn of_directory(name: &str) -> io::Result<Self> {
        Process::open_directory(name).map(|process| process.identity)
    }

    /// The process, unless it has been collected.
    pub fn find(self) -> Option<Process> {
        Process::open(self.pid).filter(|process| process.identity == self)
    }
}

pub struct Process {
    directory: OwnedFd,
    pub identity: Identity,
    pub parent: u32,
    pub comm: Vec<u8>,
    pub has_executed: bool,
    leader_is_dead: bool,
    thread_count: i64,
}

impl Process {
    pub fn open(pid: u32) -> Option<Self> {
        Self::open_directory(&pid.to_string()).ok()
    }

    fn open_directory(name: &str) -> io::Result<Self> {
        let directory = directory_of(name)?;
        let line = read(&directory, "stat")?;
        let stat = procfs::process::Stat::from_read(&line[..]).map_err(io::Error::other)?;
        Ok(Self {
            directory,
            identity: Identity { pid: stat.pid as u32, start_ticks: stat.starttime },
            parent: stat.ppid as u32,
            // procfs replaces bytes that are not UTF-8.
            comm: between_parentheses(&line).unwrap_or_default().to_vec(),
            has_executed: stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0,
            leader_is_dead: matches!(stat.state, 'Z' | 'X'),
            thread_count: stat.num_threads,
        })
    }

    /// A process whose main thread has exited looks like a zombie while its other threads run.
    pub fn is_alive(&self) -> bool {
        !self.leader_is_dead || self.thread_count > 1
    }

    /// Whether it is a keeper or a witness. A job can take those names, but runs another file.
    pub fn is_helper(&self) -> bool {
        let file_of = |file: Stat| (file.st_dev, file.st_ino);
        [KEEPER, WITNESS].iter().any(|name| name.to_bytes() == self.comm)
            && !self.has_executed
            && match statat(self, "exe", AtFlags::empty()) {
                Ok(file) => stat("/proc/self/exe").is_ok_and(|own| file_of(own) == file_of(file)),
                // It is exiting.
                Err(error) => error == Errno::NOENT,
            }
    }

    pub fn threads(&self) -> Vec<u32> {
        match self.thread_count {
            1 => vec![self.identity.pid],
            _ => self.numbered_entries("task").into_iter().flatten().collect(),
        }
    }

    /// The directory, below the process's own, that lists its descriptors.
    pub fn descriptor_directory(&self) -> Option<String> {
        if !self.leader_is_dead {
            return Some("fd".into());
        }
        let thread = self.threads().into_iter().find(|&thread| thread != self.identity.pid)?;
        Some(format!("task/{thread}/fd"))
    }

    pub fn numbered_entries(&self, path: &str) -> Option<impl Iterator<Item = u32> + use<>> {
        let entries = Dir::new(openat(self, path, READ, Mode::empty()).ok()?).ok()?;
        let entries = entries.map_while(Result::ok);
        Some(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()))
    }

    /// Oldest first. The kernel keeps a list per thread, and may skip entries while it changes.
    pub fn listed_children(&self) -> Vec<u32> {
        let mut children = Vec::new();
        for thread in self.threads() {
            let list = read(self, &format!("task/{thread}/children")).unwrap_or_default();
            let list = String::from_utf8_lossy(&list);
            children.extend(list.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        children
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

/// Enough to signal the process through, at a small part of the cost of a [`Process`].
pub fn directory_of(pid: impl std::fmt::Display) -> rustix::io::Result<OwnedFd> {
    open(format!("/proc/{pid}"), READ | OFlags::DIRECTORY, Mode::empty())
}

fn read(directory: impl AsFd, path: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    let file = File::from(openat(directory, path, READ, Mode::empty())?);
    // `take` skips the two calls with which `File` asks for a size that /proc does not have.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn between_parentheses(line: &[u8]) -> Option<&[u8]> {
    let start = line.iter().position(|&byte| byte == b'(')? + 1;
    line.get(start..line.iter().rposition(|&byte| byte == b')')?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_with_another_start_time_is_another_process() {
        let own = Identity::own().unwrap();
        assert!(own.find().is_some());
        assert!(Identity { start_ticks: own.start_ticks + 1, ..own }.find().is_none());
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        assert_eq!(between_parentheses(b"7 (a) S 1 (\xff) R 5 7"), Some(&b"a) S 1 (\xff"[..]));
    }
}
