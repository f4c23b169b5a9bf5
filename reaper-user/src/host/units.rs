//! Reads a service's `KillMode=` from its unit files. No D-Bus is needed, so a pod can do it too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use reaper_core::answer::{Answer, Doubt};
use reaper_core::output::Unit;
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat2};

use super::users;

/// From systemd.unit(5). The first that has a file of some name hides the others.
const SYSTEM_FOLDERS: &str = "etc/systemd/system.control run/systemd/system.control \
    run/systemd/transient run/systemd/generator.early etc/systemd/system \
    etc/systemd/system.attached run/systemd/system run/systemd/system.attached \
    run/systemd/generator usr/local/lib/systemd/system usr/lib/systemd/system lib/systemd/system \
    run/systemd/generator.late";
/// `~` is the user's home, and `%` the user's folder in /run.
const USER_FOLDERS: &str = "~/.config/systemd/user.control %/systemd/user.control \
    %/systemd/transient %/systemd/generator.early ~/.config/systemd/user etc/xdg/systemd/user \
    etc/systemd/user %/systemd/user run/systemd/user %/systemd/generator \
    ~/.local/share/systemd/user usr/local/share/systemd/user usr/share/systemd/user \
    usr/local/lib/systemd/user usr/lib/systemd/user %/systemd/generator.late";
/// systemd makes it as it starts.
const SIGN_OF_SYSTEMD: &str = "run/systemd/system";
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DROP_INS: usize = 256;

/// Where PID 1 has its files. Its own link takes privilege, and is needed only from a container.
pub fn host_root() -> &'static Path {
    // A line has the mount's id, which no other mount namespace shares.
    let root_mount = |of: &str| {
        let mounts = std::fs::read(format!("/proc/{of}/mountinfo")).ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        mounts.lines().rfind(|line| line.split(' ').nth(4) == Some("/")).map(String::from)
    };
    let is_shared = root_mount("1").is_some_and(|of_init| Some(of_init) == root_mount("self"));
    Path::new(if is_shared { "/" } else { "/proc/1/root" })
}

/// Whether systemd leaves the service's other processes alone when its main process ends.
pub fn spares_children(root: &Path, unit: &Unit) -> Answer {
    match Host::open(root).and_then(|host| host.kill_mode(unit)) {
        Ok(mode) => Answer::known(mode == "process" || mode == "none"),
        Err(error) => {
            log::debug!("cannot read the files of {}: {error}", unit.name);
            Answer::Unknown(Doubt::UnitFile)
        }
    }
}

struct Host<'a> {
    path: &'a Path,
    root: File,
}

impl<'a> Host<'a> {
    fn open(path: &'a Path) -> io::Result<Self> {
        Ok(Self { path, root: File::open(path)? })
    }

    /// Empty if none is set.
    fn kill_mode(&self, unit: &Unit) -> io::Result<String> {
        let (folders, names) = (self.folders(unit.uid)?, names_of(&unit.name));
        let places =
            |name: &str| folders.iter().map(|folder| folder.join(name)).collect::<Vec<_>>();
        let mut candidates = names.iter().flat_map(|name| places(name));
        let Some(main) =
            candidates.find_map(|path| self.find_main(&path).transpose()).transpose()?
        else {
            // Otherwise a cgroup only has a name like a unit's.
            let is_a_unit = unit.is_in_a_slice && self.find(SIGN_OF_SYSTEMD.as_ref())?.is_some();
            return if is_a_unit { Err(ErrorKind::NotFound.into()) } else { Ok(String::new()) };
        };
        let own: Vec<_> = names.into_iter().chain(prefixes_of(&unit.name)).collect();
        let own = folders
            .iter()
            .flat_map(|folder| own.iter().map(|name| folder.join(format!("{name}.d"))));
        let mut drop_ins = BTreeMap::new();
        for folder in own.chain(places("service.d")) {
            for name in self.list(&folder)? {
                drop_ins.entry(name).or_insert_with_key(|name| folder.join(name));
            }
        }
        let mut mode = setting_in(main)?;
        for path in drop_ins.values() {
            mode = self.find(path)?.map_or(Ok(None), setting_in)?.or(mode);
        }
        Ok(mode.unwrap_or_default())
    }

    fn folders(&self, uid: Option<u32>) -> io::Result<Vec<PathBuf>> {
        let Some(uid) = uid else { return Ok(SYSTEM_FOLDERS.split(' ').map(Into::into).collect()) };
        let home = users::home(self.path, uid)?;
        if home.is_none() && self.find(SIGN_OF_SYSTEMD.as_ref())?.is_some() {
            return Err(io::Error::other("its user's home is unknown"));
        }
        let place = |folder: &str| match folder.split_at(1) {
            ("~", rest) => Some(home.as_ref()?.join(&rest[1..])),
            ("%", rest) => Some(format!("run/user/{uid}{rest}").into()),
            _ => Some(folder.into()),
        };
        Ok(USER_FOLDERS.split(' ').filter_map(place).collect())
    }

    /// Follows links as PID 1 would, absolute ones too. `None` if there is no such file.
    fn find(&self, path: &Path) -> io::Result<Option<File>> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        match openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            Ok(file) => Ok(Some(file.into())),
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// A link that leads nowhere is an error: systemd has read what it led to.
    fn find_main(&self, path: &Path) -> io::Result<Option<File>> {
        let (file, only_link) =
            (self.find(path)?, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC);
        let link = || openat2(&self.root, path, only_link, Mode::empty(), ResolveFlags::IN_ROOT);
        if file.is_none() && link().is_ok() { Err(ErrorKind::NotFound.into()) } else { Ok(file) }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let Some(folder) = self.find(folder)? else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for (count, entry) in Dir::new(folder)?.enumerate() {
            if count > MAX_DROP_INS {
                return Err(io::Error::other("it has too many drop-ins"));
            }
            let name = entry?.file_name().to_bytes().to_vec();
            if name.ends_with(b".conf") && !name.starts_with(b".") {
                names.push(OsString::from_vec(name));
            }
        }
        Ok(names)
    }
}

/// Its own, and its template's.
fn names_of(unit: &str) -> Vec<String> {
    let template = unit.split_once('@').map(|(name, _)| format!("{name}@.service"));
    std::iter::once(unit.into()).chain(template).collect()
}

/// `a-b-.service` and `a-.service` for `a-b-c.service`.
fn prefixes_of(unit: &str) -> impl Iterator<Item = String> {
    let name = unit.split('@').next().unwrap_or(unit);
    name.rmatch_indices('-').map(move |(at, _)| format!("{}.service", &name[..=at]))
}

/// A link to /dev/null masks a drop-in.
fn setting_in(file: File) -> io::Result<Option<String>> {
    let about = file.metadata()?;
    if about.len() > MAX_FILE_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::new();
    file.take(about.len()).read_to_end(&mut bytes)?;
    let (mut is_in_service, mut mode) = (false, None);
    for line in
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(str::trim)
    {
        if line.starts_with('[') {
            is_in_service = line == "[Service]";
        } else if let Some((name, value)) = line.split_once('=')
            && is_in_service
            && name.trim() == "KillMode"
        {
            mode = Some(value.trim().into());
        }
    }
    Ok(mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROCESS: &str = "[Service]\nKillMode=process";

    #[test]
    fn the_last_setting_of_the_files_that_count_decides() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("etc/passwd", "dev:x:1000:1000::/home/dev:/bin/sh"),
            ("run/systemd/system/other.service", ""),
            ("lib/systemd/system/a.service", "[Service]\r\nKillMode = process\r\n"),
            ("lib/systemd/system/b.service", PROCESS),
            ("etc/systemd/system/b.service", "[Service]\n#KillMode=process"),
            ("lib/systemd/system/c@.service", "[Service]\nKillMode=mixed"),
            ("etc/systemd/system/c@.service.d/1.conf", PROCESS),
            ("etc/systemd/system/c@two.service.d/2.conf", "[Service]\nKillMode="),
            ("nix/store/d.service", PROCESS),
            ("etc/systemd/system/linked.service", "-> /nix/store/d.service"),
            ("etc/systemd/system/dangling.service", "-> /mnt/away.service"),
            ("lib/systemd/system/dangling.service", ""),
            ("etc/systemd/system/looped.service", "-> looped.service"),
            ("etc/systemd/system/ci-agent-x.service", ""),
            ("etc/systemd/system/ci-.service.d/1.conf", PROCESS),
            ("etc/systemd/system/ci-masked.service", ""),
            ("etc/systemd/system/ci-masked.service.d/1.conf", "-> /dev/null"),
            ("home/dev/.config/systemd/user/mine.service", PROCESS),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            match text.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => std::fs::write(path, text).unwrap(),
            }
        }
        let unknown = Answer::Unknown(Doubt::UnitFile);
        for (name, uid, answer) in [
            ("a", None, Answer::Yes),
            ("b", None, Answer::No),
            ("c@one", None, Answer::Yes),
            ("c@two", None, Answer::No),
            ("linked", None, Answer::Yes),
            ("ci-agent-x", None, Answer::Yes),
            ("ci-masked", None, Answer::No),
            ("mine", Some(1000), Answer::Yes),
            ("mine", Some(1001), unknown),
            ("dangling", None, unknown),
            ("looped", None, unknown),
            ("missing", None, unknown),
        ] {
            let unit = Unit { name: format!("{name}.service"), uid, is_in_a_slice: true };
            assert_eq!(spares_children(root.path(), &unit), answer, "{name}");
        }
    }

    #[test]
    fn a_root_that_cannot_be_read_is_unknown_and_one_without_systemd_is_not() {
        let (root, unit) = (
            tempfile::tempdir().unwrap(),
            Unit { name: "a.service".into(), uid: None, is_in_a_slice: true },
        );
        assert_eq!(spares_children(root.path(), &unit), Answer::No);
        assert_eq!(
            spares_children(&root.path().join("none"), &unit),
            Answer::Unknown(Doubt::UnitFile)
        );
    }
}
