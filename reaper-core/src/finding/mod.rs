//! A finding as typed facts. It is put into words last, so a stored one gets today's wording.
//!
//! Checkpoints and the history store these types: a field that is added needs a default.

mod account;
mod advice;
mod incident;
mod incident_wording;
mod leak;
mod live_wording;
mod pressure;
mod pressure_wording;
mod tree_advice;
mod usage;
mod wording;

pub use advice::{fix_for_adopter, fix_for_early_exit};
pub use incident::*;
pub use leak::*;
pub use pressure::*;
use serde::{Deserialize, Serialize};
pub use usage::Usage;

use crate::ids::ProcessRef;
use crate::kind::Kind;
use crate::lineage::AdopterClass;
use crate::report::{Evidence, Origin, Owner, Reason, Severity};
use crate::time::Timestamp;

/// [`crate::report::Finding`] says what the fields of the same name mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub id: String,
    pub leak: Leak,
    pub severity: Severity,
    pub evidence: Evidence,
    pub cgroup: String,
    pub workload: String,
    #[serde(default)]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default)]
    pub user: Option<String>,
    pub count: usize,
    /// Of an incident: how often it has happened again since `since`.
    #[serde(default)]
    pub repeats: u32,
    pub pids: Vec<u32>,
    pub culprit: Option<ProcessRef>,
    pub at_fault: Option<ProcessRef>,
    pub origins: Vec<Origin>,
    pub ports: Vec<u16>,
    pub forecast: Option<FarForecast>,
    pub adopter: Option<AdopterClass>,
    pub memory_bytes: Option<u64>,
    /// Of its live processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub since: Option<Timestamp>,
    pub history: Vec<String>,
    pub resolved: Option<Resolved>,
    /// `None` if no `reaper clean` would act on it, or should.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
    /// It is true only for a moment.
    #[serde(skip)]
    pub enforcement: Option<String>,
}

/// What `reaper clean` needs to act on a finding, from the least on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Offer {
    Plain,
    AppAdopter,
    Force,
}

impl Offer {
    pub fn command(self, finding: &str) -> String {
        let flag = match self {
            Self::Plain => "",
            Self::AppAdopter => " --app-adopter",
            Self::Force => " --force",
        };
        format!("reaper clean {finding}{flag}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolved {
    pub at: Timestamp,
    pub how: How,
    /// It was gone when a daemon started, so `at` is only the latest that it can have been.
    pub was_unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum How {
    Cleaned,
    Ignored,
    WorkloadEnded,
    ZombiesParentEnded,
    HostRebooted,
    /// Some of its processes are still there.
    NoLongerALeak,
    Stopped,
    /// It is an incident, which resolves as it opens.
    Happened,
}

impl How {
    pub fn reason(self) -> Reason {
        match self {
            Self::Cleaned => Reason::Cleaned,
            Self::Ignored => Reason::Ignored,
            Self::Happened => Reason::Happened,
            Self::WorkloadEnded | Self::ZombiesParentEnded | Self::HostRebooted => {
                Reason::Restarted
            }
            Self::Stopped | Self::NoLongerALeak => Reason::Stopped,
        }
    }
}

impl Facts {
    pub fn kind(&self) -> Kind {
        self.leak.kind()
    }

    /// Whether it is about something that has happened, and not something that lasts.
    pub fn is_incident(&self) -> bool {
        self.resolved.is_some_and(|resolved| resolved.how == How::Happened)
    }

    /// The processes that it names.
    pub fn processes(&self) -> impl Iterator<Item = &ProcessRef> {
        let own = match &self.leak {
            Leak::MisreadExit(leak) => Some(&leak.adopted),
            Leak::StopIgnored(leak) => leak.wrapper.as_ref().map(|wrapper| &wrapper.server),
            _ => None,
        };
        self.culprit.iter().chain(&self.at_fault).chain(own)
    }

    /// Of PID pressure: the id of the finding whose processes use the PIDs.
    pub fn caused_by(&self) -> Option<&str> {
        match &self.leak {
            Leak::PidPressure(pressure) if !pressure.is_past => pressure.users.cause(),
            _ => None,
        }
    }

    pub fn shared_limit(&self) -> Option<&PidPressure> {
        match &self.leak {
            Leak::PidPressure(pressure) if !pressure.holders.is_empty() => Some(pressure),
            _ => None,
        }
    }

    /// Of held output: who waits for it.
    pub fn reader(&self) -> Option<&ProcessRef> {
        match &self.leak {
            Leak::OutputHeld(held) => Some(&held.reader),
            Leak::Abandoned(abandoned) => abandoned.reader.as_ref(),
            _ => None,
        }
    }
}
