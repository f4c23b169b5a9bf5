//! Checks on what an action did, and on what a rule left.

use reaper_tests::{Daemon, ProcessHandle, pids, text};
use serde_json::Value;

/// Waits until the daemon says why the first rule leaves this tree.
#[track_caller]
pub fn expect_spared(daemon: &Daemon, root: &ProcessHandle, reason: &str) {
    daemon.wait_for_log(&format!("(PID {}): {reason}", root.pid));
    root.assert_alive();
}

#[track_caller]
pub fn assert_result(action: &Value, result: &str) {
    assert_eq!(action["result"], result, "{action:#}");
}

#[track_caller]
pub fn assert_refused(action: &Value, words: &str) {
    assert_result(action, "refused");
    assert!(text(&action["refusal"]).contains(words), "{action:#}");
}

/// `list` is `spared` or `survivors`.
#[track_caller]
pub fn assert_listed(action: &Value, list: &str, process: &ProcessHandle, reason: &str) {
    let is_it = |one: &Value| one["pid"] == process.pid && text(&one["reason"]).contains(reason);
    assert!(action[list].as_array().unwrap().iter().any(is_it), "{}: {action:#}", process.pid);
    process.assert_alive();
}

pub fn planned(action: &Value) -> Vec<u32> {
    action["trees"].as_array().unwrap().iter().flat_map(|tree| pids(&tree["members"])).collect()
}
