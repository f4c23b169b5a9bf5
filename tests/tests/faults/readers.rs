//! Whoever reads the daemon's events or its log stops reading.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use reaper_tests::{
    ABANDON_BY_SIGKILL, Cgroup, Container, Hierarchies, Lab, PATIENCE, container_id, needs, signal,
};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use serde_json::Value;

use crate::checks::assert_serves;

fn subscribe(lab: &Lab) -> impl Iterator<Item = Value> + use<> {
    let mut stream = UnixStream::connect(lab.scratch.join("reaper.sock")).unwrap();
    stream.set_read_timeout(Some(PATIENCE * 2)).unwrap();
    writeln!(stream, r#"{{"request":"watch","all":true,"args":false}}"#).unwrap();
    let mut lines = BufReader::new(stream).lines();
    lines.next();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

/// How many events these lines stand for, up to the first line of this kind.
fn events_until(lines: impl Iterator<Item = Value>, last: &str) -> u64 {
    let mut events = 0;
    for line in lines {
        events += line["lost"].as_u64().unwrap_or(1);
        if line["event"] == last {
            break;
        }
    }
    events
}

#[test]
fn a_stalled_watcher_is_told_exactly_what_it_missed_and_holds_up_nobody() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    // Nothing happens between the two subscriptions, since nothing runs yet.
    let (mut stalled, mut attentive) = (subscribe(&lab), subscribe(&lab));
    let mut storm = lab.storm();
    // The first exec is the storm's own, and the second marks the end.
    let attentive = std::thread::spawn(move || {
        events_until(&mut attentive, "exec") + events_until(attentive, "exec")
    });

    // Each batch fits in the ring, however slow the daemon is.
    for _ in 0..4 {
        storm.run("fork 3000");
        assert_serves(&lab, &daemon);
    }
    assert_eq!(daemon.metrics().sum("reaper_events_lost_total", &[]), Some(0));
    assert!(daemon.heap_mib() < 20, "{} MiB", daemon.heap_mib());

    let up_to_the_gap = events_until(&mut stalled, "gap");
    storm.run("exec 2");
    let total = up_to_the_gap + events_until(stalled, "exec");
    assert_eq!(total, attentive.join().unwrap());
    assert!(total > 4 * 3000 * 2);
}

#[test]
fn a_stalled_stderr_costs_log_lines_and_nothing_else() {
    needs!("tini");
    let (lab, beside) = (Lab::default(), Cgroup::new(Hierarchies::All, 10).unwrap());
    mkfifoat(CWD, lab.scratch.join("stderr"), Mode::RWXU).unwrap();
    let relay = lab.command(&["sh", "-c", "exec cat < stderr >> daemon.log"]);
    let relay = Container::start(&beside, relay).unwrap();
    let daemon = lab.daemon_through(&["sh"], r#"exec "$@" 2> stderr"#);

    signal(relay.pid(), Signal::STOP);
    // Each reload is a line, and these are more than the pipe and the queue hold.
    for _ in 0..3000 {
        daemon.signal(Signal::HUP);
        assert_eq!(daemon.get("/healthz").0, 200);
    }
    let _leak = lab.under_tini(&container_id(), ABANDON_BY_SIGKILL);
    lab.finding("abandoned", |_| true);
    assert_serves(&lab, &daemon);

    signal(relay.pid(), Signal::CONT);
    daemon.wait_for_log("log lines were dropped");
}

#[test]
fn a_closed_stderr_does_not_end_the_daemon() {
    needs!("tini");
    let lab = Lab::default();
    let script = r#"mkfifo stderr; sed '/ready:/q' < stderr >&2 & exec "$@" 2> stderr"#;
    let daemon = lab.daemon_through(&["sh"], script);
    let _leak = lab.under_tini(&container_id(), ABANDON_BY_SIGKILL);
    lab.finding("abandoned", |_| true);
    assert_serves(&lab, &daemon);
}
