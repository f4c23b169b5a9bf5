//! Long storms: every count exact, no record lost, and memory flat afterwards.

use std::time::{Duration, Instant};

use reaper_sandbox::poll;
use reaper_tests::{Daemon, Lab, Selection, memory_kib};

/// What memory may end above where it was after a twentieth of the storm.
const SLACK_KIB: u64 = 1024;
/// The storm's PID 1, its parent outside, and the reaped orphans that are kept for `explain`
/// with their dead ancestors.
const MAX_LEFT_IN_TABLE: u64 = 2100;
/// An ended workload is kept for 30 s, and a process whose reap was not reported for up to 90 s.
const FORGETTING: Duration = Duration::from_secs(150);

pub struct Storm {
    pub order: &'static str,
    pub size: u64,
    /// For an order of this size: forks, exits and orphans in the storm's own workload.
    pub counts: fn(u64) -> [u64; 3],
}

pub fn soak(selection: &Selection, Storm { order, size, counts }: &Storm) {
    let lab = selection.lab();
    let mut storm = lab.storm();
    let daemon = lab.daemon_with(&[]);
    let resident = || memory_kib(daemon.process.id(), "VmRSS");
    let figure = |name| daemon.metrics().sum(name, &[]).unwrap();
    let warm_up = size / 20;
    storm.run(&format!("{order} {warm_up}"));
    wait_until_quiet(&lab, &daemon);
    let (before, start) = (resident(), Instant::now());

    storm.run(&format!("{order} {size}"));
    let (taken, at_the_end) = (start.elapsed(), resident());
    println!("  {size} in {taken:.1?}, {:.0} a second", *size as f64 / taken.as_secs_f64());

    assert_eq!(figure("reaper_events_lost_total"), 0);
    let names = ["reaper_forks_total", "reaper_exits_total", "reaper_reparents_total"];
    for (index, name) in names.into_iter().enumerate() {
        let expected = counts(warm_up)[index] + counts(*size)[index];
        daemon.wait_for_metric(name, &[("cgroup", storm.workload.path())], expected);
        println!("  {name} is exactly {expected}");
    }
    wait_until_quiet(&lab, &daemon);
    let series = daemon.metrics().0.matches("\nreaper_forks_total{").count();
    assert_eq!((series, figure("reaper_events_lost_total")), (1, 0), "workloads, and lost records");
    assert!(!daemon.log().contains("WARN"), "the daemon found something to warn of");
    poll(FORGETTING, || (resident() <= before + SLACK_KIB).then_some(()));
    let (after, tracked) = (resident(), figure("reaper_tracked_processes"));
    println!("  {} records, none lost; {tracked} processes left", figure("reaper_events_total"));
    println!("  resident: {before} KiB before, {at_the_end} KiB at the end, {after} KiB after");
    assert!(after <= before + SLACK_KIB, "memory has grown");
}

fn wait_until_quiet(lab: &Lab, daemon: &Daemon) {
    let tracked = || daemon.metrics().sum("reaper_tracked_processes", &[]).unwrap();
    poll(FORGETTING, || (tracked() <= MAX_LEFT_IN_TABLE).then_some(()));
    assert!(tracked() <= MAX_LEFT_IN_TABLE, "{} processes are still in the table", tracked());
    assert_eq!(lab.findings(), Vec::<serde_json::Value>::new());
}
