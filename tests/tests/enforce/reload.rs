//! A reload stops an action under way, and a slow daemon still gives each member its grace.

use std::time::Instant;

use reaper_tests::{needs, wait_until};
use rustix::process::Signal;

use crate::held::Held;
use crate::stage::{Stage, abandon, action_from, assert_listed, assert_result, await_log, text};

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
        let stage = Stage::new();
        stage.configure(&format!("{LONG_GRACE}mode = \"on\"\n{RULE}"));
        let daemon = stage.start();
        let workload = stage.owned(STUBBORN);
        let keeper = Held::find(&workload, "keeper");
        let leak = abandon(workload, "worker");
        keeper.await_end();
        stage.configure(&format!("{LONG_GRACE}{next}"));
        daemon.signal(Signal::HUP);
        let action = stage.last_record(&leak.workload);
        assert_result(&action, "incomplete");
        assert!(text(&action["error"]).contains(reason), "{action:#}");
        assert_listed(&action, "survivors", &leak.root, "ended before its SIGKILL");
    }
}

#[test]
fn a_sigkill_that_is_due_waits_for_a_reload_that_was_asked_for() {
    needs!("tini");
    let stage = Stage::new();
    stage.configure("[enforce]\nterm_grace = \"2s\"");
    let daemon = stage.start();
    let workload = stage.owned(STUBBORN);
    let keeper = Held::find(&workload, "keeper");
    let leak = abandon(workload, "worker");
    let finding = stage.finding_in(&leak.workload, "abandoned", 2);
    let clean = stage.clean_command(&finding, &["--yes"]).spawn().unwrap();
    keeper.await_end();
    daemon.signal(Signal::STOP);
    let stopped = Instant::now();
    stage.configure("[[ignore]]\nname = \"other\"");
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
    let stage = Stage::new();
    stage.configure(&format!("{LONG_GRACE}mode = \"on\"\n{RULE}"));
    let daemon = stage.start();
    let workload = stage.owned(STUBBORN);
    let keeper = Held::find(&workload, "keeper");
    let leak = abandon(workload, "worker");
    keeper.await_end();
    daemon.signal(Signal::HUP);
    await_log(&daemon, "reloaded the configuration");
    leak.root.kill();
    assert_result(&stage.last_record(&leak.workload), "done");
}

#[test]
fn a_daemon_that_stalls_after_the_first_sigterm_sends_the_rest_before_any_sigkill() {
    needs!("tini");
    const MEMBERS: usize = 2000;
    let stage = Stage::new();
    let daemon = stage.start();
    let workload = stage.owned(&format!(
        "for n in $(seq {MEMBERS}); do ./worker 600 & done; : >ready; exec ./keeper 600"
    ));
    stage.wait_for_file("ready");
    let leak = abandon(workload, "keeper");
    let finding = stage.finding_in(&leak.workload, "abandoned", MEMBERS + 1);
    let watch = stage.watch(&["--all"]);
    let clean = stage.clean_command(&finding, &["--yes"]).spawn().unwrap();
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
