//! A line of `reaper watch --json`, and the same in plain words.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, Death, Finding, ProcessRef, labelled};
use crate::lineage::{AdopterClass, Cause};

labelled!(FindingChange {
    Opened = "opened",
    Changed = "changed",
    Resolved = "resolved",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub schema: u32,
    pub time: String,
    #[serde(flatten)]
    pub happening: Happening,
    pub cgroup: Option<String>,
    pub workload: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Happening {
    Fork {
        #[serde(flatten)]
        process: ProcessRef,
        parent: Option<ProcessRef>,
    },
    Exec {
        #[serde(flatten)]
        process: ProcessRef,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Vec<String>>,
    },
    Exit {
        #[serde(flatten)]
        process: ProcessRef,
        #[serde(flatten)]
        death: Death,
    },
    Reparent {
        #[serde(flatten)]
        process: ProcessRef,
        from: Option<ProcessRef>,
        to: Option<ProcessRef>,
        adopter: Option<AdopterClass>,
        cause: Cause,
        /// The kernel showed it under the new parent.
        confirmed: bool,
        /// The former parent's.
        #[serde(flatten)]
        death: Death,
    },
    Reap {
        #[serde(flatten)]
        process: ProcessRef,
        parent: Option<ProcessRef>,
    },
    Finding {
        change: FindingChange,
        finding: Box<Finding>,
    },
    Action {
        action: Box<Action>,
    },
    Gap {
        lost: u64,
        /// `kernel`, or `client` if this reader fell behind.
        at: String,
    },
}

impl Event {
    pub fn is_shown_by_default(&self) -> bool {
        match self.happening {
            Happening::Reparent { cause, .. } => cause != Cause::Handover,
            Happening::Finding { .. } | Happening::Action { .. } | Happening::Gap { .. } => true,
            _ => false,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(workload) = &self.workload {
            write!(f, "{workload}: ")?;
        }
        let named = |who: &Option<ProcessRef>| {
            who.as_ref().map_or("an unknown process".into(), ProcessRef::to_string)
        };
        match &self.happening {
            Happening::Fork { process, parent } => {
                write!(f, "{} forked PID {}", named(parent), process.pid)
            }
            Happening::Exec { process, args } => {
                let command = args.as_ref().map_or(process.name.clone(), |args| args.join(" "));
                write!(f, "PID {} now runs {command}", process.pid)
            }
            Happening::Exit { process, death } => write!(f, "{process} {}", death.in_a_sentence()),
            Happening::Reap { process, parent } => {
                write!(f, "{process} was reaped by {}", named(parent))
            }
            Happening::Reparent { process, from, to, cause: Cause::Handover, .. } => {
                write!(f, "{process} was handed over from {} to {}", named(from), named(to))
            }
            Happening::Reparent { process, from, to, cause, death, .. } => {
                let how = if *cause == Cause::Detached { "detached" } else { "was orphaned" };
                let death = death.in_a_sentence();
                write!(
                    f,
                    "{process} {how}: its parent {} {death}; adopted by {}",
                    named(from),
                    named(to)
                )
            }
            Happening::Finding { change, finding } => {
                let Finding { id, kind, severity, summary, fix, .. } = &**finding;
                match (change, &finding.resolved) {
                    (_, Some(resolved)) => {
                        write!(f, "{kind} {id} is resolved: {}", resolved.summary)
                    }
                    (FindingChange::Opened, _) => {
                        write!(f, "{kind} {id} ({severity}): {summary} Fix: {fix}")
                    }
                    _ => write!(f, "{kind} {id} ({severity}), now: {summary}"),
                }
            }
            Happening::Action { action } => write!(f, "{action}"),
            Happening::Gap { lost, at } if at == "client" => {
                write!(f, "{lost} events were dropped because this reader fell behind")
            }
            Happening::Gap { lost, .. } => {
                write!(f, "{lost} events were lost in the kernel; a snapshot repairs the table")
            }
        }
    }
}
