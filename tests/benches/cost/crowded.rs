//! The daemon's share of a core among thousands of processes, scraped every 15 s.

use std::thread::sleep;
use std::time::{Duration, Instant};

use reaper_tests::{Daemon, Selection, Storm, usage};

use crate::report::Report;

const SCRAPE_EVERY: Duration = Duration::from_secs(15);
/// So many scrapes span two of the periodic snapshots.
const SCRAPES: u32 = 4;

pub fn standing(selection: &Selection, report: &mut Report) {
    for (what, grace) in [("zombies", 15), ("orphans", 60)] {
        let lab = selection.lab();
        lab.scope.set_pids_max(10_000).unwrap();
        let (mut storm, daemon) = (lab.storm(), lab.daemon_with(&[]));
        storm.run(&format!("{what} 9000"));
        sleep(Duration::from_secs(grace) + SCRAPE_EVERY);
        daemon.wait_for_metric(&format!("reaper_{what}"), &[], 9000);
        // A real node is never still.
        let share = share_of_a_core(&daemon, &mut storm, "forks 2");
        report.at_most(&format!("9,000 standing {what}"), share, "%", 0.5);
    }
}

pub fn double_forks(selection: &Selection, report: &mut Report) {
    let lab = selection.lab();
    lab.scope.set_pids_max(12_000).unwrap();
    let mut storm = lab.storm();
    storm.run("sleepers 5000");
    let daemon = lab.daemon_with(&[]);
    // Only a snapshot can confirm the adoption of one that lasts.
    for (life, order) in
        [("end at once", "double-forks 200 1"), ("last a second", "double-forks 200 1000")]
    {
        storm.run(&format!("{order} 15"));
        let share = share_of_a_core(&daemon, &mut storm, order);
        report.at_most(&format!("200 a second, which {life}"), share, "%", 1.0);
    }
}

/// In percent, while the storm carries out this order.
pub fn share_of_a_core(daemon: &Daemon, storm: &mut Storm, order: &str) -> f64 {
    let (pid, start) = (daemon.process.id(), Instant::now());
    let before = usage::cpu(pid);
    for _ in 0..SCRAPES {
        storm.run(&format!("{order} {}", SCRAPE_EVERY.as_secs()));
        assert_eq!(daemon.metrics().sum("reaper_events_lost_total", &[]), Some(0));
    }
    (usage::cpu(pid) - before) / start.elapsed().as_secs_f64() * 100.0
}
