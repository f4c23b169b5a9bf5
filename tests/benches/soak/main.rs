//! What is too heavy for a test: long storms, and large populations that are made to be costly.

mod crowds;
mod storms;

use reaper_tests::Selection;
use storms::Storm;

enum Soak {
    Storm(Storm),
    Crowds,
}

const SOAKS: [(&str, Soak); 4] = [
    ("lifecycles", storm("fork", 1_000_000, |n| [n + 2, n + 2, 0])),
    // Each process is born beside PID 1, and exits in its new cgroup.
    ("cgroups", storm("cgroups", 10_000, |n| [n, 0, 0])),
    ("chain", storm("chain", 100_000, |n| [n, n, n - 1])),
    ("crowds", Soak::Crowds),
];

const fn storm(order: &'static str, size: u64, counts: fn(u64) -> [u64; 3]) -> Soak {
    Soak::Storm(Storm { order, size, counts })
}

fn main() {
    Selection::run(&SOAKS, |selection, soak| match soak {
        Soak::Storm(storm) => storms::soak(selection, storm),
        Soak::Crowds => crowds::soak(selection),
    });
}
