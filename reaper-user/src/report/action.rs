//! Plans and actions: `reaper clean --json`, and the lines of the audit log.

use serde::{Deserialize, Serialize};

use super::{Evidence, Kind, Origin, ProcessRef, labelled};
use crate::enforce::handle::Identity;
use crate::text::{counted, size};

labelled!(ActionKind {
    Terminate = "terminate",
    Collect = "collect",
});

labelled!(ActionResult {
    /// Written before anything is touched. A second record with the same id follows.
    Started = "started",
    Done = "done",
    /// Something remains.
    Incomplete = "incomplete",
    Failed = "failed",
    Refused = "refused",
    DryRun = "dry-run",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub finding: String,
    pub kind: Kind,
    pub evidence: Evidence,
    pub cgroup: String,
    pub workload: String,
    pub summary: String,
    pub culprit: Option<ProcessRef>,
    /// `None` if no action suits this kind of finding.
    pub action: Option<ActionKind>,
    /// What `terminate` will end.
    pub trees: Vec<PlannedTree>,
    /// What `collect` will clear, and who is made to wait for it.
    pub zombies: Vec<ProcessRef>,
    pub adopter: Option<ProcessRef>,
    pub spared: Vec<Spared>,
    /// What the action can do to the application.
    pub warnings: Vec<String>,
    /// Why nothing will be done.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTree {
    pub root: Identity,
    /// The root first.
    pub members: Vec<ProcessRef>,
    pub origin: Origin,
    pub adopter: Option<ProcessRef>,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spared {
    #[serde(flatten)]
    pub process: ProcessRef,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub schema: u32,
    pub id: String,
    pub time: String,
    /// `rule N`, or `hand (uid N)`.
    pub by: String,
    pub forced: bool,
    pub result: ActionResult,
    #[serde(flatten)]
    pub plan: Plan,
    /// The processes that ended, or the zombies that were collected.
    pub freed: Vec<ProcessRef>,
    pub freed_bytes: Option<u64>,
    pub survivors: Vec<Spared>,
    pub error: Option<String>,
}

impl Action {
    pub fn touches(&self, pid: u32) -> bool {
        let planned = self.plan.trees.iter().flat_map(|tree| &tree.members).chain(&self.plan.zombies);
        self.result != ActionResult::Refused && planned.chain(&self.freed).any(|one| one.pid == pid)
    }
}

impl Plan {
    pub fn size(&self) -> usize {
        self.zombies.len() + self.trees.iter().map(|tree| tree.members.len()).sum::<usize>()
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, by, plan, .. } = self;
        let (verb, done, noun) = match plan.action {
            Some(ActionKind::Collect) => ("collect", "collected", "zombie"),
            _ => ("end", "ended", "process"),
        };
        write!(f, "action {id} by {by} on {} {}: ", plan.kind, plan.finding)?;
        let reason = self.error.as_ref().or(plan.refusal.as_ref()).map_or("", String::as_str);
        match self.result {
            ActionResult::Started => write!(f, "about to {verb} {}", counted(plan.size(), noun)),
            ActionResult::DryRun => write!(f, "dry run, would {verb} {}", counted(plan.size(), noun)),
            ActionResult::Refused => write!(f, "refused: {reason}"),
            ActionResult::Failed => write!(f, "failed: {reason}"),
            ActionResult::Done | ActionResult::Incomplete => {
                write!(f, "{done} {}", counted(self.freed.len(), noun))?;
                if let Some(bytes) = self.freed_bytes {
                    write!(f, ", freeing {}", size(bytes))?;
                }
                match self.survivors.len() {
                    0 => Ok(()),
                    left => write!(f, "; {left} left"),
                }
            }
        }
    }
}
