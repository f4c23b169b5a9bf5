//! D3, D4 and D5, and storms.

use reaper_tests::{Lab, NOBODY, assert_fits, needs, signal, text, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::expect_in_history;

const VICTIMS: [(&str, &str); 3] = [("first", ""), ("second", ""), ("third", "")];

#[test]
fn a_sweeper_an_exec_session_and_a_node_shell_are_told_apart_with_no_daemon_left() {
    needs!("pkill", "setpriv", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let sweeper = ("sweep.sh", "until [ -e go ]; do sleep 0.05; done; pkill -x first; sleep 600");
    let as_nobody = format!("setpriv --reuid {NOBODY}");
    let start = format!("first 600 & second 600 & {as_nobody} third 600 & sweep.sh");
    let workload =
        lab.image("tini -- start", &[&VICTIMS[..], &[sweeper, ("start", &start)]].concat());
    let [_, second, third] = VICTIMS.map(|(name, _)| workload.process(name));
    lab.findings();
    std::fs::write(lab.file_of(&workload, "go"), "").unwrap();
    lab.run_in(&workload, &format!("kill -9 {}", second.ns_pid));
    let session = lab.scope.child("session-3.scope").unwrap();
    let script = format!("{as_nobody} sh -c 'kill -INT {0}; kill {0}'; :", third.pid);
    let mut shell = lab.command(&["bash", "-c", &script]);
    session.adopt(&mut shell).unwrap();
    assert!(shell.status().unwrap().success());
    wait_until("three deaths", || lab.json(&["history"])["deaths"].as_array().unwrap().len() == 3);
    let target = workload.path().to_owned();
    drop(workload);
    daemon.stop(Signal::TERM);

    println!("{}", lab.text(&["history"]));
    for (name, sender) in [
        (
            "first",
            json!({"lineage": ["tini", "start", "sweep.sh", "pkill"], "cgroup": target, "entered": false}),
        ),
        ("second", json!({"name": "sh", "user": "root", "cgroup": target, "entered": true})),
        (
            "third",
            json!({"name": "sh", "user": "nobody", "uid": NOBODY, "workload": "session-3.scope"}),
        ),
    ] {
        let death =
            json!({"process": {"name": name}, "cause": "signal", "signals": [{"sender": sender}]});
        assert_fits(&lab.json(&["history", &target]), json!({"deaths": [death]}));
        assert_fits(&lab.json(&["explain", name]), json!({"deaths": [death]}));
    }
    let story = lab.json(&["explain", &third.ns_pid.to_string(), "--in", &target]);
    let signals = story["deaths"][0]["signals"].as_array().unwrap().iter();
    let signals: Vec<_> =
        signals.map(|one| (text(&one["signal"]), text(&one["reception"]))).collect();
    // A shell's background job ignores SIGINT.
    assert_eq!(signals, [("SIGINT", "ignored"), ("SIGTERM", "delivered")]);
}

#[test]
fn a_parent_death_signal_says_whether_only_the_thread_ended() {
    needs!("python3", "setpriv", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let parent = "def start(name):
    child = sp.Popen(['setpriv', '--pdeathsig', 'KILL', name, '600'])
    while open(f'/proc/{child.pid}/comm').read() != name + '\\n': time.sleep(0.01)
thread = threading.Thread(target=start, args=['first']); thread.start(); thread.join()
start('second')";
    let files =
        [&VICTIMS[..], &[("parent.py", parent), ("start", "parent.py; sleep 600")]].concat();
    let _workload = lab.image("tini -- start", &files);
    for (name, only_thread) in [("first", true), ("second", false)] {
        let death = json!({"process": {"name": name}, "cause": "parent-death", "sender": null,
            "parent_death": {"only_thread": only_thread, "parent": {"name": "parent.py"}}});
        expect_in_history(&lab, "deaths", death);
        let story = lab.text(&["explain", name]);
        println!("{story}");
        assert!(story.contains("parent-death signal") && !story.contains("killed by"));
        assert_eq!(story.contains("the thread that forked it ended"), only_thread);
    }
}

#[test]
fn su_kills_a_service_in_its_orderly_stop_and_both_signals_are_shown() {
    needs!("python3", "su", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let watch = lab.watch(&["--all"]);
    let service = "signal.signal(signal.SIGTERM, lambda *_: time.sleep(600)); open('ready', 'w'); time.sleep(600)";
    let start = "su -s /bin/sh -c 'exec ./service.py' root; sleep 600";
    let workload = lab.image("tini -- start", &[("start", start), ("service.py", service)]);
    wait_until("the service", || lab.file_of(&workload, "ready").exists());
    signal(workload.process("su").pid, Signal::TERM);
    watch.wait_for("exit", |event| event["name"] == "service.py");
    let sent = |name| json!({"signal": name, "sender": {"name": "su", "lineage": ["tini", "start", "su"]}});
    let signals = json!([sent("SIGTERM"), sent("SIGKILL")]);
    assert_fits(&lab.json(&["explain", "service.py"]), json!({"process": {"signals": signals}}));
    assert_fits(&watch.events("signal").into(), signals);
    println!("{}", lab.text(&["explain", "service.py"]));
}

#[test]
fn a_storm_of_signals_loses_no_event_and_hides_no_death() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let storm = "for number in 1, 2, 15: signal.signal(number, lambda *_: None)
for round in range(300_000): os.kill(os.getpid(), (1, 2, 15)[round % 3])
for _ in range(300): sp.run(['sh', '-c', f'kill {(child := os.posix_spawn(\"second\", [\"second\", \"600\"], {}))}']); os.waitpid(child, 0)
open('done', 'w'); time.sleep(600)";
    let start = "first 600 & third 600 & storm.py";
    let workload = lab
        .image("tini -- start", &[&VICTIMS[..], &[("storm.py", storm), ("start", start)]].concat());
    signal(workload.process("first").pid, Signal::KILL);
    wait_until("the storm to end", || lab.file_of(&workload, "done").exists());
    signal(workload.process("third").pid, Signal::KILL);
    expect_in_history(&lab, "deaths", json!({"process": {"name": "third"}}));
    expect_in_history(&lab, "deaths", json!({"process": {"name": "first"}}));
    expect_in_history(&lab, "deaths", json!({"process": {"name": "second"}, "count": 300}));
    let metrics = daemon.metrics();
    assert_eq!(metrics.sum("reaper_deaths_total", &[("cause", "signal")]), Some(302));
    assert_eq!(metrics.sum("reaper_events_lost_total", &[]), Some(0));
    assert!(metrics.sum("reaper_events_total", &[]).unwrap() < 10_000);
}

#[test]
fn a_neighbours_storm_of_signals_uses_up_none_of_a_workloads_allowance() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let storm = "for number in 1, 2: signal.signal(number, lambda *_: None)
targets = [os.fork() or [time.sleep(600) for _ in range(9)] for _ in range(400)]
for round in range(10**9):
    for pid in targets: os.kill(pid, 1 + round % 2)
    if round == 100: open('storming', 'w')";
    let noisy = lab.image("tini -- storm.py", &[("storm.py", storm)]);
    let server = "signal.signal(1, lambda *_: None); open('ready', 'w'); time.sleep(600)";
    let quiet = lab.image("tini -- server.py", &[("server.py", server)]);
    wait_until("the storm", || {
        lab.file_of(&noisy, "storming").exists() && lab.file_of(&quiet, "ready").exists()
    });
    signal(quiet.process("server.py").pid, Signal::HUP);
    let story = lab.json(&["explain", "server.py"]);
    assert_fits(&story, json!({"process": {"signals": [{"signal": "SIGHUP"}]}}));
}
