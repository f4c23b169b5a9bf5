//! A reload stops an action under way, and a slow daemon still gives each member its grace.

use std::time::Instant;

use reaper_tests::{Lab, abandon, action_from, needs, text, wait_until};
use rustix::process::Signal;

use crate::outcomes::{assert_listed, assert_result};

const STUBBORN: &str = "./keeper 600 & trap '' TERM; exec ./worker 600";
const LONG_GRACE: &str = "[enforce]\nterm_grace = \"1h\"\n";
const RULE: &str = "[[enforce.rule]]\naction = \"terminate\"\nname = \"worker\"\nafter = \"0s\"\n";

#[test]
fn a_reload_that_no_longer_allows_a_rules_action_stops_it() {
    needs!("tini");
    for (next, reason) in [
        (format!("mode = \"off\"\n{RULE}"), "turned enforcement off"),
        (format!("mode = \"dry-run\"\n{RULE}"), "into a dry run"),
        (format!("mode = \"on\"\n{RULE}[[ignore]]\nname = \"other\""), "added an ignore entry"),
        ("mode = \"on\"".into(), "removed its rule"),
    ] {
        let lab = Lab::default().with_leaks();
        lab.configure(&format!("{LONG_GRACE}mode = \"on\"\n{RULE}"));
        let daemon = lab.quick_daemon();
        let workload = lab.under_owner(STUBBORN);
        let keeper = workload.find("keeper");
        let leak = abandon(workload, "worker");
        keeper.wait_for_end();
        lab.configure(&format!("{LONG_GRACE}{next}"));
        daemon.signal(Signal::HUP);
        let action = lab.last_record(&leak.workload);
        assert_result(&action, "incomplete");
        assert!(text(&action["error"]).contains(reason), "{action:#}");
        assert_listed(&action, "survivors", &leak.root, "ended before its SIGKILL");
    }
}

#[test]
fn a_sigkill_that_is_due_waits_for_a_reload_that_was_asked_for() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"2s\"");
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner(STUBBORN);
    let keeper = workload.find("keeper");
    let leak = abandon(workload, "worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 2);
    let clean = lab.clean_command(&finding, &["--yes"]).spawn().unwrap();
    keeper.wait_for_end();
    daemon.signal(Signal::STOP);
    let stopped = Instant::now();
    lab.configure("[[ignore]]\nname = \"other\"");
    daemon.signal(Signal::HUP);
    wait_until("SIGKILL to be due", || stopped.elapsed().as_secs() >= 2);
    daemon.signal(Signal::CONT);
    let action = action_from(clean);
    assert_result(&action, "incomplete");
    assert_listed(&action, "survivors", &leak.root, "ended before its SIGKILL");
}

#[test]
fn a_reload_that_changes_nothing_for_it_lets_an_action_finish() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure(&format!("{LONG_GRACE}mode = \"on\"\n{RULE}"));
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner(STUBBORN);
    let keeper = workload.find("keeper");
    let leak = abandon(workload, "worker");
    keeper.wait_for_end();
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded the configuration");
    leak.root.kill();
    assert_result(&lab.last_record(&leak.workload), "done");
}

#[test]
fn a_daemon_that_stalls_after_the_first_sigterm_sends_the_rest_before_any_sigkill() {
    needs!("tini");
    const MEMBERS: usize = 2000;
    let lab = Lab::default().with_leaks();
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner(&format!(
        "for n in $(seq {MEMBERS}); do ./worker 600 & done; : >ready; exec ./keeper 600"
    ));
    lab.wait_for_file("ready");
    let leak = abandon(workload, "keeper");
    let finding = lab.finding_id(&leak.workload, "abandoned", MEMBERS + 1);
    let watch = lab.watch(&["--all"]);
    let clean = lab.clean_command(&finding, &["--yes"]).spawn().unwrap();
    while leak.root.is_alive() {
        std::thread::yield_now();
    }
    daemon.signal(Signal::STOP);
    let stopped = Instant::now();
    wait_until("the first member's grace to pass", || stopped.elapsed().as_secs() >= 1);
    daemon.signal(Signal::CONT);
    assert_result(&action_from(clean), "done");
    wait_until("every exit", || watch.events("exit").len() > MEMBERS);
    assert!(watch.events("exit").iter().all(|exit| exit["signal"] == "SIGTERM"));
}
