//! One process, held by its `/proc` directory.
//!
//! Such a descriptor is a pidfd: it never comes to mean another process, whatever happens to the
//! PID. So what is read through it and what is signalled through it are the same process, even
//! where `/proc` shows an outer PID namespace. PIDs here are as `/proc` numbers them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::StatFlags;
use reaper_core::program::known::KEEPER;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat, open, openat, stat, statat};
use rustix::io::Errno;

use super::errand::{self, Errand};

/// There is no "reaper" in this or in [`KEEPER`], so that the clean-up survives `pkill -9 reaper`.
pub const WITNESS: &CStr = c"run-witness";
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub pid: u32,
    /// 0 while the process is stuck in exec.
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
        let stat = parse_stat(&read(directory_of(name)?, "stat")?)?;
        Ok(Self { pid: stat.pid as u32, start_ticks: stat.starttime })
    }

    pub fn may_be(self, other: Self) -> bool {
        self == other || (self.pid == other.pid && self.start_ticks.min(other.start_ticks) == 0)
    }

    /// The process, unless it has been collected.
    pub fn find(self) -> Option<Process> {
        Process::open(self.pid).filter(|process| process.identity.may_be(self))
    }
}

pub struct Process {
    directory: Arc<OwnedFd>,
    pub identity: Identity,
    pub parent: u32,
    pub comm: Vec<u8>,
    pub has_executed: bool,
    /// Where its code, its stack and its arguments start, which an exec changes and a title does not.
    pub layout: [u64; 3],
    /// It rises with each child that it collects. `None` if it leaves that to the kernel.
    pub faults_of_children: Option<u64>,
    leader_is_dead: bool,
    thread_count: i64,
}

impl Process {
    pub fn open(pid: u32) -> Option<Self> {
        let directory = Arc::new(directory_of(pid).ok()?);
        let shared = directory.clone();
        let Some(line) = errand::run(Errand::Stat(pid), move || read(shared, "stat")) else {
            return Self::stuck_in_exec(pid, directory);
        };
        let line = line.ok()?;
        let stat = parse_stat(&line).ok()?;
        let ignores_sigchld = stat.sigignore >> (libc::SIGCHLD - 1) & 1 != 0;
        Some(Self {
            directory,
            identity: Identity { pid, start_ticks: stat.starttime },
            parent: stat.ppid as u32,
            // procfs replaces bytes that are not UTF-8.
            comm: between_parentheses(&line).unwrap_or_default().to_vec(),
            has_executed: stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0,
            layout: [stat.startcode, stat.startstack, stat.arg_start.unwrap_or(0)],
            faults_of_children: (!ignores_sigchld).then_some(stat.cminflt),
            leader_is_dead: matches!(stat.state, 'Z' | 'X'),
            thread_count: stat.num_threads,
        })
    }

    /// `status` waits for nothing, but has no start time.
    fn stuck_in_exec(pid: u32, directory: Arc<OwnedFd>) -> Option<Self> {
        let status = read(&directory, "status").ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some(Self {
            identity: Identity { pid, start_ticks: 0 },
            parent: field("PPid:")?.parse().ok()?,
            comm: read(&directory, "comm").ok()?.strip_suffix(b"\n")?.to_vec(),
            has_executed: true,
            layout: [0; 3],
            faults_of_children: Some(0),
            leader_is_dead: field("State:")?.starts_with(['Z', 'X']),
            thread_count: field("Threads:")?.parse().ok()?,
            directory,
        })
    }

    pub fn is_stuck_in_exec(&self) -> bool {
        self.identity.start_ticks == 0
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
        if self.is_stuck_in_exec() {
            return None;
        }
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

fn parse_stat(line: &[u8]) -> io::Result<procfs::process::Stat> {
    procfs::process::Stat::from_read(line).map_err(io::Error::other)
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
