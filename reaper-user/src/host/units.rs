//! Reads a service's `KillMode=` from its unit files. No D-Bus is needed, so a pod can do it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::files::read_at_most;

/// Where PID 1 has its files, also when reaper is in a container.
pub const HOST_ROOT: &str = "/proc/1/root";
/// The first that has a file of some name hides the others.
const FOLDERS: [&str; 8] = [
    "etc/systemd/system.control",
    "run/systemd/transient",
    "etc/systemd/system",
    "run/systemd/system",
    "run/systemd/generator",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DROP_INS: usize = 256;

/// Whether systemd leaves the service's other processes alone when its main process ends.
pub fn spares_children(root: &Path, unit: &str) -> bool {
    let template = unit.split_once('@').map(|(name, _)| format!("{name}@.service"));
    let names = || [Some(unit), template.as_deref()].into_iter().flatten();
    let places = |name: &str| FOLDERS.map(|folder| root.join(folder).join(name));
    let Some(main) = names().flat_map(places).find(|path| path.is_file()) else { return false };
    let mut drop_ins: BTreeMap<_, PathBuf> = BTreeMap::new();
    for folder in names().chain(["service"]).flat_map(|name| places(&format!("{name}.d"))) {
        for entry in folder.read_dir().into_iter().flatten().flatten().take(MAX_DROP_INS) {
            if entry.path().extension().is_some_and(|ending| ending == "conf") {
                drop_ins.entry(entry.file_name()).or_insert(entry.path());
            }
        }
    }
    let last = [main].into_iter().chain(drop_ins.into_values()).rev().find_map(|it| kill_mode(&it));
    last.is_some_and(|mode| mode == "process" || mode == "none")
}

fn kill_mode(path: &Path) -> Option<String> {
    let bytes = read_at_most(Some(path).filter(|path| path.is_file())?, MAX_FILE_BYTES).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    settings.rfind(|(name, _)| name.trim() == "KillMode").map(|(_, mode)| mode.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_of_the_files_that_count_decides() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("lib/systemd/system/a.service", "[Service]\r\nKillMode = process\r\n"),
            ("lib/systemd/system/b.service", "KillMode=process"),
            ("etc/systemd/system/b.service", "#KillMode=process"),
            ("lib/systemd/system/c@.service", "KillMode=mixed"),
            ("etc/systemd/system/c@.service.d/1.conf", "KillMode=process"),
            ("etc/systemd/system/c@two.service.d/2.conf", "KillMode=control-group"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let spares = |name| spares_children(root.path(), &format!("{name}.service"));
        assert_eq!(
            ["a", "b", "c@one", "c@two", "d"].map(spares),
            [true, false, true, false, false]
        );
    }
}
