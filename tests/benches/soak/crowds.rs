//! Hostile populations: five times as many must cost about five times as much.
//! `bin/storm-fixture/crowds.rs` says what each is made of.

use std::thread::sleep;
use std::time::{Duration, Instant};

use reaper_tests::{Daemon, Lab, Selection, memory_kib, usage};

const FACTOR: u64 = 5;
/// Linear cost gives 5 and quadratic cost 25. Caches, sorting and noise take up the rest.
const MAX_RATIO: f64 = 8.0;
/// Less growth of memory than this is within what the allocator keeps in hand.
const MEMORY_NOISE_KIB: u64 = 512;
/// Both graces are 1 s, and the crowd must be past them.
const PAST_THE_GRACES: Duration = Duration::from_secs(2);

struct Crowd {
    order: &'static str,
    /// The smaller of its two sizes.
    size: u64,
    work: Work,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Status,
    /// Of a daemon that starts after the crowd.
    LateStatus,
    Clean,
}

const CROWDS: [Crowd; 10] = [
    Crowd { order: "helpers", size: 300, work: Work::Status },
    Crowd { order: "nested", size: 1000, work: Work::Status },
    Crowd { order: "readers", size: 1000, work: Work::Status },
    Crowd { order: "filters", size: 1000, work: Work::LateStatus },
    Crowd { order: "threads", size: 1000, work: Work::Status },
    Crowd { order: "hoarders", size: 70, work: Work::Status },
    Crowd { order: "parents", size: 800, work: Work::Status },
    Crowd { order: "stuck", size: 400, work: Work::Status },
    Crowd { order: "zombies", size: 1600, work: Work::Status },
    Crowd { order: "stubborn", size: 900, work: Work::Clean },
];

struct Cost {
    cpu_ms: f64,
    peak_kib: u64,
    slowest_health_check: Duration,
}

pub fn soak(selection: &Selection) {
    let mut too_costly = Vec::new();
    for crowd in &CROWDS {
        let sizes = [crowd.size, crowd.size * FACTOR];
        let [few, many] = sizes.map(|size| measure(selection, crowd, size));
        let cpu_ratio = many.cpu_ms / few.cpu_ms;
        let memory_ratio = many.peak_kib as f64 / few.peak_kib.max(MEMORY_NOISE_KIB) as f64;
        println!(
            "  {:9}{:5} and {:5}: CPU {:6.1} and {:6.1} ms ({cpu_ratio:.1} times), \
             memory {:5} and {:5} KiB, /healthz within {:.0?}",
            crowd.order,
            sizes[0],
            sizes[1],
            few.cpu_ms,
            many.cpu_ms,
            few.peak_kib,
            many.peak_kib,
            many.slowest_health_check
        );
        if cpu_ratio.max(memory_ratio) > MAX_RATIO {
            too_costly.push(crowd.order);
        }
    }
    assert!(too_costly.is_empty(), "these cost more than linear: {too_costly:?}");
}

fn measure(selection: &Selection, crowd: &Crowd, size: u64) -> Cost {
    let lab = selection.lab();
    // Nearer the limit, the larger size alone would have PID pressure to work out.
    lab.scope.set_pids_max(12_000).unwrap();
    let mut storm = lab.storm();
    let mut daemon = lab.daemon();
    let idle_kib = memory_kib(daemon.process.id(), "VmRSS");
    storm.run(&format!("{} {size}", crowd.order));
    if crowd.work == Work::LateStatus {
        drop(daemon);
        daemon = lab.daemon();
    }
    // Loading the programs takes more than any crowd, so the peak must start again.
    std::fs::write(format!("/proc/{}/clear_refs", daemon.process.id()), "5").unwrap();
    sleep(PAST_THE_GRACES);
    let work = || match crowd.work {
        Work::Clean => clean(&lab, &daemon),
        // A routine review can fall into any one of them.
        _ => (0..7).map(|_| cpu_ms(&daemon, || lab.text(&["status"]))).fold(f64::MAX, f64::min),
    };
    let (cpu_ms, slowest_health_check) = while_checking_health(&daemon, work);
    let peak_kib = memory_kib(daemon.process.id(), "VmHWM").saturating_sub(idle_kib);
    Cost { cpu_ms, peak_kib, slowest_health_check }
}

fn clean(lab: &Lab, daemon: &Daemon) -> f64 {
    let finding = lab.finding("abandoned", |_| true);
    cpu_ms(daemon, || lab.text(&["clean", "--yes", finding["id"].as_str().unwrap()]))
}

fn cpu_ms(daemon: &Daemon, command: impl FnOnce() -> String) -> f64 {
    let before = usage::cpu(daemon.process.id());
    command();
    (usage::cpu(daemon.process.id()) - before) * 1e3
}

/// Gives the longest wait for `/healthz` too.
fn while_checking_health(daemon: &Daemon, work: impl FnOnce() -> f64 + Send) -> (f64, Duration) {
    std::thread::scope(|scope| {
        let (working, mut slowest) = (scope.spawn(work), Duration::ZERO);
        while !working.is_finished() {
            let asked_at = Instant::now();
            assert_eq!(daemon.get("/healthz").0, 200);
            slowest = slowest.max(asked_at.elapsed());
            sleep(Duration::from_millis(50));
        }
        (working.join().unwrap(), slowest)
    })
}
