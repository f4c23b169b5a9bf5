//! Workloads made of `observe-fixture`, which need no program but a shell.

use std::path::PathBuf;

use crate::{Lab, PATIENCE, Workload};

impl Lab {
    /// Installs the fixture as `./adopter` and `./family`, which the methods here need.
    pub fn with_families(self) -> Self {
        for name in ["adopter", "family"] {
            self.install_family_as(name);
        }
        self
    }

    pub fn install_family_as(&self, name: &str) -> PathBuf {
        self.scratch.install("observe-fixture", name)
    }

    /// The script's shell is the one child of a PID 1 that is `reaping`, `deaf` or `ignoring`.
    pub fn under_adopter(&self, name: &str, habit: &str, script: &str) -> Workload {
        self.workload(name, &["./adopter", habit, "sh", "-c", script])
    }

    /// As [`Self::under_adopter`], and returns once the script has succeeded.
    #[track_caller]
    pub fn run_under_adopter(&self, name: &str, habit: &str, script: &str) -> Workload {
        let workload = self.under_adopter(name, habit, &format!("{script} && : >ready"));
        self.wait_for_ready();
        workload
    }

    /// Returns once the family has its shape. `bin/observe-fixture` lists the families.
    #[track_caller]
    pub fn family(&self, name: &str, habit: &str, family: &str) -> Workload {
        let workload = self.under_adopter(name, habit, &format!("exec ./family {family}"));
        self.wait_for_ready();
        workload
    }

    /// Waits for the file `ready`, and removes it for the next fixture.
    #[track_caller]
    pub fn wait_for_ready(&self) {
        // Thousands of forks take minutes on an emulated processor of a busy machine.
        reaper_sandbox::poll(PATIENCE * 4, || self.scratch.join("ready").exists().then_some(()));
        self.wait_for_file("ready");
        std::fs::remove_file(self.scratch.join("ready")).unwrap();
    }
}
