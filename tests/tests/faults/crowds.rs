//! Large populations: the daemon's memory stays bounded, and it says whose facts it had to cut.
//! That their cost is linear is for `benches/soak` to show.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use reaper_tests::{Daemon, Lab, container_id, memory_kib, needs, wait_until};

use crate::checks::assert_serves;

const HELD: &str = "x=$(sleep 500 & echo hi)";

fn peak_mib(daemon: &Daemon) -> u64 {
    memory_kib(daemon.process.id(), "VmHWM") / 1024
}

fn notes(lab: &Lab) -> String {
    lab.json(&["status"])["notes"].to_string()
}

#[test]
fn nested_orphans_are_each_counted_once() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let before = peak_mib(&daemon);
    let mut storm = lab.storm();
    storm.run("nested 2000");
    wait_until("their memory to be read", || {
        let orphans = &lab.json(&["status", "--all"])["orphans"];
        orphans[0]["count"] == 2000 && orphans[0]["memory_bytes"].is_u64()
    });
    assert!(peak_mib(&daemon) < before + 8, "{} MiB after {before}", peak_mib(&daemon));
}

#[test]
fn the_descriptors_of_a_process_count_once_however_many_threads_it_has() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let mut storm = lab.storm();
    storm.run("threads 2000");
    let held = lab.under_tini(&container_id(), HELD);
    lab.finding_in(&held, "output-held");
    assert_eq!(notes(&lab), "[]");
}

#[test]
fn a_workload_with_too_many_descriptors_is_named_and_nobody_loses_a_finding() {
    needs!("tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut storm = lab.storm_named("hoard");
    let mut own = lab.enter(&storm.workload, &["sh", "-c", HELD]);
    lab.finding_in(&storm.workload, "output-held");

    storm.run("hoarders 450");
    wait_until("the note", || notes(&lab).contains("/hoard had orphans with more pipes"));
    let neighbour = lab.under_tini(&container_id(), HELD);
    lab.finding_in(&neighbour, "output-held");
    let kept = lab.finding_in(&storm.workload, "output-held");
    let clean = lab.reaper(&["clean", "--yes", kept["id"].as_str().unwrap()]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&clean.stdout).contains("could not be listed now"),
        "{clean:?}"
    );
    assert_eq!(lab.json(&["status"])["resolved"], serde_json::json!([]));
    assert_eq!(daemon.log().matches("more pipes and sockets").count(), 1);
    assert!(daemon.metrics().sum("reaper_overflows_total", &[]) > Some(0));
    own.kill().unwrap();
    own.wait().unwrap();
}

#[test]
fn a_workload_with_too_many_findings_is_named_and_pushes_out_no_other() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    // Each stopped parent is a finding of its own.
    let parents = "import os, signal\nfor _ in range(400):\n  \
                   if os.fork() == 0: os.fork() and os.kill(os.getpid(), signal.SIGSTOP); os._exit(0)\n\
                   signal.pause()";
    let _careless = lab.workload("careless", &["python3", "-c", parents]);
    wait_until("the note", || notes(&lab).contains("/careless had more findings"));
    let neighbour = lab.under_deaf_init(&container_id(), "true &");
    lab.finding_in(&neighbour, "unreaped-orphans");
    let findings = lab.findings();
    assert_eq!(findings.iter().filter(|one| one["kind"] == "unreaped-children").count(), 256);
}

#[test]
fn sixty_clients_of_a_large_tree_stay_within_64_mib() {
    needs!();
    let lab = Lab::default();
    lab.scope.set_pids_max(7000).unwrap();
    let daemon = lab.daemon();
    let mut storm = lab.storm();
    storm.run("zombies 6000");
    let asking = || {
        let mut stream = UnixStream::connect(lab.scratch.join("reaper.sock")).unwrap();
        writeln!(stream, r#"{{"request":"tree","target":null}}"#).unwrap();
        stream
    };
    // These never read their answers, and must make way.
    let _deaf: Vec<_> = (0..4).map(|_| asking()).collect();
    std::thread::scope(|scope| {
        for _ in 0..56 {
            scope.spawn(|| {
                let mut answer = Vec::new();
                BufReader::new(asking()).read_until(b'\n', &mut answer).unwrap();
                assert!(answer.len() > 6000 * 300 && answer.ends_with(b"\"omitted\":0}}\n"));
            });
        }
        assert_serves(&lab, &daemon);
    });
    assert!(peak_mib(&daemon) < 64, "{} MiB", peak_mib(&daemon));
}
