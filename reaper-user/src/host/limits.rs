//! Reads PID limits, and how much of them is used.

use std::path::Path;

use reaper_core::workload::limits::{CgroupReading, HostLimits, LimitReadings, PidsCgroup};

use crate::host::files::read_short;

pub fn read(cgroups: &[PidsCgroup]) -> LimitReadings {
    let sysctl = |name| figure(Path::new("/proc/sys/kernel"), name).unwrap_or(u64::MAX);
    let load = read_short(Path::new("/proc/loadavg")).unwrap_or_default();
    let tasks = load.split([' ', '/']).nth(4).and_then(|tasks| tasks.parse().ok()).unwrap_or(0);
    let host = HostLimits { pid_max: sysctl("pid_max"), threads_max: sysctl("threads-max"), tasks };
    let readings = cgroups.iter().filter_map(|one| Some((one.id, read_cgroup(&one.directory)?)));
    LimitReadings { host, cgroups: readings.collect() }
}

fn read_cgroup(directory: &Path) -> Option<CgroupReading> {
    let read = |file| figure(directory, file);
    let (current, max) = (read("pids.current")?, read("pids.max"));
    // Where there is a local file, the other one has the refusals of all cgroups below too.
    let refused = read("pids.events").filter(|&all| all > 0);
    let refused = refused.map_or(0, |all| read("pids.events.local").unwrap_or(all));
    Some(CgroupReading { max, current, peak: max.and_then(|_| read("pids.peak")), refused })
}

/// The first number in the file; `None` for `max`.
fn figure(directory: &Path, file: &str) -> Option<u64> {
    read_short(&directory.join(file))?.split_whitespace().find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(files: &[(&str, &str)]) -> Option<CgroupReading> {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        read_cgroup(folder.path())
    }

    #[test]
    fn refusals_are_the_cgroups_own_on_old_and_new_kernels() {
        let old = [("pids.max", "200\n"), ("pids.current", "190\n"), ("pids.events", "max 9\n")];
        let expected = CgroupReading { max: Some(200), current: 190, peak: None, refused: 9 };
        assert_eq!(reading(&old), Some(expected));
        let new = [&old[..], &[("pids.events.local", "max 7\n")]].concat();
        assert_eq!(reading(&new), Some(CgroupReading { refused: 7, ..expected }));
    }

    #[test]
    fn no_limit_is_told_from_no_reading() {
        assert_eq!(reading(&[("pids.max", "max\n"), ("pids.current", "3\n")]).unwrap().max, None);
        assert_eq!(reading(&[]), None);
    }

    #[test]
    fn the_host_has_a_limit() {
        let limit = read(&[]).host.tightest();
        assert!(limit.current > 0 && limit.max < u64::MAX);
    }
}
