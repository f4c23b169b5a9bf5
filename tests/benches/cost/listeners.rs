//! What watching 1,000 orphans that listen costs the daemon, and the traffic of others.

use std::thread::sleep;
use std::time::{Duration, Instant};

use reaper_tests::loopback::rates;
use reaper_tests::{Lab, Selection, usage, wait_until};
use rustix::process::Signal;

use crate::crowded::share_of_a_core;
use crate::report::Report;

/// A machine's speed drifts by more than is looked for, so short rounds take turns.
const ROUNDS: usize = 31;
const WAYS: [&str; 2] = ["on one connection", "each on a new one"];
/// Just over one of the hooks' rests, so that it has two times in which they are attached.
const TRAFFIC_FOR: Duration = Duration::from_secs(70);

pub fn measure(selection: &Selection, report: &mut Report) {
    for family in ["tcp", "unix"] {
        let losses = beside_ticking_ones(selection, family, report);
        let attached = time_with_hooks_beside_sleeping_ones(selection, family);
        report.figure("  time with a hook attached, if they sleep", attached * 100.0, "%");
        for (loss, what) in losses.into_iter().zip(WAYS) {
            report.at_most(&format!("{family}, asleep: lost {what}"), loss * attached, "%", 1.0);
            report.at_most(&format!("{family}, with timers: lost {what}"), loss, "%", 1.0);
        }
    }
}

/// Timers cost the daemon more, and keep the hooks from resting. Gives the losses, in percent.
fn beside_ticking_ones(selection: &Selection, family: &str, report: &mut Report) -> [f64; 2] {
    let lab = selection.lab();
    let (mut storm, daemon) = (lab.storm(), lab.daemon_with(&[]));
    storm.run("forks 2 3");
    let links_at_rest = usage::links(daemon.process.id());
    storm.run(&format!("ticking-{family}-listeners 1000"));
    sleep(Duration::from_secs(75));
    daemon.wait_for_metric("reaper_orphans", &[], 1000);
    let share = share_of_a_core(&daemon, &mut storm, "forks 2");
    report.at_most(&format!("1,000 {family} listeners"), share, "%", 0.5);
    daemon.stop(Signal::TERM);
    let losses = std::iter::repeat_with(|| losses(&lab, links_at_rest));
    let losses: Vec<_> = losses.flatten().take(ROUNDS).collect();
    [0, 1].map(|way| {
        let losses: Vec<_> = losses.iter().map(|both| both[way]).collect();
        report.samples(&format!("  requests lost if they have timers, {}", WAYS[way]), &losses, "%")
    })
}

/// As a share of the time, under traffic.
fn time_with_hooks_beside_sleeping_ones(selection: &Selection, family: &str) -> f64 {
    let lab = selection.lab();
    let (mut storm, daemon) = (lab.storm(), lab.daemon_with(&[]));
    let links_now = || usage::links(daemon.process.id());
    storm.run("forks 2 3");
    let links_at_rest = links_now();
    storm.run(&format!("{family}-listeners 1000"));
    wait_until("its hooks", || links_now() > links_at_rest);
    sleep(Duration::from_secs(30));
    let (start, mut rounds, mut attached) = (Instant::now(), 0.0, 0.0);
    while start.elapsed() < TRAFFIC_FOR {
        let before = links_now();
        rates();
        rounds += 1.0;
        attached += f64::from(before.max(links_now()) > links_at_rest);
    }
    attached / rounds
}

/// In percent, beside a daemon with its hooks, against no daemon before and after it. `None` if the
/// hooks began to rest meanwhile.
fn losses(lab: &Lab, links_at_rest: usize) -> Option<[f64; 2]> {
    let before = rates();
    let daemon = lab.daemon_with(&[]);
    let has_hooks = || usage::links(daemon.process.id()) > links_at_rest;
    wait_until("its hooks", || {
        lab.text(&["status"]);
        has_hooks()
    });
    let (beside, had_hooks) = (rates(), has_hooks());
    daemon.stop(Signal::TERM);
    let after = rates();
    had_hooks.then(|| [0, 1].map(|at| (1.0 - beside[at] * 2.0 / (before[at] + after[at])) * 100.0))
}
