//! `reaper tree --json` and `reaper explain --json`

use serde::{Deserialize, Serialize};

use super::{Action, AnsweredBy, Death, Evidence, Finding, KeptDeath, ProcessRef, Signal, Use};
use crate::labelled::labelled;
use crate::lineage::{Cause, Parentage};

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
    /// It is a container runtime's or a service manager's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_runtime: bool,
    /// Of the process that a story is about, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<Signal>,
    /// Of the live process that a story is about: the use of the tree that it is in.
    #[serde(default, rename = "use", skip_serializing_if = "Option::is_none")]
    pub usage: Option<Use>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub use_seen: Option<String>,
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

/// Of a process, a finding, an action or a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Story {
    pub schema: u32,
    pub source: AnsweredBy,
    /// For a finding, one of its processes. For a workload, its first.
    pub process: Option<Node>,
    /// By birth, oldest first.
    pub ancestors: Vec<Node>,
    pub findings: Vec<Finding>,
    pub actions: Vec<Action>,
    /// The latest first.
    #[serde(default)]
    pub deaths: Vec<KeptDeath>,
    /// More live processes with the name or the port that was asked for.
    #[serde(default)]
    pub others: Vec<Node>,
    /// What is missing from it, and why.
    #[serde(default)]
    pub notes: Vec<String>,
}
