//! `reaper tree --json` and `reaper explain --json`

use serde::{Deserialize, Serialize};

use super::{Action, AnsweredBy, Evidence, Finding, ProcessRef};
use crate::labelled::labelled;
use crate::lineage::{Cause, Ending, Parentage};
use crate::time::Calendar;

labelled!(State {
    Alive = "alive",
    Stopped = "stopped",
    /// It has exited, and is not known to be a zombie.
    Exiting = "exiting",
    Zombie = "zombie",
    Reaped = "reaped",
    /// Beyond `--cgroup`.
    Outside = "outside",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree<Nodes = Vec<Node>> {
    pub schema: u32,
    pub source: AnsweredBy,
    /// Each one follows the process that forked it.
    pub processes: Nodes,
    /// How many more there are than fit.
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    #[serde(flatten)]
    pub process: ProcessRef,
    pub depth: usize,
    pub state: State,
    pub cgroup: Option<String>,
    pub workload: Option<String>,
    pub started: String,
    /// Field 22 of `/proc/PID/stat`, which tells it from a later process with its PID.
    pub start_ticks: u64,
    /// Under the name that it had when it forked this process.
    pub birth_parent: Option<ProcessRef>,
    /// Of an ancestor in a story: what it has called exec to become since it forked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later_name: Option<String>,
    /// Dead ancestors between it and `birth_parent` were dropped.
    pub ancestors_omitted: bool,
    pub parent: Option<ProcessRef>,
    pub parentage: Parentage,
    pub orphaned: Option<Orphaning>,
    pub ended: Option<Death>,
    /// With `--args`, for a live process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orphaning {
    pub time: Option<String>,
    pub cause: Cause,
    pub evidence: Evidence,
    pub parent_ended: Option<Death>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Death {
    #[serde(default, rename = "exit_time", skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub exit_code: Option<u32>,
    /// The signal that killed it or, beside an exit code, that had just asked it to end.
    pub signal: Option<String>,
    pub sender: Option<ProcessRef>,
    pub oom: bool,
}

/// Of a process or of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Story {
    pub schema: u32,
    pub source: AnsweredBy,
    /// For a finding, one of its processes.
    pub process: Option<Node>,
    /// By birth, oldest first.
    pub ancestors: Vec<Node>,
    pub findings: Vec<Finding>,
    pub actions: Vec<Action>,
    /// What is missing from it, and why.
    #[serde(default)]
    pub notes: Vec<String>,
}

impl From<&Ending> for Death {
    fn from(ending: &Ending) -> Self {
        Self {
            time: None,
            exit_code: ending.exit_code(),
            signal: ending.signal().map(crate::text::signal_name),
            // The task that happened to need memory is not a killer.
            sender: ending.sender().filter(|_| !ending.oom).cloned(),
            oom: ending.oom,
        }
    }
}

impl Death {
    /// With its time, if that was seen.
    pub fn dated(ending: &Ending, calendar: Calendar) -> Self {
        Self { time: ending.witnessed.then(|| calendar.rfc3339(ending.at)), ..ending.into() }
    }

    /// To follow a subject: `exited 1`, `was killed by SIGKILL`.
    pub fn in_a_sentence(&self) -> String {
        let was_killed = self.oom || (self.exit_code.is_none() && self.signal.is_some());
        format!("{}{self}", if was_killed { "was " } else { "" })
    }
}

/// `exited 1`, `killed by timeout (SIGKILL)`, `exited 0 after SIGTERM from npm`.
impl std::fmt::Display for Death {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.exit_code, &self.signal, self.sender.as_ref().map(|sender| &sender.name)) {
            _ if self.oom => write!(f, "killed by the OOM killer"),
            (Some(code), Some(signal), Some(name)) => {
                write!(f, "exited {code} after {signal} from {name}")
            }
            (Some(code), Some(signal), None) => write!(f, "exited {code} after {signal}"),
            (Some(code), None, _) => write!(f, "exited {code}"),
            (None, Some(signal), Some(name)) => write!(f, "killed by {name} ({signal})"),
            (None, Some(signal), None) => write!(f, "killed by {signal}"),
            (None, None, _) => write!(f, "ended unseen"),
        }
    }
}
