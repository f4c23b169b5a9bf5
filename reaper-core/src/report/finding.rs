//! A finding, as users see it.

use serde::{Deserialize, Serialize};

use super::{Death, Kind, Owner, ParentDeath, ProcessRef};
use crate::labelled::labelled;
use crate::lineage::{AdopterClass, Cause};

labelled!(
    /// Why a finding was resolved.
    Reason {
        Stopped = "stopped",
        Restarted = "restarted",
        Cleaned = "cleaned",
        Ignored = "ignored",
        /// It is about something that has happened, and was never open for long.
        Happened = "happened",
    }
);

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

labelled!(
    /// What was seen of a tree. Of several, the last that any has.
    Use {
        Idle = "idle",
        Unknown = "unknown",
        Working = "working",
        Serving = "serving",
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
    /// Its container's, where the runtime tells.
    #[serde(default)]
    pub image: Option<String>,
    /// Its pod's, where the sidecar tells.
    #[serde(default)]
    pub owner: Option<Owner>,
    /// Outside containers: whose its processes are.
    #[serde(default)]
    pub user: Option<String>,
    /// In processes.
    pub count: usize,
    /// The first 100.
    pub pids: Vec<u32>,
    pub culprit: Option<ProcessRef>,
    /// The program whose code or settings must change.
    #[serde(default)]
    pub at_fault: Option<ProcessRef>,
    pub origins: Vec<Origin>,
    /// The first 20 that its live processes listen on.
    #[serde(default)]
    pub ports: Vec<u16>,
    /// A few words.
    pub headline: String,
    pub summary: String,
    pub details: Vec<Detail>,
    pub fix: String,
    pub will_not_help: Option<String>,
    /// The command that gives relief at once.
    pub now: Option<String>,
    /// Which rule will act on it and when, or why none will.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<String>,
    /// What kind of process has the leaked ones now.
    pub adopter: Option<AdopterClass>,
    /// Who waits for the held output.
    pub reader: Option<ProcessRef>,
    /// Who waits for the held lock.
    #[serde(default)]
    pub waiter: Option<ProcessRef>,
    /// The PSS of the live processes.
    pub memory_bytes: Option<u64>,
    /// Of the live processes.
    #[serde(default, rename = "use")]
    pub usage: Option<Use>,
    /// What was seen of that.
    #[serde(default)]
    pub use_seen: Option<String>,
    /// Of PID pressure: the finding whose processes hold the PIDs.
    pub caused_by: Option<String>,
    /// Of a PID limit that several tenants share: who has filled it, the worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// When it opened. Unknown with no daemon.
    pub since: Option<String>,
    /// What reaper has done about it, a line each, oldest first.
    pub history: Vec<String>,
    pub resolved: Option<Resolution>,
    /// Only for one from the history whose end no daemon saw. It may or may not still be there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detail {
    pub label: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub workload: String,
    pub cgroup: String,
    pub tasks: u64,
    /// Otherwise nobody was seen to grow, and it is only among the largest.
    pub has_grown: bool,
}

/// Processes that leaked in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Names by birth, the leaked process last.
    pub lineage: Vec<String>,
    /// The program below it, if it is a launcher such as `npm exec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<String>,
    pub count: usize,
    /// `None` if they were never orphaned.
    pub cause: Option<Cause>,
    pub signal: Option<String>,
    pub sender: Option<ProcessRef>,
    pub oom: bool,
    pub exit_code: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_death: Option<ParentDeath>,
    pub entered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    pub time: String,
    pub reason: Reason,
    pub summary: String,
}

impl Finding {
    /// Whether it is about something that has happened, and not something that lasts.
    pub fn is_incident(&self) -> bool {
        self.resolved.as_ref().is_some_and(|resolution| resolution.reason == Reason::Happened)
    }
}

impl Origin {
    /// `parent killed by monitor.js (SIGKILL)`, `detached`.
    pub fn describe(&self) -> String {
        let Self { exit_code, signal, sender, oom, parent_death, .. } = self.clone();
        let death = Death { time: None, exit_code, signal, sender, oom, parent_death };
        let how = match self.cause {
            None => "never orphaned".into(),
            Some(Cause::Unknown) => "cause unknown".into(),
            Some(Cause::Detached) => "detached".into(),
            Some(Cause::Handover) => "handed over".into(),
            Some(_) => format!("parent {death}"),
        };
        let how =
            self.runs.as_ref().map_or(how.clone(), |program| format!("runs {program}, {how}"));
        if self.entered { format!("{how}, from a probe or exec command") } else { how }
    }

    /// The name of the parent that it lost, or of itself if that is unknown.
    pub fn parent_name(&self) -> &str {
        self.lineage.iter().rev().nth(1).or(self.lineage.last()).map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        self.lineage.last().map_or("", String::as_str)
    }
}

pub fn no_such_finding(id: &str) -> String {
    let fix = match id.starts_with("f-") {
        true => "`reaper status` lists them, and `reaper history` the past ones",
        false => {
            "`reaper status` lists their ids, which start with f-, and `reaper explain PID` shows a process's"
        }
    };
    format!("there is no finding {}; {fix}", crate::text::printable(id.as_bytes()))
}
