//! One seed's history: a machine at work before and after the daemon starts, and then at rest.

use std::cell::RefCell;
use std::rc::Rc;

use super::checks::Score;
use super::dice::Dice;
use super::kernel::{Kernel, Setting};
use super::machine::{Machine, Stop};
use super::rules::{self, ORPHAN_GRACE, Rule};
use super::truth::{Group, MICROSECOND, MILLISECOND, MINUTE, SECOND};
use crate::config::Mode;

const ROUNDS: usize = 50;
/// Longer than the slowest exit, the latest free and the table's wait for that, and then a grace.
const LONG_REST: u64 = 100 * SECOND + ORPHAN_GRACE;

/// What a history has besides what [`Setting`] says of its kernel.
#[derive(Clone, Copy, Debug)]
struct Plot {
    mode: Mode,
    unrest: u64,
    failures: u64,
    has_restarts: bool,
    has_wanted_trees: bool,
    /// Its pauses add up to hours.
    is_long: bool,
}

pub fn run(seed: u64, is_narrated: bool, score: Rc<RefCell<Score>>) {
    let mut dice = Dice(!seed);
    let setting = Setting {
        is_scoped: dice.percent(50),
        is_nested: dice.percent(25),
        has_lazy_rcu: dice.percent(30),
        loses_records: dice.percent(50),
    };
    let plot = Plot {
        mode: dice.pick(&[Mode::Off, Mode::DryRun, Mode::On, Mode::On]),
        unrest: dice.pick(&[0, 2, 6]),
        failures: dice.pick(&[0, 0, 20]),
        has_restarts: dice.percent(35),
        is_long: dice.percent(5),
        has_wanted_trees: seed % 2 == 1,
    };
    let mut kernel = Kernel::boot(seed, setting);
    kernel.is_erratic = true;
    kernel.is_narrated = is_narrated;
    kernel.narrate(format_args!("{setting:?} {plot:?}"));
    if dice.percent(30) {
        kernel.limits.insert(dice.pick(&[Group::Jobs, Group::Container(0)]), 12);
    }
    for _ in 0..dice.pick(&[0, 5, 15]) {
        bustle(&mut kernel);
        if plot.has_wanted_trees {
            kernel.act_for_wanted_trees();
        }
    }
    kernel.has_kill_mode_process = plot.has_wanted_trees && seed.is_multiple_of(3);
    let rules: Vec<_> = (0..3).map(|_| Rule::random(&mut dice)).collect();
    let mut machine = Machine::new(kernel, &rules::config(plot.mode, &rules));
    machine.faults.unrest = plot.unrest;
    machine.faults.failures = plot.failures;
    machine.faults.snapshot_cost = dice.pick(&[0, 0, 30 * MILLISECOND]);
    machine.faults.review_cost = machine.faults.snapshot_cost / 2;
    machine.trial = Some((seed, rules.clone(), score));
    machine.wait_until_ready();
    (0..ROUNDS).for_each(|_| round(&mut machine, plot, &rules));
    rest(&mut machine, &rules);
}

fn bustle(kernel: &mut Kernel) {
    for _ in 0..kernel.dice.below(10) {
        kernel.act();
        let pause = kernel.dice.delay(&[20 * MICROSECOND, MILLISECOND, 20 * MILLISECOND]);
        kernel.run_for(pause);
    }
}

fn round(machine: &mut Machine, plot: Plot, rules: &[Rule]) {
    let kernel = &mut machine.kernel;
    // A full ring loses everything for a while, and a program that is skipped loses one record.
    let is_lossy = kernel.setting.loses_records && kernel.dice.percent(20);
    kernel.loss = if is_lossy { kernel.dice.pick(&[10, 40, 100]) } else { 0 };
    bustle(kernel);
    if plot.has_wanted_trees {
        kernel.act_for_wanted_trees();
    }
    if kernel.dice.percent(70) {
        kernel.loss = 0;
    }
    match kernel.dice.below(100) {
        0..28 => machine.review(),
        28..48 => {
            let longest = if plot.is_long { 60 * MINUTE } else { 2 * ORPHAN_GRACE };
            let time = kernel.dice.delay(&[SECOND, longest]);
            idle(machine, time);
        }
        48..52 => clean_something(machine),
        52..54 if plot.mode != Mode::Off => {
            let mode = kernel.dice.pick(&[Mode::Off, plot.mode, plot.mode]);
            machine.reload(&rules::config(mode, rules));
        }
        54..60 if plot.has_restarts => restart(machine),
        60..64 if plot.has_wanted_trees => visit_unseen(machine),
        _ => {
            let time = kernel.dice.below(100 * MILLISECOND);
            machine.run_for(time);
        }
    }
}

/// Each server has a client, who comes and goes while scans fail or no daemon runs.
fn visit_unseen(machine: &mut Machine) {
    const STAY: u64 = 3 * MINUTE;
    if machine.kernel.dice.percent(50) {
        machine.faults.fails_scans = true;
        machine.kernel.visit_servers(STAY);
        idle(machine, STAY + SECOND);
        machine.faults.fails_scans = false;
    } else {
        let stop = machine.kernel.dice.pick(&[Stop::Orderly, Stop::Killed]);
        machine.restart(stop, |machine| {
            machine.kernel.visit_servers(STAY);
            machine.kernel.run_for(STAY + SECOND);
        });
    }
    machine.review();
}

/// Nothing new is begun unless an action is under way, but what was begun goes on.
fn idle(machine: &mut Machine, time: u64) {
    let (until, unrest) = (machine.kernel.now + time, machine.faults.unrest);
    while machine.kernel.now < until {
        machine.faults.unrest = if machine.core.is_acting() { unrest } else { 0 };
        machine.step(until);
    }
    machine.faults.unrest = unrest;
}

fn clean_something(machine: &mut Machine) {
    let ids: Vec<_> = machine.core.tracker.open().map(|finding| finding.facts.id.clone()).collect();
    if !ids.is_empty() {
        let kernel = &mut machine.kernel;
        let (id, force) =
            (&ids[kernel.dice.below(ids.len() as u64) as usize], kernel.dice.percent(50));
        let caller = kernel.pick_living();
        let _ = machine.clean(id, force, caller);
    }
}

fn restart(machine: &mut Machine) {
    let stop = machine.kernel.dice.pick(&[Stop::Orderly, Stop::Killed]);
    machine.restart(stop, |machine| {
        let kernel = &mut machine.kernel;
        for _ in 0..kernel.dice.pick(&[0, 1, 5]) {
            bustle(kernel);
        }
        let downtime = kernel.dice.delay(&[SECOND, 10 * SECOND, 20 * MINUTE]);
        kernel.run_for(downtime);
        if let Some(file) = machine.outside.checkpoint.as_mut().filter(|_| kernel.dice.percent(10))
        {
            file.truncate(kernel.dice.below(file.len() as u64 + 1) as usize);
        }
    });
}

fn rest(machine: &mut Machine, rules: &[Rule]) {
    machine.kernel.loss = 0;
    machine.faults = <_>::default();
    machine.reload(&rules::config(Mode::Off, rules));
    machine.run_for(LONG_REST);
    machine.review();
    let Some(judge) = machine.judge() else { return };
    judge.table_has_converged();
    judge.no_leak_is_missed();
    judge.events();
    judge.findings_have_orderly_lives();

    let before: Vec<_> = machine.core.tracker.current().map(|one| one.facts.clone()).collect();
    machine.restart(Stop::Orderly, |machine| machine.kernel.run_for(SECOND));
    machine.judge().inspect(|judge| judge.findings_are_as(&before));
}
