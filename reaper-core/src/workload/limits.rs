//! PID limits, and how much of them is used.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::labelled::labelled;

#[derive(Clone, Debug, Default)]
pub struct PidsCgroups {
    /// The workload's cgroup in the pids controller's hierarchy, then its ancestors.
    pub upwards: Arc<[PidsCgroup]>,
    /// False on a hybrid host where that cgroup holds other workloads too.
    pub is_own: bool,
    pub includes_children: bool,
}

#[derive(Debug)]
pub struct PidsCgroup {
    pub path: String,
    pub directory: PathBuf,
}

labelled!(LimitName {
    Cgroup = "pids.max",
    HostPids = "pid_max",
    HostThreads = "threads-max",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub name: LimitName,
    /// `None` for the host's.
    pub cgroup: Option<String>,
    pub max: u64,
    pub current: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The one with the least room.
    pub limit: Limit,
    /// The workload's own tasks, where a cgroup counts them.
    pub tasks: Option<u64>,
    pub peak: Option<u64>,
    pub refused: u64,
}

impl Limit {
    pub fn free(&self) -> u64 {
        self.max.saturating_sub(self.current)
    }

    pub fn share(&self, tasks: u64) -> f64 {
        tasks as f64 / self.max.max(1) as f64
    }
}
