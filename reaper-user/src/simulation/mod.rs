//! Drives lineage, diagnosis and the planner with the records of a simulated kernel, and holds
//! what they make of them against that kernel's truth.
//!
//! `REAPER_SEEDS=0..100000` tries more histories. A single seed, `REAPER_SEEDS=7..8`, is narrated,
//! with each process as `#N`.
//!
//! Not simulated: ptrace, terminals, `CLONE_PARENT`, cgroup v1, PID limits, and a subreaper that
//! gives up its flag.

mod activity;
mod checks;
mod dice;
mod exit;
mod guards;
mod history;
mod kernel;
mod observer;
mod programs;
mod races;
mod rules;
mod stage;
mod truth;

use std::cell::RefCell;

use checks::Score;

const SEEDS: std::ops::Range<u64> = 0..100;

#[test]
fn random_histories_agree_with_the_truth() {
    let seeds = std::env::var("REAPER_SEEDS").map_or(SEEDS, |text| {
        let (first, end) = text.split_once("..").expect("REAPER_SEEDS is like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (score, is_narrated) = (RefCell::default(), seeds.end - seeds.start == 1);
    seeds.for_each(|seed| history::run(seed, is_narrated, &score));
    let Score { met, broken } = score.into_inner();
    println!("{met:#?}");
    let broken: Vec<_> = broken
        .iter()
        .map(|(property, cases)| {
            let first = &cases[..cases.len().min(4)];
            format!("{property}: broken in {} histories; (seed, process) {first:?}", cases.len())
        })
        .collect();
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
    let unmet: Vec<_> = met.iter().filter(|&(_, &count)| count == 0).collect();
    assert!(unmet.is_empty() || is_narrated, "never tried: {unmet:?}");
}
