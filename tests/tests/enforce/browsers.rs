//! A Node daemon is killed and its Chromium lives on, beside a twin whose daemon is well.

use std::fs;

use reaper_tests::{Lab, ProcessHandle, Workload, container_id, needs, procfs, text, wait_until};
use serde_json::Value;

use crate::outcomes::{assert_result, planned};

const DAEMON: &str = "
const flags = `--headless --no-sandbox --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync
    --user-data-dir=${process.cwd()}/profile --remote-debugging-port=0 about:blank`.split(/\\s+/);
require('child_process').spawn(process.env.BROWSER, flags).stderr.resume();";

const STUBBORN_WRAPPER: &str = "#!/bin/sh\ntrap '' TERM; chromium \"$@\"; exec sleep 600\n";

/// In one container, from the same command line. Each works in a folder of its own.
fn twins(lab: &Lab, browser: &str) -> Workload {
    lab.scratch.write("daemon.js", DAEMON);
    lab.scratch.write("wrapper", STUBBORN_WRAPPER);
    let script = format!(
        "install wrapper chrome.sh; for twin in doomed healthy; do mkdir $twin
            (cd $twin; HOME=$PWD TMPDIR=$PWD BROWSER={browser} exec node ../daemon.js) &
        done; wait"
    );
    let workload = lab.under_tini(&container_id(), &script);
    for twin in ["doomed", "healthy"] {
        lab.wait_for_file(&format!("{twin}/profile/DevToolsActivePort"));
        wait_until("a renderer", || !processes(&workload, twin, "--type=renderer").is_empty());
        assert_eq!(processes(&workload, twin, "chrome_crashpad_handler").len(), 2);
    }
    workload
}

fn processes(workload: &Workload, twin: &str, with: &str) -> Vec<ProcessHandle> {
    let is_its = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|at| at.ends_with(twin));
    let rows = workload.processes().into_iter();
    rows.filter(|row| is_its(row.pid) && procfs::arguments(row.pid).concat().contains(with))
        .filter_map(ProcessHandle::of)
        .collect()
}

/// `act` ends the tree of the daemon that was killed.
fn ends_one_twin(workload: &Workload, act: impl FnOnce() -> Value) -> Value {
    let crashpads = processes(workload, "doomed", "chrome_crashpad_handler");
    // A browser starts and ends other processes as it sees fit, but not these.
    let lasting = ["daemon.js", "chrome_crashpad_handler", "--type=zygote"];
    let healthy = lasting.map(|with| processes(workload, "healthy", with));
    processes(workload, "doomed", "daemon.js")[0].kill();

    let action = act();
    assert_result(&action, "done");
    assert_eq!(processes(workload, "doomed", "").len(), 0);
    let planned = planned(&action);
    assert!(crashpads.iter().all(|one| planned.contains(&one.pid)), "{action:#}");
    assert!(action["freed_bytes"].as_u64().unwrap() > 20 << 20, "{action:#}");
    assert_eq!(action["trees"][0]["adopter"]["name"], "tini");
    healthy.iter().flatten().for_each(ProcessHandle::assert_alive);
    assert!(processes(workload, "healthy", "").iter().all(|one| !planned.contains(&one.pid)));
    action
}

#[test]
fn by_hand() {
    needs!("chromium", "node", "tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let workload = twins(&lab, "chromium");
    let action = ends_one_twin(&workload, || {
        let finding = lab.finding("abandoned", |one| one["culprit"]["name"] == "daemon.js");
        lab.clean(text(&finding["id"]), &["--yes"])
    });
    assert_eq!(action["trees"][0]["members"][0]["name"], "chromium");
}

#[test]
fn by_a_rule_with_a_root_that_ignores_sigterm() {
    needs!("chromium", "node", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"chrom*\""]);
    let _daemon = lab.quick_daemon();
    let workload = twins(&lab, "../chrome.sh");
    let action = ends_one_twin(&workload, || lab.last_record(&workload));
    assert_eq!(action["trees"][0]["members"][0]["name"], "chrome.sh");
    assert_eq!(action["by"], "rule 1");
    lab.act_on_canary();
    assert_eq!(lab.records().len(), 4, "one action for the browser, and one for the canary");
}
