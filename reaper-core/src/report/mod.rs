//! Every JSON document that reaper prints or stores. Fields may be added, never renamed or
//! removed, and an added one needs a default so that older documents still open.

mod action;
mod checkup;
mod death;
mod event;
mod finding;
mod history;
mod lineage;
mod status;

pub use action::{Action, ActionResult, HeldPids, Plan, PlannedTree, Spared};
pub use checkup::{Check, Checkup, Verdict};
pub use death::{Death, DeathCause, KeptDeath, ParentDeath, Sender, Signal};
pub use event::{Event, EventKind, FindingChange, GapPlace};
pub use finding::{
    Detail, Evidence, Finding, Holder, Origin, Reason, Resolution, Severity, Use, no_such_finding,
};
pub use history::{Downtime, History};
pub use lineage::{Node, Orphaning, State, Story, Tree};
use sha2::{Digest, Sha256};
pub use status::{
    AnsweredBy, Daemon, Mode, Orphan, RecentReparents, ReparentSource, Status, Tasks, Workload,
    describe_enforcement,
};

pub use crate::ids::ProcessRef;
pub use crate::kind::{ActionKind, Kind};
pub use crate::workload::Owner;

pub const SCHEMA: u32 = 1;

/// `f-7f3a9c01be`, the same for the same text.
pub fn short_id(prefix: char, text: &str) -> String {
    let number =
        Sha256::digest(text)[..5].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    format!("{prefix}-{number:010x}")
}
