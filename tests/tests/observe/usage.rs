//! Each way to be used, to work or to hold something, as the kernel shows it.

use std::collections::{BTreeMap, BTreeSet};

use reaper_tests::{Daemon, Lab, PATIENCE, container_id, needs, text, usage, wait_until};
use rustix::process::Signal;
use serde_json::Value;

const SERVING: &str =
    "tcp tcp-any udp unix unix-datagrams pipe pair packets fifo tcp-client unix-client on-a-bus";
const WORKING: &str = "own-client writes computes forks sends";
const IDLE: &str = "silent-listeners flock fcntl-lock inotify timer harmless";

/// `means` is the first way of attaching a hook that the daemon tries.
fn check_with(means: &str) {
    let lab = Lab::default().with_families();
    lab.policy(
        "mode = 'dry-run'",
        &[&format!("{}\nafter = '3s'\napp_adopter = true", lab.everywhere())],
    );
    let mut command = lab.reaper(&["daemon", "--orphan-grace", "3s"]);
    command.env("REAPER_HOOKS", means);
    let daemon = Daemon::start(command, lab.scratch.join("daemon.log"));
    let links_at_rest = usage::links(daemon.process.id());
    let workload = lab.under_adopter(&container_id(), "reaping", "exec ./family habits");
    lab.wait_for_ready();
    let list = lab.scratch.read("habits");
    let names: BTreeMap<_, _> = list.lines().filter_map(|line| line.split_once(' ')).collect();
    let name_of = |process: &Value| {
        let pid = process["ns_pid"].to_string();
        *names.iter().find(|(_, own)| **own == pid).unwrap().0
    };

    let lists = [("serving", SERVING), ("working", WORKING), ("idle", IDLE)];
    let each =
        lists.map(|(usage, names)| names.split(' ').map(move |name| (name, usage.to_owned())));
    // On an emulated machine, a tree's call to itself is now and then taken for a request.
    let is_emulated = std::env::var_os("TESTS_OWN_THE_MACHINE").is_some();
    let is_certain = |(name, _): &(&str, String)| !(is_emulated && *name == "own-client");
    let expected: BTreeMap<_, _> = each.into_iter().flatten().filter(is_certain).collect();
    let mut seen = BTreeMap::new();
    reaper_sandbox::poll(PATIENCE * 2, || {
        let status = lab.json(&["status", "--all"]);
        let orphans = status["orphans"].as_array().unwrap().iter();
        seen = orphans
            .map(|orphan| (name_of(orphan), text(&orphan["use"]).to_owned()))
            .filter(is_certain)
            .collect();
        (seen == expected).then_some(())
    });
    assert_eq!(seen, expected, "{}", lab.text(&["status", "--all"]));

    let would_end = || -> BTreeSet<_> {
        let records = lab.records();
        let trees = records.iter().flat_map(|record| record["trees"].as_array().unwrap());
        trees.map(|tree| name_of(&tree["members"][0])).collect()
    };
    wait_until("the rule to act", || would_end().len() >= 2);
    // Each of the others has been told why, by the review that the last action began with.
    lab.text(&["status"]);
    assert_eq!(would_end(), ["harmless", "timer"].into());

    assert!(usage::links(daemon.process.id()) > links_at_rest);
    reaper_tests::signal(workload.process("adopter").pid, Signal::KILL);
    wait_until("the hooks to be detached", || usage::links(daemon.process.id()) == links_at_rest);
}

#[test]
fn each_habit_is_seen_for_what_it_is() {
    needs!();
    check_with("fentry");
}

#[test]
fn so_it_is_where_fentry_is_missing() {
    needs!();
    check_with("kprobe");
}
