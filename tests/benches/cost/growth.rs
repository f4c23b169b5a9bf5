//! How memory and time grow with what is tracked.

use std::thread::sleep;
use std::time::Duration;

use reaper_tests::{Selection, memory_kib, wait_until};

use crate::report::Report;
use crate::usage;

/// The second half may cost this much more than the first, and growth still be called linear.
const LINEAR: f64 = 1.5;

pub fn measure(selection: &Selection, report: &mut Report) {
    for (what, half, order) in [
        ("process", 10_000, "sleepers 10000"),
        ("zombie", 10_000, "zombies 10000"),
        ("orphan", 10_000, "orphans 10000"),
        ("workload", 500, "workloads 500 1"),
    ] {
        let [none, some, all] = at_three_sizes(selection, what, half, order);
        let count = half * 2;
        let each = (all.0 - none.0) / count as f64;
        match what {
            // An orphan also has its pipes and sockets listed.
            "orphan" | "workload" => report.figure(&format!("memory per {what}"), each, "KiB"),
            _ => report.at_most(&format!("memory per {what}"), each, "KiB", 1.0),
        }
        report.figure(&format!("  resident with {count}"), all.0 / 1024.0, "MiB");
        report.figure(&format!("  CPU for one `reaper status` with {count}"), all.1, "ms");
        for (name, [none, some, all]) in
            [("memory", [none.0, some.0, all.0]), ("CPU", [none.1, some.1, all.1])]
        {
            let label = format!("  {name} per {what}, second half / first");
            report.at_most(&label, (all - some) / (some - none), "x", LINEAR);
        }
    }
}

/// Resident KiB, and the daemon's milliseconds for a snapshot, a diagnosis and the answer.
/// Those are the least of several, since a routine review can fall into any.
fn at_three_sizes(selection: &Selection, what: &str, half: u64, order: &str) -> [(f64, f64); 3] {
    let lab = selection.lab();
    // Nearer the limit, the last size alone would have PID pressure to work out.
    lab.scope.set_pids_max(26_000).unwrap();
    let mut storm = lab.storm();
    let daemon = lab.daemon();
    let pid = daemon.process.id();
    [0, 1, 2].map(|halves| {
        if halves > 0 {
            storm.run(order);
        }
        let (field, init) = if what == "zombie" { ("zombies", 0) } else { ("processes", 1) };
        wait_until("reaper to count them all", || {
            let status = lab.json(&["status"]);
            let rows = status["workloads"].as_array().unwrap().iter();
            rows.map(|row| row[field].as_u64().unwrap()).sum::<u64>() == halves * half + init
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
