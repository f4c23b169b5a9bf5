//! Hosts the real core on a simulated kernel and virtual time, and checks what it concludes and
//! does against that kernel's truth.
//!
//! `REAPER_SEEDS=0..10000` tries more histories. A single seed, `REAPER_SEEDS=7..8`, is narrated,
//! with each process as `#N`.
//!
//! Not simulated: ptrace, terminals, `CLONE_PARENT`, cgroup v1, and a subreaper that gives up its flag.

mod activity;
mod checks;
mod dice;
mod exit;
mod host;
mod kernel;
mod machine;
mod programs;
mod random;
mod rules;
mod scripted;
mod traffic;
mod truth;
mod wanted;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use checks::Score;

/// Those of `REAPER_SEEDS`, or else the usual ones.
fn seeds(usual: Range<u64>) -> Range<u64> {
    #[expect(clippy::disallowed_methods, reason = "this is the test's own setting")]
    std::env::var("REAPER_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("REAPER_SEEDS is like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

#[test]
fn random_histories_agree_with_the_truth() {
    // A member leaves `--cgroup` during a snapshot.
    const RARE_HISTORIES: [u64; 1] = [7286];
    let seeds = seeds(0..100);
    let (score, is_narrated) = (Rc::<RefCell<Score>>::default(), seeds.end - seeds.start == 1);
    let rare = RARE_HISTORIES.into_iter().filter(|_| !is_narrated);
    seeds.chain(rare).for_each(|seed| random::run(seed, is_narrated, score.clone()));
    let Score { met, broken } = score.take();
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
