//! How the daemon's memory grows with what it tracks.

use std::thread::sleep;
use std::time::Duration;

use reaper_tests::{Selection, memory_kib, wait_until};

use crate::report::Report;
use reaper_tests::usage;

/// Each of a population may cost this much more than each of a quarter of it, and growth still be
/// called linear. Quadratic growth gives 4.
const LINEAR: f64 = 1.5;

pub fn measure(selection: &Selection, report: &mut Report) {
    for (what, quarter, order) in [
        ("process", 5000, "sleepers 5000"),
        ("zombie", 5000, "zombies 5000"),
        ("orphan", 5000, "orphans 5000"),
        ("workload", 250, "workloads 250 1"),
    ] {
        let [none, some, all] = at_three_sizes(selection, what, quarter, order);
        let count = quarter * 4;
        let each = (all.0 - none.0) / count as f64;
        match what {
            "workload" => report.figure(&format!("memory per {what}"), each, "KiB"),
            _ => report.at_most(&format!("memory per {what}"), each, "KiB", 1.0),
        }
        report.figure(&format!("  resident with {count}"), all.0 / 1024.0, "MiB");
        report.figure(&format!("  CPU for one `reaper status` with {count}"), all.1, "ms");
        let label = format!("  memory per {what}, all / a quarter");
        report.at_most(&label, (all.0 - none.0) / 4.0 / (some.0 - none.0), "x", LINEAR);
    }
}

/// Resident KiB, and the daemon's milliseconds for a snapshot, a diagnosis and the answer.
/// Those are the least of several, since a routine review can fall into any.
fn at_three_sizes(selection: &Selection, what: &str, quarter: u64, order: &str) -> [(f64, f64); 3] {
    let lab = selection.lab();
    // Nearer the limit, the last size alone would have PID pressure to work out.
    lab.scope.set_pids_max(26_000).unwrap();
    let mut storm = lab.storm();
    // Past a short grace, the last size of one parent's children alone could be a pile-up.
    let daemon = if what == "process" { lab.daemon_with(&[]) } else { lab.daemon() };
    let pid = daemon.process.id();
    [(0, 0), (1, 1), (3, 4)].map(|(added, quarters)| {
        (0..added).for_each(|_| storm.run(order));
        let (field, init) = if what == "zombie" { ("zombies", 0) } else { ("processes", 1) };
        wait_until("reaper to count them all", || {
            let status = lab.json(&["status"]);
            let rows = status["workloads"].as_array().unwrap().iter();
            rows.map(|row| row[field].as_u64().unwrap()).sum::<u64>() == quarters * quarter + init
        });
        // Within their grace they cost less, and the least is what counts.
        sleep(Duration::from_secs(2));
        let costs = [(); 11].map(|()| {
            let before = usage::cpu(pid);
            lab.text(&["status"]);
            (usage::cpu(pid) - before) * 1e3
        });
        sleep(Duration::from_secs(1));
        (memory_kib(pid, "VmRSS") as f64, costs.into_iter().fold(f64::MAX, f64::min))
    })
}
