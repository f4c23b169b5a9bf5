//! The facts of `pid-pressure`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Leak;
use crate::report::{Evidence, Holder};
use crate::time::Timestamp;
use crate::workload::limits::Limit;
use crate::workload::names::Runtime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PidPressure {
    /// As it was when `users` held it.
    pub limit: Limit,
    pub setting: Setting,
    pub outlook: Outlook,
    pub users: PidUsers,
    /// How many tasks those have, and over how many workloads they are spread.
    pub tasks: u64,
    pub workloads: usize,
    /// They held the limit when forks were refused, and no longer do.
    pub is_past: bool,
    /// How many tasks a launch needs, if that is well above the leak's own steps.
    pub burst: Option<f64>,
    pub runtime: Option<Runtime>,
    /// Empty unless several tenants share the limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// `since` is `None` if they began while reaper was not watching.
    Refused {
        count: u64,
        since: Option<Timestamp>,
    },
    /// Before a first look, and nothing shows why.
    RefusedEarlier {
        count: u64,
    },
    /// It is used up, and the kernel keeps no count of what it refuses.
    Full,
    Forecast {
        time: Duration,
        tasks_per_second: Option<f64>,
    },
}

/// What uses up a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PidUsers {
    /// The processes of another finding, and `young` more that are within their grace.
    Leak {
        id: String,
        evidence: Evidence,
        leak: Box<Leak>,
        young: usize,
    },
    /// The culprit's own children.
    Zombies,
    AdoptedZombies,
    Orphans,
    /// Of the culprit.
    Threads,
    /// The culprit and its descendants.
    LiveProcesses,
    /// Copies of the culprit, which a scheduler, a login service or a runtime has started.
    Jobs,
    /// No one lineage holds much of it.
    Unknown,
}

/// What made a limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    PodPidsLimit,
    KubeletReserved,
    CrioPidsLimit,
    PidsLimitFlag,
    DefaultTasksMax,
    /// Of this unit.
    TasksMax(String),
    PidsMax,
    LimitNproc,
    ContainerUlimit,
    Ulimit,
    NamespacePidMax,
    Sysctl,
}

/// One that is too far off for a finding of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FarForecast {
    pub time: Duration,
    pub limit: Limit,
}

impl Outlook {
    pub fn time_to_refusal(&self) -> Option<Duration> {
        match self {
            Self::Refused { .. } | Self::Full => Some(Duration::ZERO),
            Self::RefusedEarlier { .. } => None,
            Self::Forecast { time, .. } => Some(*time),
        }
    }
}

impl PidUsers {
    /// The id of the finding whose processes they are.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Leak { id, .. } => Some(id),
            _ => None,
        }
    }
}
