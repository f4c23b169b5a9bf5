//! Why processes die. The same on virtual time is in `reaper-core`.

mod explain;
mod history;
mod misread_exit;
mod stop_ignored;

use reaper_tests::{Lab, PATIENCE, fits};
use serde_json::Value;

/// Waits for an entry of a list in `reaper history` that fits the pattern.
#[track_caller]
fn expect_in_history(lab: &Lab, list: &str, pattern: Value) -> Value {
    let mut all = Value::Null;
    let found = reaper_sandbox::poll(PATIENCE, || {
        all = lab.json(&["history"])[list].take();
        all.as_array().unwrap().iter().find(|one| fits(one, &pattern)).cloned()
    });
    let log = lab.scratch.read("workloads.log");
    found.unwrap_or_else(|| panic!("expected {pattern:#}\namong {all:#}\n{log}"))
}
