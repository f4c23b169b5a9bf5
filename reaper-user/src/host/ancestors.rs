//! Who runs reaper, and who asked it to act. From `/proc`, because the table knows nothing
//! beyond `--cgroup`.

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

const MAX_ANCESTORS: usize = 65_536;
/// An ancestor that exits during the walk cuts it short, and the next walk goes round it.
const ATTEMPTS: usize = 3;

/// These processes and their ancestors. A list with a hole in it would be an error.
pub fn with_ancestors(pids: &[u32]) -> Result<FxHashSet<u32>> {
    let mut found = FxHashSet::default();
    for &pid in pids {
        let line = (0..ATTEMPTS).find_map(|_| line_of(pid));
        found.extend(line.with_context(|| format!("cannot list the ancestors of PID {pid}"))?);
    }
    Ok(found)
}

fn line_of(mut pid: u32) -> Option<Vec<u32>> {
    let mut line = Vec::new();
    while pid != 0 && line.len() < MAX_ANCESTORS {
        line.push(pid);
        // Not `stat`, which waits for a process that is stuck in exec.
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        pid = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
    }
    (pid == 0).then_some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_cannot_be_read_is_an_error() {
        let own = with_ancestors(&[std::process::id(), 0]).unwrap();
        assert!(own.contains(&std::process::id()));
        assert!(own.contains(&std::os::unix::process::parent_id()));
        assert!(with_ancestors(&[std::process::id(), u32::MAX]).is_err());
    }
}
