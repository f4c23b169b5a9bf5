//! Whether a cgroup freezer, v1 or v2, holds a thread or is about to.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use procfs::process::MountInfo;

/// False where the thread's cgroups are not mounted in our view. The injection then notices that
/// the thread does not run.
pub fn holds(thread: u32) -> io::Result<bool> {
    let read =
        |path: &str| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(is_frozen(&read(&format!("/proc/{thread}/cgroup"))?, &read("/proc/self/mountinfo")?))
}

/// Of the texts of `/proc/PID/cgroup` and `/proc/self/mountinfo`.
pub fn is_frozen(memberships: &str, mountinfo: &str) -> bool {
    let mounts: Vec<_> =
        mountinfo.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
    let mut memberships =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    memberships.any(|(controllers, path)| {
        let is_v1_freezer = controllers.split(',').any(|name| name == "freezer");
        mounts.iter().any(|mount| match (mount.fs_type.as_str(), directory(mount, path)) {
            // The state takes in the ancestors', and reads FREEZING from the request on.
            ("cgroup", Some(directory)) if is_v1_freezer => {
                has_line(&directory, "freezer.state", &["FREEZING", "FROZEN"])
            }
            ("cgroup2", Some(directory)) if controllers.is_empty() => {
                let mut above = directory.ancestors().filter(|d| d.starts_with(&mount.mount_point));
                has_line(&directory, "cgroup.events", &["frozen 1"])
                    || above.any(|directory| has_line(directory, "cgroup.freeze", &["1"]))
            }
            _ => false,
        })
    })
}

fn directory(mount: &MountInfo, cgroup: &str) -> Option<PathBuf> {
    let below = Path::new(cgroup).strip_prefix(&mount.root).ok()?;
    let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
    is_inside.then(|| mount.mount_point.join(below))
}

fn has_line(directory: &Path, file: &str, wanted: &[&str]) -> bool {
    let text = fs::read_to_string(directory.join(file)).unwrap_or_default();
    text.lines().any(|line| wanted.contains(&line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_an_ancestor_freezing_from_inside_a_cgroup_namespace() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pod/app")).unwrap();
        fs::write(mount.path().join("pod/cgroup.freeze"), "1\n").unwrap();
        let mountinfo =
            |root| format!("30 20 0:26 {root} {} rw - cgroup2 none rw", mount.path().display());
        assert!(is_frozen("0::/../../pod/app\n", &mountinfo("/../..")));
        assert!(!is_frozen("0::/../../other/app\n", &mountinfo("/../..")));
        assert!(!is_frozen("0::/../../pod/app\n", &mountinfo("/")));
        assert!(!is_frozen("3:pids:/pod/app\n", &mountinfo("/")));
    }
}
