//! The cgroup freezers that this host has: v1, v2 or both.

use std::fs;
use std::path::{Path, PathBuf};

use reaper_tests::wait_until;

use crate::stage::Stage;

/// Dropping it thaws the adopter.
pub enum Freezer {
    V1 { directory: PathBuf, adopter: u32 },
    V2 { directory: PathBuf },
}

impl Freezer {
    pub fn all_for(stage: &Stage) -> Vec<Self> {
        let freezers: Vec<_> = [Self::v1(stage), Self::v2(stage)].into_iter().flatten().collect();
        assert!(!freezers.is_empty(), "this host has no cgroup freezer");
        freezers
    }

    fn v1(stage: &Stage) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (_, path) = own.lines().find_map(|line| line.split_once(":freezer:/"))?;
        let name = stage.cgroup.directory().file_name().unwrap();
        let directory = Path::new("/sys/fs/cgroup/freezer").join(path).join(name);
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("cgroup.procs"), stage.pid().to_string()).unwrap();
        Some(Self::V1 { directory, adopter: stage.pid() })
    }

    fn v2(stage: &Stage) -> Option<Self> {
        let directory = stage.cgroup.directory().to_owned();
        directory.join("cgroup.freeze").exists().then_some(Self::V2 { directory })
    }

    pub fn freeze(&self) {
        let (file, sign) = match self {
            Self::V1 { directory, .. } => (directory.join("freezer.state"), "FROZEN"),
            Self::V2 { directory } => (directory.join("cgroup.events"), "frozen 1"),
        };
        wait_until("the freeze", || {
            self.request("FROZEN", "1");
            fs::read_to_string(&file).unwrap().contains(sign)
        });
    }

    pub fn thaw(&self) {
        self.request("THAWED", "0");
    }

    fn request(&self, v1: &str, v2: &str) {
        match self {
            Self::V1 { directory, .. } => fs::write(directory.join("freezer.state"), v1).unwrap(),
            Self::V2 { directory } => fs::write(directory.join("cgroup.freeze"), v2).unwrap(),
        }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        self.thaw();
        if let Self::V1 { directory, adopter } = self {
            let _ = fs::write(directory.with_file_name("cgroup.procs"), adopter.to_string());
            let _ = fs::remove_dir(directory);
        }
    }
}
