//! How reaper's own process sees the machine's cgroups.

use std::path::PathBuf;

use reaper_common::record::Cgroup;

#[derive(Clone, Default)]
pub struct Viewpoint {
    /// The ids of the cgroups that are `/` in each hierarchy.
    pub cgroup_roots: [u64; 2],
    /// Their paths and those of PID 1's cgroups, up to the real roots.
    pub cgroups: Vec<Cgroup>,
    pub directories: Vec<CgroupDirectory>,
    /// The hierarchy and id of `--cgroup`.
    pub scope: Option<(usize, u64)>,
    /// Its path by reaper's own mounts. The kernel tells that only while it has a process.
    pub scope_path: Option<String>,
}

/// A cgroup that is mounted somewhere.
#[derive(Clone)]
pub struct CgroupDirectory {
    pub hierarchy: usize,
    pub id: u64,
    pub path: PathBuf,
    /// The real root has no `pids.max`.
    pub can_have_limit: bool,
}
