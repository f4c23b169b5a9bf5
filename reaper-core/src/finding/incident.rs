//! The facts of incidents: findings about something that has happened, and left nothing behind.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::ProcessRef;
use crate::report::Death;
use crate::workload::names::Runtime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopIgnored {
    pub signal: String,
    /// From that signal to the SIGKILL.
    pub waited: Duration,
    /// Of the one that is at fault, which is the last that the signal was passed on to.
    pub response: Response,
    /// That one only runs other programs, and those never got the signal.
    pub wrapper: Option<Wrapper>,
    /// The container did no work: it only slept, or waited at a prompt.
    pub was_idle: bool,
    pub runtime: Option<Runtime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    NoHandler,
    Ignores,
    /// It was still pending at the SIGKILL.
    NeverTaken,
    Handles,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wrapper {
    /// The oldest of `children`.
    pub server: ProcessRef,
    pub children: usize,
    pub is_shell: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MisreadExit {
    pub adopted: ProcessRef,
    pub death: Death,
    /// From that failure to the reaction.
    pub delay: Duration,
    pub reaction: Reaction,
    pub adopter_is_subreaper: bool,
    pub runtime: Option<Runtime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reaction {
    Signalled { signal: String, children: usize },
    Ended(Death),
}
