//! Shows that nothing was found, by a later leak that is.

use reaper_tests::{ABANDON_A_SLEEP, Daemon, LEAK_A_ZOMBIE, Lab};
use serde_json::json;

/// Starts a control that leaks the dead and the living, and waits for its findings. By then the
/// daemon must never have had a finding about any other workload.
#[track_caller]
pub fn assert_nothing_was_found(lab: &Lab, daemon: &Daemon) {
    let canary = lab.under_deaf_init("canary", &format!("{LEAK_A_ZOMBIE}; {ABANDON_A_SLEEP}"));
    for kind in ["unreaped-orphans", "abandoned"] {
        lab.finding_in(&canary, kind);
    }
    let status = lab.json(&["status"]);
    let ever = ["findings", "resolved"].iter().flat_map(|list| status[list].as_array().unwrap());
    let others: Vec<_> = ever.filter(|finding| finding["cgroup"] != canary.path()).collect();
    assert!(others.is_empty(), "{:#}", json!(others));
    let log = daemon.log();
    let mut told = log.lines().filter(|line| line.contains(" f-"));
    assert!(told.clone().count() >= 2 && told.all(|line| line.contains("canary")), "{log}");
}
