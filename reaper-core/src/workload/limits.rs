//! PID limits, and how much of them is used.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::labelled::labelled;

/// After the first wrap-around, the kernel never hands out a PID below this.
pub const RESERVED_PIDS: u64 = 300;

#[derive(Clone, Debug, Default)]
pub struct PidsCgroups {
    /// The workload's cgroup in the pids controller's hierarchy, then its ancestors.
    pub upwards: Arc<[PidsCgroup]>,
    /// False on a hybrid host where that cgroup holds other workloads too.
    pub is_own: bool,
}

#[derive(Clone, Debug)]
pub struct PidsCgroup {
    pub id: u64,
    pub path: Arc<str>,
    pub directory: Arc<Path>,
}

labelled!(LimitName {
    Cgroup = "pids.max",
    Pids = "pid_max",
    HostThreads = "threads-max",
    User = "RLIMIT_NPROC",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub name: LimitName,
    /// Only of a `pids.max`.
    pub cgroup: Option<Arc<str>>,
    /// The uid of an `RLIMIT_NPROC`, or the inode of a PID namespace with a `pid_max` of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<u32>,
    pub max: u64,
    pub current: u64,
}

/// What a limit is on. A cgroup that is made anew under the same path has the same limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitKey {
    Cgroup(Arc<str>),
    User(u32),
    Namespace(u32),
    Host,
}

impl LimitKey {
    /// Findings' ids are made from this, so it must not change.
    pub fn place(&self) -> String {
        match self {
            Self::Cgroup(path) => path.to_string(),
            Self::User(uid) => format!("User({uid})"),
            Self::Namespace(inode) => format!("Namespace({inode})"),
            Self::Host => "Host".into(),
        }
    }
}

#[derive(Default)]
pub struct LimitReadings {
    pub host: HostLimits,
    /// By id. Those that could not be read are missing.
    pub cgroups: FxHashMap<u64, CgroupReading>,
}

#[derive(Clone, Copy, Default)]
pub struct HostLimits {
    pub pid_max: u64,
    pub threads_max: u64,
    pub tasks: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupReading {
    /// `None` if it has no limit.
    pub max: Option<u64>,
    pub current: u64,
    pub peak: Option<u64>,
    /// Some kernels count the refusals to its own members here, and some those by its own limit.
    pub refused: u64,
}

impl Limit {
    pub fn of_cgroup(path: Arc<str>, max: u64, current: u64) -> Self {
        Self { name: LimitName::Cgroup, cgroup: Some(path), owner: None, max, current }
    }

    pub fn key(&self) -> LimitKey {
        match (&self.cgroup, self.owner) {
            (Some(path), _) => LimitKey::Cgroup(path.clone()),
            (None, Some(uid)) if self.name == LimitName::User => LimitKey::User(uid),
            (None, Some(inode)) => LimitKey::Namespace(inode),
            (None, None) => LimitKey::Host,
        }
    }

    pub fn is_hosts(&self) -> bool {
        self.cgroup.is_none() && self.owner.is_none()
    }

    pub fn free(&self) -> u64 {
        self.max.saturating_sub(self.current)
    }

    pub fn share(&self, tasks: u64) -> f64 {
        tasks as f64 / self.max.max(1) as f64
    }

    pub fn used(&self) -> f64 {
        self.share(self.current)
    }
}

impl HostLimits {
    pub fn tightest(self) -> Limit {
        let pids = self.pid_max.saturating_sub(RESERVED_PIDS);
        let name = if pids <= self.threads_max { LimitName::Pids } else { LimitName::HostThreads };
        Limit {
            name,
            cgroup: None,
            owner: None,
            max: pids.min(self.threads_max),
            current: self.tasks,
        }
    }
}
