//! Reads the configuration file.

use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reaper_core::config::{Access, Config, Mode};
use reaper_core::kind::ActionKind;
use reaper_core::text::shown_path;

use super::files::read_at_most;

const DEFAULT_PATH: &str = "/etc/reaper/reaper.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file, and the flags and variables that beat it.
#[derive(Clone)]
pub struct ConfigFile {
    /// With none given, the default file if there is one.
    pub given: Option<PathBuf>,
    pub zombie_grace: Option<Duration>,
    pub orphan_grace: Option<Duration>,
    pub audit_log: Option<PathBuf>,
    pub access: Access,
}

/// It differs after any write to the file, and after a swap of the file or of a link to it.
pub type Version = Option<[u64; 5]>;

impl ConfigFile {
    pub fn path(&self) -> &Path {
        self.given.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    pub fn load(&self) -> Result<Config> {
        let shown = shown_path(self.path());
        let bytes = match read_at_most(self.path(), MAX_FILE_BYTES) {
            Err(error) if self.given.is_none() && error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {shown}"))?,
        };
        let mut config = Config::parse(&bytes, &shown)?;
        let observe = &mut config.observe;
        observe.zombie_grace = self.zombie_grace.unwrap_or(observe.zombie_grace);
        observe.orphan_grace = self.orphan_grace.unwrap_or(observe.orphan_grace);
        if let Some(path) = &self.audit_log {
            config.enforce.audit_log.clone_from(path);
        }
        config.access = self.access;
        let refusal = self.access.refusal(ActionKind::Terminate);
        if let Some(refusal) = refusal.filter(|_| config.enforce.mode == Mode::On) {
            bail!("{shown} has mode = \"on\", but {refusal}");
        }
        Ok(config)
    }

    pub fn load_again(&self) -> Result<Config> {
        // With no writer it would hang, and one that has been read already would seem empty.
        let is_pipe = self.path().metadata().is_ok_and(|found| found.file_type().is_fifo());
        ensure!(!is_pipe, "{} is a pipe, which cannot be read again", shown_path(self.path()));
        self.load()
    }

    /// `None` while there is no such file.
    pub fn version(&self) -> Version {
        let file = self.path().metadata().ok()?;
        Some([file.dev(), file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64])
    }
}
