//! The cgroup freezers that this host has: v1, v2 or both.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::{Cgroup, PATIENCE, wait_until};

/// Dropping it thaws what it holds.
pub enum Freezer {
    V1 { directory: PathBuf, pid: u32 },
    V2 { directory: PathBuf },
}

impl Freezer {
    /// For a process that is in `cgroup`. None has frozen it yet.
    #[track_caller]
    pub fn all_for(cgroup: &Cgroup, pid: u32) -> Vec<Self> {
        let freezers: Vec<_> = Self::v1(pid).into_iter().chain(Self::v2(cgroup)).collect();
        assert!(!freezers.is_empty(), "this host has no cgroup freezer");
        freezers
    }

    /// Freezes one process. Only the v1 freezer holds it against SIGKILL, as a dead NFS server does.
    #[track_caller]
    pub fn against_sigkill(pid: u32) -> Self {
        let freezer = Self::v1(pid).expect("this host has no cgroup v1 freezer");
        freezer.freeze();
        freezer
    }

    /// Moves the process into a new cgroup below its own.
    fn v1(pid: u32) -> Option<Self> {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        let (_, path) = cgroups.lines().find_map(|line| line.split_once(":freezer:/"))?;
        let name = format!("reaper-sandbox-{}-frozen-{pid}", std::process::id());
        let directory = Path::new("/sys/fs/cgroup/freezer").join(path).join(name);
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("cgroup.procs"), pid.to_string()).unwrap();
        Some(Self::V1 { directory, pid })
    }

    fn v2(cgroup: &Cgroup) -> Option<Self> {
        let directory = cgroup.directory().to_owned();
        directory.join("cgroup.freeze").exists().then(|| Self::V2 { directory })
    }

    #[track_caller]
    pub fn freeze(&self) {
        let (file, sign) = match self {
            Self::V1 { directory, .. } => (directory.join("freezer.state"), "FROZEN"),
            Self::V2 { directory } => (directory.join("cgroup.events"), "frozen 1"),
        };
        wait_until("the freeze", || {
            self.request("FROZEN", "1").unwrap();
            fs::read_to_string(&file).unwrap().contains(sign)
        });
    }

    pub fn thaw(&self) {
        self.request("THAWED", "0").unwrap();
    }

    fn request(&self, v1: &str, v2: &str) -> io::Result<()> {
        match self {
            Self::V1 { directory, .. } => fs::write(directory.join("freezer.state"), v1),
            Self::V2 { directory } => fs::write(directory.join("cgroup.freeze"), v2),
        }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        // Before the thaw, after which a killed process ends and its PID can be reused.
        if let Self::V1 { directory, pid } = self {
            let _ = fs::write(directory.with_file_name("cgroup.procs"), pid.to_string());
        }
        let _ = self.request("THAWED", "0");
        if let Self::V1 { directory, .. } = self {
            reaper_sandbox::poll(PATIENCE, || fs::remove_dir(&*directory).ok());
        }
    }
}
