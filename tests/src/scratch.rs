//! A test's own folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::PATIENCE;

/// Open to every user, so that unprivileged fixtures can work in it.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("reaper-test-").tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.join(name), content).unwrap();
        self.join(name)
    }

    /// Empty while the file does not exist.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(name)).unwrap_or_default()).into_owned()
    }

    /// Waits for a fixture to make this file.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        let found = reaper_sandbox::poll(PATIENCE, || self.join(name).exists().then_some(()));
        assert!(found.is_some(), "no {name} was made:\n{}", self.read("workloads.log"));
    }

    #[track_caller]
    pub fn wait_for_text(&self, name: &str, words: &str) {
        let found = reaper_sandbox::poll(PATIENCE, || self.read(name).find(words));
        assert!(found.is_some(), "{name} never held {words:?}:\n{}", self.read(name));
    }

    /// Waits for a fixture to write a PID to this file.
    #[track_caller]
    pub fn wait_for_pid(&self, name: &str) -> u32 {
        self.wait_for_text(name, "\n");
        self.read(name).trim().parse().unwrap()
    }

    /// Puts one of this package's binaries here as `name`, where every user can run it.
    pub fn install(&self, binary: &str, name: &str) -> PathBuf {
        let test = std::env::current_exe().unwrap();
        let built = test.ancestors().nth(2).unwrap().join(binary);
        let installed = self.join(name);
        // A copy made by this process could still be open in another thread's fork, and busy.
        if !installed.exists() && fs::hard_link(&built, &installed).is_err() {
            let copied = std::process::Command::new("cp").arg(&built).arg(&installed).status();
            assert!(copied.unwrap().success(), "cannot copy {}", built.display());
        }
        installed
    }

    pub fn reaper(&self) -> PathBuf {
        self.install("reaper-under-test", "reaper")
    }
}
