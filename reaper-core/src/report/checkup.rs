//! `reaper doctor --json`

use serde::Serialize;

use crate::labelled::labelled;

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
    /// What was found and, unless that is well, how to fix it.
    pub detail: String,
}
