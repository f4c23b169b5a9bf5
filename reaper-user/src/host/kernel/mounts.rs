//! Where the cgroup hierarchies are mounted, and which of them `--cgroup` is in.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use procfs::process::MountInfo;
use reaper_common::record::{PIDS_V1, UNIFIED};

use reaper_core::text::shown_path as shown;
use reaper_core::workload::CgroupDirectory;

const CGROUP_MAGIC: i64 = 0x27_e0eb;
const CGROUP2_MAGIC: i64 = 0x6367_7270;

#[derive(Clone, Debug)]
pub struct Mount {
    pub hierarchy: usize,
    pub directory: PathBuf,
    /// The cgroup that the directory is, as `/proc` would spell it.
    pub root: Option<String>,
    device: u64,
    pub inode: u64,
}

/// The widest first.
pub struct Mounts {
    pub list: Vec<Mount>,
    pub has_pids_v1: bool,
}

/// The directory given as `--cgroup`.
pub struct Scope(pub Mount);

impl Scope {
    /// As `/proc` would spell it, if it is below one of reaper's own mounts.
    pub fn path(&self) -> Option<String> {
        Some(shown(Path::new(self.0.root.as_ref()?)))
    }
}

impl Mount {
    /// `id` is that of the cgroup which is mounted here.
    pub fn as_directory(&self, id: u64) -> CgroupDirectory {
        let can_have_limit = self.directory.join("pids.max").exists();
        CgroupDirectory {
            hierarchy: self.hierarchy,
            id,
            path: self.directory.clone(),
            can_have_limit,
        }
    }
}

impl Mounts {
    /// Looks below `given`, then at our own mounts and those of PID 1: a pod's own show only itself.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let mut list = Vec::new();
        if let Some(given) = given {
            let places = [(UNIFIED, ""), (UNIFIED, "unified"), (PIDS_V1, "pids")];
            list.extend(places.iter().filter_map(|(kind, below)| at(*kind, given.join(below))));
            if list.is_empty() {
                bail!(
                    "--cgroup-root {} holds no cgroup hierarchy. Give the host's /sys/fs/cgroup",
                    shown(given)
                );
            }
        }
        list.extend(listed("/proc/self/mountinfo", "/"));
        let of_init = listed("/proc/1/mountinfo", "/proc/1/root");
        list.extend(of_init.into_iter().map(|mount| Mount { root: None, ..mount }));
        let own = fs::read("/proc/self/cgroup").unwrap_or_default();
        let own = String::from_utf8_lossy(&own);
        Ok(Self { list, has_pids_v1: own.lines().any(|line| hierarchy_of(line) == Some(PIDS_V1)) })
    }

    pub fn scope(&self, directory: &Path) -> Result<Scope> {
        let fix = "Give a directory below /sys/fs/cgroup, in the v2 hierarchy or in v1's pids one";
        fs::metadata(directory)
            .map_err(|error| anyhow!("--cgroup {}: {error}. {fix}", shown(directory)))?;
        // Resolving /proc/1/root leads back into our own mounts, to another directory or to none.
        let identity =
            |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let canonical = fs::canonicalize(directory).ok();
        let canonical = canonical.filter(|path| identity(path) == identity(directory));
        let path = canonical.as_deref().unwrap_or(directory);
        let is_in_pids = |found: &Mount| {
            path.join("pids.max").exists()
                || self.list.iter().any(|m| m.hierarchy == PIDS_V1 && m.device == found.device)
        };
        let found = at(UNIFIED, path.into()).or(at(PIDS_V1, path.into()).filter(is_in_pids));
        let Some(mut scope) = found else {
            bail!("--cgroup {} is not a cgroup that reaper can watch. {fix}", shown(directory));
        };
        scope.root = self.list.iter().find_map(|mount| {
            let below = path.strip_prefix(&mount.directory).ok()?;
            let root = mount.root.as_ref().filter(|_| mount.device == scope.device)?;
            Some(Path::new(root).join(below).to_string_lossy().into_owned())
        });
        Ok(Scope(scope))
    }
}

/// Of a line of `/proc/PID/cgroup`.
pub fn hierarchy_of(line: &str) -> Option<usize> {
    match line.split(':').nth(1)? {
        "" => Some(UNIFIED),
        controllers => controllers.split(',').any(|name| name == "pids").then_some(PIDS_V1),
    }
}

fn listed(mountinfo: &str, prefix: &str) -> Vec<Mount> {
    let text = fs::read(mountinfo).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().filter(|line| line.contains(" - cgroup"));
    let mut mounts: Vec<_> = lines
        .filter_map(|line| {
            let info = MountInfo::from_line(line).ok()?;
            let hierarchy = match info.fs_type.as_str() {
                "cgroup2" => UNIFIED,
                _ if info.super_options.contains_key("pids") => PIDS_V1,
                _ => return None,
            };
            let directory = Path::new(prefix).join(info.mount_point.strip_prefix("/").ok()?);
            Some(Mount { root: Some(info.root), ..at(hierarchy, directory)? })
        })
        .collect();
    // A later mount on the same directory hides an earlier one.
    mounts.reverse();
    let mut seen = std::collections::HashSet::new();
    mounts.retain(|mount| seen.insert(mount.directory.clone()));
    mounts.sort_by_key(|mount| mount.root.as_ref().map(String::len));
    mounts.truncate(8);
    mounts
}

fn at(hierarchy: usize, directory: PathBuf) -> Option<Mount> {
    let magic = if hierarchy == UNIFIED { CGROUP2_MAGIC } else { CGROUP_MAGIC };
    let found = fs::metadata(&directory).ok().filter(fs::Metadata::is_dir)?;
    let is_cgroup = rustix::fs::statfs(&directory).ok()?.f_type == magic;
    is_cgroup.then(|| Mount {
        hierarchy,
        directory,
        root: None,
        device: found.dev(),
        inode: found.ino(),
    })
}
