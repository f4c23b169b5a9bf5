//! Parts of `reaper status` and `reaper tree`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::{Lab, NOBODY, Workload};

impl Lab {
    /// The workload's row in `reaper status --all`, or null.
    #[track_caller]
    pub fn row(&self, workload: &Workload) -> Value {
        let status = self.json(&["status", "--all"]);
        let mut rows = status["workloads"].as_array().unwrap().iter();
        rows.find(|row| row["cgroup"] == workload.path()).cloned().unwrap_or_default()
    }

    /// The `processes` of `reaper tree`.
    #[track_caller]
    pub fn tree(&self, target: &str) -> Vec<Value> {
        self.json(&["tree", target])["processes"].as_array().unwrap().clone()
    }

    /// The process with this PID in `reaper tree`.
    #[track_caller]
    pub fn node(&self, pid: u32) -> Value {
        self.tree(&pid.to_string()).into_iter().rfind(|node| node["pid"] == pid).unwrap()
    }

    /// `reaper status --json`, which no daemon may have answered.
    #[track_caller]
    pub fn first_look(&self, flags: &[&str]) -> Value {
        snapshot_from(self.reaper(&["status"]).args(flags))
    }

    #[track_caller]
    pub fn first_look_unprivileged(&self, flags: &[&str]) -> Value {
        snapshot_from(self.reaper(&["status"]).args(flags).uid(NOBODY).gid(NOBODY))
    }
}

#[track_caller]
fn snapshot_from(command: &mut Command) -> Value {
    let output = command.args(["--json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let status: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(status["source"], "snapshot");
    status
}
