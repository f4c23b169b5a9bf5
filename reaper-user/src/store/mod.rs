//! The state folder: one checkpoint, and the files of the history. `docs/state.md` describes it.
//! Everything here can block.

mod history;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use history::search_history;
use reaper_core::Restored;
use reaper_core::checkpoint::{self, Site, Unreadable};
use reaper_core::text::shown_path;
use rustix::process::geteuid;

use crate::host::files::read_short;

pub const CHECKPOINT: &str = "checkpoint";
const NEXT_CHECKPOINT: &str = "checkpoint.new";

/// No other daemon uses it for as long as this lives.
pub struct Folder {
    path: PathBuf,
    locked: File,
}

pub fn site(scope: Option<(usize, u64)>) -> Result<Site> {
    let boot_id = read_short("/proc/sys/kernel/random/boot_id".as_ref());
    let namespace = fs::metadata("/proc/self/ns/pid").context("cannot read the PID namespace")?;
    Ok(Site {
        boot_id: boot_id.context("cannot read the boot id")?.trim().into(),
        pid_namespace: namespace.ino(),
        scope,
    })
}

impl Folder {
    /// Makes it if need be.
    pub fn lock(path: &Path) -> Result<Self> {
        let shown = shown_path(path);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        created
            .with_context(|| format!("cannot make {shown} (choose another with --state-dir)"))?;
        let locked = File::open(path).with_context(|| format!("cannot open {shown}"))?;
        match locked.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another daemon uses {shown} (choose another with --state-dir)")
            }
            Err(TryLockError::Error(error)) => bail!("cannot lock {shown}: {error}"),
        }
        let folder = Self { path: path.into(), locked };
        folder.make_private().with_context(|| format!("cannot use {shown}"))?;
        Ok(folder)
    }

    /// A checkpoint decides what a rule may kill, so nobody else may be able to write one.
    fn make_private(&self) -> Result<()> {
        let about = self.locked.metadata()?;
        ensure!(about.uid() == geteuid().as_raw(), "it belongs to another user");
        // A folder with other files in it, such as /var/lib, is not reaper's to close.
        let is_ours =
            |name: &str| name.starts_with(CHECKPOINT) || history::number_of(name).is_some();
        let mut names = fs::read_dir(&self.path)?.flatten().map(|entry| entry.file_name());
        if about.mode() & 0o077 != 0 && names.all(|name| name.to_str().is_some_and(is_ours)) {
            // If this fails, as on a read-only filesystem, the check below decides.
            let _ = self.locked.set_permissions(Permissions::from_mode(0o700));
        }
        ensure!(self.locked.metadata()?.mode() & 0o022 == 0, "other users can write to it");
        Ok(())
    }

    pub fn read_checkpoint(&self) -> Restored {
        let path = self.path.join(CHECKPOINT);
        let shown = shown_path(&path);
        let file = match read_own_file(&path, checkpoint::MAX_BYTES as u64) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return Restored::Nothing,
            Err(error) => return Restored::Skipped(format!("cannot read {shown}: {error}")),
        };
        match checkpoint::decode(&file) {
            Ok(checkpoint) => Restored::Checkpoint(Box::new(checkpoint)),
            Err(Unreadable::Damaged) => {
                Restored::Skipped(format!("{shown} is damaged or cut short"))
            }
            Err(Unreadable::Newer(version)) => Restored::Untouchable(format!(
                "{shown} has version {version}, from a newer reaper. Remove it to start afresh"
            )),
        }
    }

    /// The old one stays whole until the new one is.
    pub fn write_checkpoint(&self, bytes: &[u8]) -> Result<()> {
        let (next, path) = (self.path.join(NEXT_CHECKPOINT), self.path.join(CHECKPOINT));
        let write = || {
            let _ = fs::remove_file(&next);
            let mut file = own_file().write(true).create_new(true).open(&next)?;
            file.write_all(bytes)?;
            file.sync_data()?;
            fs::rename(&next, &path)
        };
        // On a full disk, the part that was written would keep it full.
        write().inspect_err(|_| drop(fs::remove_file(&next))).with_context(|| shown_path(&path))
    }
}

/// It follows no link, and a pipe under that name does not block it.
fn own_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// At most the first `limit` bytes.
fn read_own_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = own_file().read(true).open(path)?;
    let about = file.metadata()?;
    if !about.is_file() || ![0, geteuid().as_raw()].contains(&about.uid()) {
        return Err(io::Error::other("it is no regular file, or belongs to another user"));
    }
    let mut bytes = Vec::with_capacity(about.len().min(limit) as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
