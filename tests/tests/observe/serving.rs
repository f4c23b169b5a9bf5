//! The daemon's endpoints, its socket and its end.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use reaper_tests::{Lab, needs, wait_for};
use rustix::process::Signal;

#[test]
fn it_is_healthy_and_ready_and_its_socket_is_private() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let statuses = ["/healthz", "/readyz", "/metrics", "/other"].map(|path| daemon.get(path).0);
    assert_eq!(statuses, [200, 200, 200, 404]);
    let metrics = daemon.metrics();
    assert_eq!(metrics.sum("reaper_build_info", &[]), Some(1));
    // Any process that changes its cgroup may have left the scope, and so is an event.
    assert!(metrics.sum("reaper_events_total", &[]).is_some());
    for name in ["events_lost_total", "resyncs_total", "tracked_processes"] {
        assert_eq!(metrics.sum(&format!("reaper_{name}"), &[]), Some(0), "{name}");
    }
    let socket = fs::metadata(lab.scratch.join("reaper.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o7777, 0o600);
}

#[test]
fn sigterm_and_sigint_end_it_cleanly_though_a_client_is_watching() {
    needs!();
    let lab = Lab::default();
    for signal in [Signal::TERM, Signal::INT] {
        let mut daemon = lab.daemon();
        let _watch = lab.watch(&[]);
        daemon.signal(signal);
        assert_eq!(wait_for("its exit", || daemon.process.try_wait().unwrap()).code(), Some(0));
        assert!(daemon.log().ends_with("stopped\n"), "{}", daemon.log());
        assert!(!lab.scratch.join("reaper.sock").exists());
        lab.scratch.wait_for_text("watch.log", "the daemon has gone");
    }
}

#[test]
fn the_socket_of_a_crashed_daemon_does_not_block_a_start() {
    needs!();
    let lab = Lab::default();
    drop(lab.daemon());
    assert!(lab.scratch.join("reaper.sock").exists());
    let _daemon = lab.daemon();
    assert_eq!(lab.json(&["status"])["source"], "daemon");
}
