//! A finding, as users see it.

use serde::{Deserialize, Serialize};

use super::{ProcessRef, labelled};
use crate::lineage::{AdopterClass, Cause};

labelled!(Kind {
    UnreapedOrphans = "unreaped-orphans",
    UnreapedChildren = "unreaped-children",
    Abandoned = "abandoned",
    OutputHeld = "output-held",
    Multiplying = "multiplying",
    PidPressure = "pid-pressure",
    StuckExit = "stuck-exit",
});

labelled!(Severity {
    Info = "info",
    Warning = "warning",
    Critical = "critical",
});

labelled!(
    /// The weakest first.
    Evidence {
        Guessed = "guessed",
        Proven = "proven",
        Witnessed = "witnessed",
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub kind: Kind,
    pub severity: Severity,
    pub evidence: Evidence,
    pub cgroup: String,
    /// What a person would call the workload.
    pub workload: String,
    /// In processes.
    pub count: usize,
    /// The first 100.
    pub pids: Vec<u32>,
    pub culprit: Option<ProcessRef>,
    pub origins: Vec<Origin>,
    /// A few words.
    pub headline: String,
    pub summary: String,
    pub details: Vec<Detail>,
    pub fix: String,
    pub will_not_help: Option<String>,
    /// The command that gives relief at once.
    pub now: Option<String>,
    /// What kind of process has the leaked ones now.
    pub adopter: Option<AdopterClass>,
    /// Who waits for the held output.
    pub reader: Option<ProcessRef>,
    /// The PSS of the live processes.
    pub memory_bytes: Option<u64>,
    /// Of PID pressure: the finding whose processes hold the PIDs.
    pub caused_by: Option<String>,
    /// When it opened. Unknown with no daemon.
    pub since: Option<String>,
    /// What reaper has done about it, a line each, oldest first.
    pub history: Vec<String>,
    pub resolved: Option<Resolution>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detail {
    pub label: String,
    pub text: String,
}

/// Processes that leaked in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Names by birth, the leaked process last.
    pub lineage: Vec<String>,
    pub count: usize,
    /// `None` if they were never orphaned.
    pub cause: Option<Cause>,
    pub signal: Option<String>,
    pub sender: Option<ProcessRef>,
    pub oom: bool,
    pub exit_code: Option<u32>,
    pub entered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    pub time: String,
    /// `stopped`, `restarted`, `cleaned` or `ignored`.
    pub reason: String,
    pub summary: String,
}
