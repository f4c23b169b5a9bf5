//! On a node with many processes, reviews and snapshots cost a bounded share, and miss nothing.

use super::verdicts::leak_a_zombie;
use super::{APP, CONTAINER, ENFORCE, FAILURE, INIT, Machine};
use crate::Input;
use crate::report::Kind;
use crate::simulation::kernel::{Into, Kernel};
use crate::simulation::truth::{MILLISECOND, MINUTE, SECOND};

fn large_node() -> Machine {
    let mut machine = Machine::calm("");
    machine.faults.snapshot_cost = 20 * MILLISECOND;
    machine.faults.review_cost = 15 * MILLISECOND;
    machine.repeat(1, MINUTE, leak_a_zombie);
    machine
}

fn run_a_command(kernel: &mut Kernel) {
    let command = kernel.run(INIT, "ls");
    kernel.end(command, 0);
}

fn percent_of_a_core(machine: &mut Machine, what: impl FnOnce(&mut Machine)) -> f64 {
    let (cpu, began) = (machine.kernel.cpu, machine.kernel.now);
    what(machine);
    (machine.kernel.cpu - cpu) as f64 / (machine.kernel.now - began) as f64 * 100.0
}

#[test]
fn a_standing_leak_costs_little_although_other_processes_come_and_go() {
    let mut machine = large_node();
    let share = percent_of_a_core(&mut machine, |it| it.repeat(600, SECOND, run_a_command));
    assert!(share < 0.4, "{share}%");
    assert_eq!(machine.finding(Kind::UnreapedChildren).count, 1);
}

#[test]
fn a_new_leak_is_late_by_less_than_its_grace() {
    for wait in 0..10 {
        let mut machine = large_node();
        machine.run_for(wait * SECOND);
        machine.repeat(1, 27 * SECOND, leak_a_zombie);
        assert_eq!(machine.finding(Kind::UnreapedChildren).count, 2, "after {wait} s");
    }
}

#[test]
fn a_refused_fork_is_told_at_once() {
    for wait in 0..10 {
        let mut machine = large_node();
        machine.run_for(wait * SECOND);
        let worker = machine.kernel.run(INIT, "worker");
        machine.kernel.limits.insert(CONTAINER, 4);
        assert_eq!(machine.kernel.fork(worker, Into::Same), None);
        machine.repeat(1, 2 * SECOND, |kernel| kernel.end(worker, FAILURE));
        assert!(machine.finding(Kind::PidPressure).headline.contains("refused"));
    }
}

#[test]
fn a_stream_of_adoptions_shares_snapshots_and_a_later_one_is_confirmed_at_once() {
    let mut machine = large_node();
    let stream = |machine: &mut Machine| {
        for _ in 0..600 {
            let daemon = machine.kernel.leave_behind(INIT, "daemon");
            machine.repeat(1, 500 * MILLISECOND, run_a_command);
            machine.kernel.end(daemon, 0);
        }
    };
    let share = percent_of_a_core(&mut machine, stream);
    assert!(share < 1.0, "{share}%");
    machine.run_for(MINUTE);
    assert_eq!(machine.reparents().len(), 600);

    machine.review();
    machine.run_for(2 * SECOND);
    machine.kernel.leave_behind(APP, "daemon");
    machine.run_for(1500 * MILLISECOND);
    assert_eq!(machine.reparents().len(), 601);
}

#[test]
fn a_record_wakes_the_daemon_after_a_quiet_time_and_seldom_otherwise() {
    let mut machine = Machine::calm("");
    machine.run_for(SECOND);
    assert!(machine.core.awaits_ring());
    let mut wake_ups = 0;
    for _ in 0..100 {
        wake_ups += u32::from(machine.core.awaits_ring());
        run_a_command(&mut machine.kernel);
        machine.run_for(70 * MILLISECOND);
    }
    // A review can take a batch's records, and so end the run of batches.
    assert!(wake_ups <= 8, "{wake_ups} in 7 s");
    machine.run_for(MINUTE);
    assert!(machine.core.awaits_ring());
    let child = machine.kernel.run(INIT, "worker");
    machine.run_for(101 * MILLISECOND);
    assert!(machine.entry(child).is_some());
}

#[test]
fn a_ring_that_fills_is_drained_before_its_batch_is_due() {
    let mut machine = Machine::calm("");
    machine.kernel.run(INIT, "worker");
    machine.run_for(150 * MILLISECOND);
    let child = machine.kernel.run(INIT, "worker");
    machine.give(Input::RingWoke);
    machine.run_for(MILLISECOND);
    assert!(machine.entry(child).is_some());
}

#[test]
fn slow_scans_keep_no_verdict_waiting_and_still_take_a_bounded_share() {
    let mut machine = Machine::calm(&format!("{ENFORCE}after = '0s'"));
    machine.faults.scan_cost = 3 * SECOND;
    machine.kernel.pid_max = 5000;
    let worker = machine.kernel.run(APP, "worker");
    machine.abandon();
    machine.run_for(10 * SECOND);
    assert_eq!(machine.signalled(), [worker]);

    machine.reload("");
    let before = machine.kernel.cpu;
    machine.repeat(180, 20 * SECOND, |kernel| _ = kernel.leave_behind(INIT, "agent"));
    let share = (machine.kernel.cpu - before) as f64 / (3600 * SECOND) as f64;
    assert!(share < 0.025, "{share}");
}
