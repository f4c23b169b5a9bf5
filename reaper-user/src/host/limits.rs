//! Reads PID limits, and how much of them is used.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use reaper_core::workload::limits::{Limit, LimitName, PidsCgroup, PidsCgroups, Reading};
use rustc_hash::FxHashMap;

use crate::host::files::read_short;

/// How many of a workload's own sub-cgroups are searched for refused forks.
const MAX_SUB_CGROUPS: usize = 64;
/// After the first wrap-around, the kernel never hands out a PID below this.
const RESERVED_PIDS: u64 = 300;

/// Reads each shared ancestor once.
pub struct LimitReader<'a> {
    host: Limit,
    known: FxHashMap<&'a Path, (Option<Limit>, u64)>,
}

impl<'a> LimitReader<'a> {
    pub fn new() -> Self {
        let sysctl = |name| figure(Path::new("/proc/sys/kernel"), name).unwrap_or(u64::MAX);
        let limits = [
            (LimitName::HostPids, sysctl("pid_max").saturating_sub(RESERVED_PIDS)),
            (LimitName::HostThreads, sysctl("threads-max")),
        ];
        let (name, max) = if limits[0].1 <= limits[1].1 { limits[0] } else { limits[1] };
        let load = read_short(Path::new("/proc/loadavg")).unwrap_or_default();
        let current =
            load.split([' ', '/']).nth(4).and_then(|tasks| tasks.parse().ok()).unwrap_or(0);
        Self { host: Limit { name, cgroup: None, max, current }, known: <_>::default() }
    }

    pub fn read(&mut self, cgroups: &'a PidsCgroups) -> Reading {
        let mut reading = Reading { limit: self.host.clone(), tasks: None, peak: None, refused: 0 };
        let mut is_limited = false;
        for (depth, cgroup) in cgroups.upwards.iter().enumerate() {
            let (limit, refused) =
                self.known.entry(&cgroup.directory).or_insert_with(|| read_limit(cgroup));
            let Some(limit) = limit else { continue };
            is_limited = true;
            reading.refused += if depth > 0 { *refused } else { 0 };
            if limit.free() < reading.limit.free() {
                reading.limit = limit.clone();
            }
        }
        let Some(own) = cgroups.upwards.first().map(|own| &own.directory) else { return reading };
        if cgroups.is_own {
            let counted = self.known.get(own.as_path()).and_then(|(limit, _)| limit.as_ref());
            reading.tasks =
                counted.map(|limit| limit.current).or_else(|| figure(own, "pids.current"));
            reading.peak = is_limited.then(|| figure(own, "pids.peak")).flatten();
        }
        reading.refused += figure(own, "pids.events").unwrap_or(0);
        // Where there is no local file, a refusal counts only in the cgroup that forked.
        if cgroups.includes_children && has_children(own) && !own.join("pids.events.local").exists()
        {
            reading.refused += refused_below(own);
        }
        reading
    }
}

/// With the refusals at this very limit, which Linux 6.11 and later count here on v2.
fn read_limit(cgroup: &PidsCgroup) -> (Option<Limit>, u64) {
    let read = |file| figure(&cgroup.directory, file);
    let limit = read("pids.max").and_then(|max| {
        let cgroup = Some(cgroup.path.clone());
        Some(Limit { name: LimitName::Cgroup, cgroup, max, current: read("pids.current")? })
    });
    let refused = limit.as_ref().and_then(|_| read("pids.events.local"));
    (limit, refused.unwrap_or(0))
}

fn has_children(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|found| found.nlink() > 2)
}

fn refused_below(directory: &Path) -> u64 {
    let (mut found, mut searched) = (vec![directory.to_owned()], 0);
    while let Some(next) = found.get(searched) {
        let entries = next.read_dir().into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(children.map(|entry| entry.path()).take(MAX_SUB_CGROUPS - found.len()));
        searched += 1;
    }
    found[1..].iter().filter_map(|below| figure(below, "pids.events")).sum()
}

/// The first number in the file; `None` for `max`.
fn figure(directory: &Path, file: &str) -> Option<u64> {
    read_short(&directory.join(file))?.split_whitespace().find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Reading {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let upwards = ["pod/app", "pod"]
            .map(|path| PidsCgroup { path: format!("/{path}"), directory: root.path().join(path) });
        let cgroups =
            PidsCgroups { upwards: upwards.into(), is_own: true, includes_children: true };
        LimitReader::new().read(&cgroups)
    }

    #[test]
    fn the_tightest_limit_has_the_least_room_not_the_lowest_maximum() {
        let reading = read(&[
            ("pod/pids.max", "200\n"),
            ("pod/pids.current", "190\n"),
            ("pod/app/pids.max", "100\n"),
            ("pod/app/pids.current", "40\n"),
        ]);
        assert_eq!((reading.limit.cgroup.as_deref(), reading.limit.free()), (Some("/pod"), 10));
        assert_eq!(reading.tasks, Some(40));
    }

    #[test]
    fn refusals_count_at_the_limit_on_new_kernels() {
        let reading = read(&[
            ("pod/pids.max", "200\n"),
            ("pod/pids.current", "200\n"),
            ("pod/pids.events", "max 9\n"),
            ("pod/pids.events.local", "max 7\n"),
            ("pod/app/pids.max", "max\n"),
            ("pod/app/pids.events", "max 2\n"),
            ("pod/app/pids.events.local", "max 0\n"),
            ("pod/app/sub/pids.events", "max 2\n"),
        ]);
        assert_eq!(reading.refused, 9);
    }

    #[test]
    fn without_a_cgroup_limit_the_hosts_applies() {
        let reading = read(&[("pod/app/pids.max", "max\n")]);
        assert_eq!(reading.limit.cgroup, None);
        assert!(reading.limit.current > 0 && reading.limit.max < u64::MAX);
    }
}
