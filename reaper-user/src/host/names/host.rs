//! Bounded reads of the host's files, some of which any user can write.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::Glob;
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};
use serde::de::DeserializeOwned;

/// Entries read from one directory.
const MAX_ENTRIES: usize = 16_384;
/// Paths that one pattern stands for.
const MAX_MATCHES: usize = 1024;

pub struct Host {
    root: OwnedFd,
}

impl Host {
    /// With no `root`, PID 1's if that can be read, else our own.
    pub fn open(root: Option<&Path>) -> Option<Self> {
        let of_init = || Some(Path::new("/proc/1/root")).filter(|root| root.is_dir());
        let root = root.or_else(of_init).unwrap_or(Path::new("/"));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Some(Self { root: rustix::fs::open(root, flags, Mode::empty()).ok()? })
    }

    /// Absolute links, such as a `/var/lib/docker` moved to another disk, are the host's too.
    fn resolve(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        rustix::fs::openat2(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), within).ok()
    }

    pub fn entries(&self, directory: &Path) -> impl Iterator<Item = OsString> + use<> {
        let opened = self.resolve(directory, OFlags::RDONLY | OFlags::DIRECTORY);
        let entries = opened.and_then(|opened| Dir::new(opened).ok()).into_iter().flatten();
        entries
            .map_while(Result::ok)
            .take(MAX_ENTRIES)
            .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
            .filter(|name| name != "." && name != "..")
    }

    /// The paths that `pattern` stands for. Those without a glob may not exist.
    pub fn expand(&self, pattern: &Path) -> Vec<PathBuf> {
        pattern.iter().fold(vec![PathBuf::from("/")], |parents, part| {
            let glob = part.to_str().filter(|part| part.contains(['*', '?', '[']));
            let Some(glob) = glob.and_then(|glob| Glob::new(glob).ok()) else {
                return parents.iter().map(|parent| parent.join(part)).collect();
            };
            let matcher = glob.compile_matcher();
            let matches = parents.iter().flat_map(|parent| {
                let names = self.entries(parent).filter(|name| matcher.is_match(name));
                names.map(move |name| parent.join(name))
            });
            matches.take(MAX_MATCHES).collect()
        })
    }

    /// Keeps only the fields of `T`: the rest, a container's environment included, is skipped as
    /// it streams past. Parse errors can quote the file, so they are dropped, not logged.
    pub fn json<T: DeserializeOwned>(&self, path: &Path, max_bytes: u64) -> Option<T> {
        // Merely opening a FIFO or a device can block or have effects, so look before opening.
        let handle = File::from(self.resolve(path, OFlags::PATH)?);
        let size = handle.metadata().ok().filter(|about| about.is_file())?.len();
        if size == 0 || size > max_bytes {
            return None;
        }
        let file = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?;
        serde_json::from_reader(BufReader::new(file.take(size))).ok()
    }
}
