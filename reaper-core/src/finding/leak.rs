//! The facts that are particular to each kind of finding.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::ProcessRef;
use crate::kind::Kind;
use crate::report::{Death, Evidence};
use crate::time::Timestamp;
use crate::workload::limits::Limit;
use crate::workload::names::Runtime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leak {
    UnreapedOrphans(UnreapedOrphans),
    UnreapedChildren(UnreapedChildren),
    Abandoned(Abandoned),
    /// Who the parent was, and how it ended, is unknown.
    MaybeAbandoned(MaybeAbandoned),
    OutputHeld(OutputHeld),
    Multiplying(Multiplying),
    PidPressure(PidPressure),
    StuckExit(StuckExit),
}

impl Leak {
    pub fn kind(&self) -> Kind {
        match self {
            Self::UnreapedOrphans(_) => Kind::UnreapedOrphans,
            Self::UnreapedChildren(_) => Kind::UnreapedChildren,
            Self::Abandoned(_) | Self::MaybeAbandoned(_) => Kind::Abandoned,
            Self::OutputHeld(_) => Kind::OutputHeld,
            Self::Multiplying(_) => Kind::Multiplying,
            Self::PidPressure(_) => Kind::PidPressure,
            Self::StuckExit(_) => Kind::StuckExit,
        }
    }

    pub fn is_of_zombies(&self) -> bool {
        matches!(self, Self::UnreapedOrphans(_) | Self::UnreapedChildren(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreapedOrphans {
    /// The age of the oldest zombie, if every exit was seen.
    pub oldest: Option<Duration>,
    pub habit: AdopterHabit,
    pub adopter_is_subreaper: bool,
    /// Otherwise it is an init or a runtime, which is made to collect.
    pub adopter_is_application: bool,
    /// How many may be the adopter's own children.
    pub unknown_parentage: usize,
    pub runtime: Option<Runtime>,
    pub can_be_collected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdopterHabit {
    Stopped,
    CollectsSome,
    /// reaper has watched all of its life.
    NeverCollected,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreapedChildren {
    /// The age of the oldest zombie, if every exit was seen.
    pub oldest: Option<Duration>,
    pub habit: ParentHabit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ParentHabit {
    Stopped,
    Tracer,
    InheritedByExec,
    DoesNotWait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abandoned {
    pub trees: usize,
    pub newest_root: ProcessRef,
    /// How that root's parent ended.
    pub death: Death,
    /// Since the oldest root was orphaned.
    pub age: Duration,
    pub is_in_service: bool,
    /// It has a session of its own and listens.
    pub looks_like_server: bool,
    pub looks_like_session: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaybeAbandoned {
    pub oldest_root: ProcessRef,
    /// Since that root started.
    pub age: Duration,
    pub sign: Sign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    OrphanedBrowser,
    BrowserUnderInit,
    DidNotDetach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputHeld {
    pub trees: usize,
    pub reader: ProcessRef,
    pub is_stdout: bool,
    pub is_socket: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Multiplying {
    pub trees: usize,
    /// From the first orphaning to the last.
    pub span: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckExit {
    pub first: ProcessRef,
    /// For how long that one has been exiting, if its exit was seen.
    pub length: Option<Duration>,
    pub blocker: Blocker,
}

/// Why the culprit keeps an exit from finishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocker {
    InKernel,
    Stopped,
    DoesNotCollect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PidPressure {
    pub limit: Limit,
    pub outlook: Outlook,
    pub users: PidUsers,
    /// How many tasks those have.
    pub tasks: u64,
    /// How many tasks a launch needs, if that is well above the leak's own steps.
    pub burst: Option<f64>,
    pub runtime: Option<Runtime>,
    pub is_in_unit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// `since` is `None` if they began while reaper was not watching.
    Refused {
        count: u64,
        since: Option<Timestamp>,
    },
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
    Zombies,
    Orphans,
    /// Of the culprit.
    Threads,
    LiveProcesses,
}
