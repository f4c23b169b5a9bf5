//! A fork bomb, and PIDs that come round again.

use std::fs::File;

use reaper_tests::{Cgroup, Hierarchies, Lab, container_id, needs};
use serde_json::Value;

use crate::checks::{assert_converges, assert_serves};

#[test]
fn a_fork_bomb_is_reported_while_the_daemon_keeps_serving() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut storm = lab.storm();
    storm.workload.cgroup.set_pids_max(100).unwrap();
    let before = daemon.heap_mib();

    std::thread::scope(|scope| {
        let bomb = scope.spawn(|| storm.run("bomb 3000"));
        while !bomb.is_finished() {
            assert_serves(&lab, &daemon);
        }
    });

    let workload = &storm.workload;
    let finding = lab.finding("pid-pressure", |finding| finding["severity"] == "critical");
    assert_eq!(finding["cgroup"], workload.path());
    let refused = workload.cgroup.pids_figure("pids.events").unwrap();
    daemon.wait_for_metric("reaper_forks_refused_total", &[("cgroup", workload.path())], refused);
    assert_converges(&lab, workload);
    assert!(daemon.heap_mib() < before + 16, "{} MiB", daemon.heap_mib());
    assert!(daemon.log().lines().count() < 200, "the log was flooded");
    daemon.wait_for_log("adopted by");
}

/// Abandons a `sleep`, ends it, and wraps the namespace's PIDs around to give its number to a
/// healthy `sleep`. `ns_last_pid` belongs to the fixture's own PID namespace. The daemon's threads
/// take numbers too, so it can need several turns.
const WRAP_AROUND: &str = r#"
    await() { until [ -e "$1" ]; do sleep 0.05; done; }
    await daemon-is-ready
    echo 310 > /proc/sys/kernel/ns_last_pid
    leak=$(sh -c 'sleep 1000 >/dev/null & echo $!; kill -9 $$')
    top=$(cat /proc/sys/kernel/pid_max)
    await found
    kill -9 $leak; while [ -e /proc/$leak ]; do :; done
    while :; do
        echo $((top - 5)) > /proc/sys/kernel/ns_last_pid
        sleep 1000 &
        while [ $! -lt $leak ] || [ $! -gt 10000 ]; do kill -9 $!; wait; sleep 1000 & done
        [ $! = $leak ] && break
        kill -9 $!; wait
    done
    touch reused; wait"#;

#[test]
fn a_pid_that_comes_round_again_is_another_process() {
    needs!("tini");
    let (lab, beside) = (Lab::default(), Cgroup::new(Hierarchies::All, 100).unwrap());
    let workload = lab.under_tini(&container_id(), WRAP_AROUND);
    // Inside the namespace, so that the PIDs which it reports and signals are the ones reused.
    let mut command = lab.reaper(&["daemon", "--orphan-grace", "1s"]);
    command.stderr(File::create(lab.scratch.join("daemon.log")).unwrap());
    let mut daemon = workload.container.enter(&beside, command).unwrap();
    std::thread::spawn(move || daemon.wait());
    lab.scratch.wait_for_text("daemon.log", "ready:");
    lab.scratch.write("daemon-is-ready", "");
    let finding = lab.finding("abandoned", |_| true);
    let pid = finding["pids"][0].as_u64().unwrap() as u32;

    lab.scratch.write("found", "");
    lab.wait_for_file("reused");

    let clean = lab.reaper(&["clean", "--yes", finding["id"].as_str().unwrap()]).output().unwrap();
    assert_eq!(clean.status.code(), Some(1), "{clean:?}");
    assert!(workload.processes().iter().any(|row| row.ns_pid == pid && !row.is_zombie()));
    assert_eq!(lab.findings(), Vec::<Value>::new());
    let tree = lab.json(&["tree"]);
    let nodes = tree["processes"].as_array().unwrap().iter();
    let alive: Vec<_> =
        nodes.filter(|node| node["pid"] == pid && node["state"] == "alive").collect();
    assert_eq!(alive.len(), 1, "{tree:#}");
    assert_eq!((&alive[0]["parentage"], &alive[0]["orphaned"]), (&"own".into(), &Value::Null));
}
