//! Real Chromium, started by real Node.

use reaper_tests::{Lab, assert_fits, container_id, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::control::assert_nothing_was_found;

const LAUNCH: &str = r"
    const fs = require('fs');
    const flags = `--headless --no-sandbox --disable-gpu --disable-quic --no-first-run
        --disable-background-networking --disable-component-update --disable-sync
        --remote-debugging-port=0 about:blank`.split(/\s+/);
    process.env.TMPDIR = process.cwd();
    const launch = (options) => require('child_process')
        .spawn('chromium', [`--user-data-dir=${fs.mkdtempSync('profile-')}`, ...flags], options);
";

/// Each probe starts a browser and kills only its top process.
const MONITOR: &str = "
    function probe(left) {
        if (left == 0) return fs.writeFileSync('probed', '');
        const browser = launch({}), kill = () => browser.kill('SIGKILL');
        const timeout = setTimeout(kill, 30000);
        browser.stderr?.on('data', (text) => /DevTools listening/.test(text) && setTimeout(kill, 300));
        browser.on('error', () => {});
        browser.on('close', () => { clearTimeout(timeout); setTimeout(probe, 200, left - 1); });
    }
    probe(Number(process.argv[2])); setInterval(() => {}, 1000);
";

#[test]
fn a_monitor_as_pid_1_fills_its_pod_with_dead_browsers() {
    needs!("node", "chromium");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("monitor.js", [LAUNCH, MONITOR].concat());
    let kubepods = lab.scope.child("kubepods").unwrap();
    let pod = kubepods.child("pod12ab").unwrap();
    let cgroup = pod.child(&container_id()).unwrap();
    let workload = lab.workload_in(cgroup, &["node", "monitor.js", "99"]);
    let monitor = json!({"name": "monitor.js", "ns_pid": 1, "pid": workload.container.pid()});
    let zombies = json!({
        "kind": "unreaped-orphans", "evidence": "witnessed", "culprit": monitor,
        "cgroup": workload.path(), "adopter": "namespace-init",
        "fix": "~shareProcessNamespace", "will_not_help": "~killing the process group",
        "origins": [
            {"lineage": ["monitor.js", "chromium", "chromium"], "cause": "parent-killed",
             "signal": "SIGKILL", "sender": monitor, "entered": false, "oom": false},
            {"lineage": ["monitor.js", "chromium", "chrome_crashpad_handler"], "cause": "detached"},
        ],
    });
    let zombies = lab.expect_finding(zombies);
    // Room for about two more launches, however many tasks this build of Chromium takes.
    wait_until("some launches", || workload.zombies().len() >= 20);
    let peak = pod.pids_figure("pids.peak").unwrap_or(110);
    pod.set_pids_max(peak as u32 + 15).unwrap();
    lab.expect_finding(json!({
        "kind": "pid-pressure", "severity": "critical", "culprit": monitor,
        "caused_by": zombies["id"], "headline": "~forks are being refused",
        "summary": format!("~set on {}", pod.path()),
    }));
    let zombies = lab.finding("unreaped-orphans", |finding| finding["severity"] == "critical");
    assert_eq!(zombies["origins"][0]["cause"], "parent-killed", "{zombies:#}");
}

#[test]
fn the_same_monitor_under_tini_has_the_reparents_and_no_finding() {
    needs!("node", "chromium", "tini", "python3");
    let lab = Lab::default();
    // A killed browser's children take a while to notice on a busy machine.
    let daemon = lab.daemon_with(&["--zombie-grace", "1s", "--orphan-grace", "5s"]);
    lab.scratch.write("monitor.js", [LAUNCH, MONITOR].concat());
    let workload = lab.under_tini(&container_id(), "node monitor.js 2");
    lab.wait_for_file("probed");
    assert_nothing_was_found(&lab, &daemon);
    for cause in ["parent-killed", "detached"] {
        let labels = [("cgroup", workload.path()), ("cause", cause)];
        assert!(daemon.metrics().sum("reaper_reparents_total", &labels) >= Some(2), "{cause}");
    }
}

#[test]
fn a_killed_daemons_browser_is_abandoned_and_a_live_daemons_is_not() {
    needs!("node", "chromium", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    lab.scratch.write("daemon.js", [LAUNCH, "launch({stdio: 'ignore', detached: true});"].concat());
    let [victim, _twin] = [(); 2].map(|()| lab.under_tini(&container_id(), "node daemon.js"));
    let browser = || {
        let rows = victim.processes().into_iter().filter(|row| row.comm.starts_with("chrom"));
        rows.filter(|row| !row.is_zombie()).map(|row| row.pid).collect::<Vec<_>>()
    };
    wait_until("the browser to start", || browser().len() >= 7);
    let owner = victim.process("node").pid;
    signal(owner, Signal::KILL);
    let pattern = json!({
        "kind": "abandoned", "severity": "warning", "evidence": "witnessed",
        "cgroup": victim.path(), "culprit": {"name": "daemon.js", "pid": owner},
        "origins": [{"cause": "parent-killed", "signal": "SIGKILL",
                     "sender": {"pid": std::process::id()}}],
        "fix": "~reaper run", "will_not_help": "~an init", "now": "~reaper clean f-",
    });
    lab.expect_only_finding(pattern);
    let whole = lab.finding("abandoned", |finding| {
        let pids = finding["pids"].as_array().unwrap();
        browser().iter().all(|pid| pids.contains(&json!(pid)))
    });
    assert!(whole["memory_bytes"].as_u64().unwrap() > 10 << 20, "{whole:#}");
    let labels = [("cgroup", victim.path()), ("cause", "parent-killed")];
    assert!(daemon.metrics().sum("reaper_orphan_memory_bytes", &labels) > Some(10 << 20));

    drop(daemon);
    let guess = json!({"kind": "abandoned", "evidence": "guessed", "cgroup": victim.path(),
                       "culprit": null, "summary": "~headless browser", "now": "~--force"});
    let findings = lab.first_look(&["--orphan-grace", "1s"])["findings"].clone();
    assert_fits(&findings, json!([guess]));
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings:#}");
}
