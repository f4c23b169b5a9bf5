//! Counts stay exact while busy CPUs preempt the kernel programs.

use reaper_tests::{Lab, PATIENCE, needs};

const LOOPS: usize = 4;
const FORKS: usize = 25_000;
/// An exec takes far longer to emulate.
const EXECS: usize = 500;

#[test]
fn a_hundred_thousand_forks_in_parallel_loops_are_counted_exactly() {
    needs!();
    let lab = Lab::default().with_families();
    let daemon = lab.daemon();
    let script = format!("exec ./family fork-loops {LOOPS} {FORKS} {EXECS}");
    let workload = lab.under_adopter("storm", "reaping", &script);
    // It takes minutes on an emulated processor.
    reaper_sandbox::poll(PATIENCE * 20, || lab.scratch.join("ready").exists().then_some(()));
    lab.wait_for_ready();
    let exits = LOOPS * FORKS + LOOPS;
    // The fixture stays, and PID 1 was forked outside.
    daemon.expect_metric(&workload, "reaper_forks_total", exits + 1);
    daemon.expect_metric(&workload, "reaper_exits_total", exits);
    assert_eq!(daemon.metrics().sum("reaper_events_lost_total", &[]), Some(0));
}
