//! Whether a cgroup freezer, v1 or v2, holds a thread or is about to.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use procfs::process::MountInfo;
use reaper_core::answer::{Answer, Doubt};

/// False where that cannot be read. The injection then notices that the thread does not run.
pub fn holds(thread: u32) -> io::Result<bool> {
    let read =
        |path: &str| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let memberships = read(&format!("/proc/{thread}/cgroup"))?;
    Ok(is_frozen(&memberships, "", &read("/proc/self/mountinfo")?) == Answer::Yes)
}

/// Of the texts of `/proc/PID/cgroup`, `/proc/self/cgroup` and `/proc/self/mountinfo`.
pub fn is_frozen(memberships: &str, own: &str, mountinfo: &str) -> Answer {
    let mounts: Vec<_> =
        mountinfo.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
    // A cgroup that reaper is running in is not frozen.
    let others = memberships.lines().filter(|line| !own.lines().any(|own| own == *line));
    let others = others.filter_map(|line| line.split_once(':')?.1.split_once(':'));
    Answer::any(others.filter_map(|(controllers, path)| {
        let read: fn(&MountInfo, &Path) -> Option<bool> = match controllers {
            "" => read_v2,
            _ if controllers.split(',').any(|name| name == "freezer") => read_v1,
            _ => return None,
        };
        let mut states = mounts.iter().filter_map(|mount| read(mount, &directory(mount, path)?));
        Some(states.next().map_or(Answer::Unknown(Doubt::Freezer), Answer::known))
    }))
}

/// The state takes in the ancestors', and reads FREEZING from the request on. The root has none.
fn read_v1(mount: &MountInfo, directory: &Path) -> Option<bool> {
    mount.super_options.get("freezer")?;
    let is_root = || directory.join("release_agent").exists().then_some(false);
    has_line(directory, "freezer.state", &["FREEZING", "FROZEN"]).or_else(is_root)
}

fn read_v2(mount: &MountInfo, directory: &Path) -> Option<bool> {
    (mount.fs_type == "cgroup2" && directory.join("cgroup.procs").exists()).then(|| {
        let mut above = directory.ancestors().filter(|one| one.starts_with(&mount.mount_point));
        has_line(directory, "cgroup.events", &["frozen 1"]) == Some(true)
            || above.any(|directory| has_line(directory, "cgroup.freeze", &["1"]) == Some(true))
    })
}

fn directory(mount: &MountInfo, cgroup: &str) -> Option<PathBuf> {
    let below = Path::new(cgroup).strip_prefix(&mount.root).ok()?;
    let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
    is_inside.then(|| mount.mount_point.join(below))
}

fn has_line(directory: &Path, file: &str, wanted: &[&str]) -> Option<bool> {
    let text = fs::read_to_string(directory.join(file)).ok()?;
    Some(text.lines().any(|line| wanted.contains(&line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_an_ancestor_freezing_from_inside_a_cgroup_namespace() {
        let mount = tempfile::tempdir().unwrap();
        for cgroup in ["pod/app", "other/app"].map(|path| mount.path().join(path)) {
            fs::create_dir_all(&cgroup).unwrap();
            fs::write(cgroup.join("cgroup.procs"), "").unwrap();
        }
        fs::write(mount.path().join("pod/cgroup.freeze"), "1\n").unwrap();
        let mountinfo =
            |root| format!("30 20 0:26 {root} {} rw - cgroup2 none rw", mount.path().display());
        let unknown = Answer::Unknown(Doubt::Freezer);
        for (memberships, root, answer) in [
            ("0::/../../pod/app\n", "/../..", Answer::Yes),
            ("0::/../../other/app\n", "/../..", Answer::No),
            ("0::/../../pod/app\n", "/", unknown),
            ("0::/own\n", "/", Answer::No),
            ("3:pids:/pod/app\n", "/", Answer::No),
            ("4:freezer:/pod/app\n", "/", unknown),
        ] {
            assert_eq!(is_frozen(memberships, "0::/own\n", &mountinfo(root)), answer);
        }
    }
}
