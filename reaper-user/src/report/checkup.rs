//! `reaper doctor --json`

use serde::{Deserialize, Serialize};

use super::labelled;

labelled!(Verdict {
    Ok = "ok",
    /// reaper runs, but sees or does less.
    Warning = "warning",
    Failed = "failed",
});

#[derive(Debug, Serialize)]
pub struct Checkup {
    pub schema: u32,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    /// What was found and, unless that is well, how to mend it.
    pub detail: String,
}
