//! `reaper history --json`

use serde::{Deserialize, Serialize};

use super::{Action, AnsweredBy, Finding, KeptDeath};
use crate::time::date_and_time;

/// Each list has the latest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub schema: u32,
    pub source: AnsweredBy,
    /// One for each time that a finding opened, as it last was.
    pub findings: Vec<Finding>,
    pub actions: Vec<Action>,
    pub deaths: Vec<KeptDeath>,
    /// When no daemon was watching.
    pub gaps: Vec<Downtime>,
    /// What is missing from it, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Downtime {
    /// The time of the last checkpoint.
    pub from: String,
    /// False after a crash: the daemon may have watched for long after its last checkpoint.
    pub from_is_exact: bool,
    pub to: String,
}

impl std::fmt::Display for Downtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (from, to) = (date_and_time(&self.from), date_and_time(&self.to));
        let doubt = if self.from_is_exact { "" } else { " or later" };
        write!(f, "from {from}{doubt}, until {to}")
    }
}
