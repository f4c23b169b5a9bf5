//! Every JSON document that reaper prints or stores. Fields may be added, never renamed or
//! removed, and an added one needs a default so that older documents still open.

mod action;
mod checkup;
mod event;
mod finding;
mod lineage;
mod status;

pub use action::{Action, ActionKind, ActionResult, Plan, PlannedTree, Spared};
pub use checkup::{Check, Checkup, Verdict};
pub use event::{Event, FindingChange, Happening};
pub use finding::{Detail, Evidence, Finding, Kind, Origin, Resolution, Severity};
pub use lineage::{Death, Node, Orphaning, State, Story, Tree};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use status::{Orphan, Source, Status, Tasks, Workload};

use crate::lineage::{Process, Who};

pub const SCHEMA: u32 = 1;

/// `f-7f3a9c01be`, the same for the same text.
pub fn short_id(prefix: char, text: &str) -> String {
    let number =
        Sha256::digest(text)[..5].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    format!("{prefix}-{number:010x}")
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessRef {
    /// As `ps` shows it beside reaper; 0 for a process outside reaper's PID namespace.
    pub pid: u32,
    /// In its own namespace.
    pub ns_pid: u32,
    pub name: String,
}

impl From<&Process> for ProcessRef {
    fn from(process: &Process) -> Self {
        Self { pid: process.pid, ns_pid: process.ns_pid, name: process.name().into() }
    }
}

impl From<&Who> for ProcessRef {
    fn from(who: &Who) -> Self {
        Self { pid: who.pid, ns_pid: who.ns_pid, name: who.name.as_ref().into() }
    }
}

impl std::fmt::Display for ProcessRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.pid, self.ns_pid) {
            (0, _) => write!(f, "{} (outside this PID namespace)", self.name),
            (2.., 1) => write!(f, "{} (PID {}, PID 1 in the container)", self.name, self.pid),
            _ => write!(f, "{} (PID {})", self.name, self.pid),
        }
    }
}

/// An enum whose JSON form is also its name in metrics, logs and the configuration file.
macro_rules! labelled {
    ($(#[$attribute:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $label)] $variant,)* }

        impl $name {
            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.label())
            }
        }
    };
}
use labelled;
