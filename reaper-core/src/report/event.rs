//! A line of `reaper watch --json`, and the same in plain words.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, Death, Finding, ProcessRef, Signal};
use crate::labelled::labelled;
use crate::lineage::{AdopterClass, Cause};

labelled!(
    /// Where events were lost.
    GapPlace {
        Kernel = "kernel",
        /// This reader fell behind.
        Client = "client",
    }
);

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
    pub kind: EventKind,
    pub cgroup: Option<String>,
    pub workload: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum EventKind {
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
    Signal {
        #[serde(flatten)]
        process: ProcessRef,
        #[serde(flatten)]
        signal: Box<Signal>,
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
        at: GapPlace,
    },
}

impl Event {
    /// `about` is a workload's cgroup and its name.
    pub fn new(time: String, about: Option<(String, String)>, kind: EventKind) -> Self {
        let (cgroup, workload) = about.unzip();
        Self { schema: super::SCHEMA, time, kind, cgroup, workload }
    }

    pub fn is_shown_by_default(&self) -> bool {
        match self.kind {
            EventKind::Reparent { cause, .. } => cause != Cause::Handover,
            EventKind::Finding { .. } | EventKind::Action { .. } | EventKind::Gap { .. } => true,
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
        match &self.kind {
            EventKind::Fork { process, parent } => {
                write!(f, "{} forked PID {}", named(parent), process.pid)
            }
            EventKind::Exec { process, args } => {
                let command = args.as_ref().map_or(process.name.to_string(), |args| args.join(" "));
                write!(f, "PID {} now runs {command}", process.pid)
            }
            EventKind::Signal { process, signal } => write!(f, "{process} got {signal}"),
            EventKind::Exit { process, death } => write!(f, "{process} {}", death.in_a_sentence()),
            EventKind::Reap { process, parent } => {
                write!(f, "{process} was reaped by {}", named(parent))
            }
            EventKind::Reparent { process, from, to, cause: Cause::Handover, .. } => {
                write!(f, "{process} was handed over from {} to {}", named(from), named(to))
            }
            EventKind::Reparent { process, from, to, cause, death, .. } => {
                let how = if *cause == Cause::Detached { "detached" } else { "was orphaned" };
                let death = death.in_a_sentence();
                write!(
                    f,
                    "{process} {how}: its parent {} {death}; adopted by {}",
                    named(from),
                    named(to)
                )
            }
            EventKind::Finding { change, finding } => {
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
            EventKind::Action { action } => write!(f, "{action}"),
            EventKind::Gap { lost, at: GapPlace::Client } => {
                write!(f, "{lost} events were dropped because this reader fell behind")
            }
            EventKind::Gap { lost, .. } => {
                write!(f, "{lost} events were lost in the kernel; a snapshot repairs the table")
            }
        }
    }
}
