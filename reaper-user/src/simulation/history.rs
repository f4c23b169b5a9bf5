//! One seed's history: a machine at work before and after the observer starts, then at rest.

use std::cell::RefCell;

use super::checks::{Judge, Score};
use super::dice::Dice;
use super::kernel::{Kernel, Setting};
use super::observer::{BATCH, Observer};
use super::rules::{self, ORPHAN_GRACE, Rule};
use super::truth::{MICROSECOND, MILLISECOND, SECOND};
use crate::diagnose::{Pressure, diagnose};

const ROUNDS: usize = 50;
/// Longer than the slowest exit and the latest free, and than the table waits for that.
const LONG_REST: u64 = 100 * SECOND;

struct History<'a> {
    seed: u64,
    kernel: Kernel,
    observer: Observer,
    rules: Vec<Rule>,
    score: &'a RefCell<Score>,
}

pub fn run(seed: u64, is_narrated: bool, score: &RefCell<Score>) {
    let mut dice = Dice(!seed);
    let setting = Setting {
        is_scoped: dice.percent(50),
        is_nested: dice.percent(25),
        has_lazy_rcu: dice.percent(30),
        loses_records: dice.percent(50),
    };
    let mut kernel = Kernel::boot(seed, setting);
    (kernel.is_erratic, kernel.is_narrated) = (true, is_narrated);
    kernel.narrate(format_args!("{setting:?}"));
    for _ in 0..dice.pick(&[0, 5, 15]) {
        bustle(&mut kernel);
    }
    let rules: Vec<_> = (0..3).map(|_| Rule::random(&mut dice)).collect();
    let observer = Observer::attach(&mut kernel, rules::config(&rules), dice.pick(&[0, 2, 6]));
    let mut history = History { seed, kernel, observer, rules, score };
    (0..ROUNDS).for_each(|_| history.round());
    history.rest();
}

fn bustle(kernel: &mut Kernel) {
    for _ in 0..kernel.dice.below(10) {
        kernel.act();
        let pause = kernel.dice.delay(&[20 * MICROSECOND, MILLISECOND, 20 * MILLISECOND]);
        kernel.run_for(pause);
    }
}

impl History<'_> {
    fn judge(&self) -> Judge<'_> {
        Judge { seed: self.seed, kernel: &self.kernel, observer: &self.observer, score: self.score }
    }

    fn round(&mut self) {
        let (kernel, observer) = (&mut self.kernel, &mut self.observer);
        // A full ring loses everything for a while, and a program that is skipped loses one record.
        let is_lossy = kernel.setting.loses_records && kernel.dice.percent(20);
        kernel.loss = if is_lossy { kernel.dice.pick(&[10, 40, 100]) } else { 0 };
        bustle(kernel);
        if kernel.dice.percent(70) {
            kernel.loss = 0;
        }
        match kernel.dice.below(10) {
            0..3 => self.review(false),
            3..5 => {
                observer.keep_up(kernel);
                let time = kernel.dice.delay(&[SECOND, 2 * ORPHAN_GRACE]);
                observer.idle(kernel, time);
            }
            _ => {
                let time = kernel.dice.below(BATCH);
                kernel.run_for(time);
                observer.keep_up(kernel);
            }
        }
    }

    fn review(&mut self, is_at_rest: bool) {
        self.observer.review(&mut self.kernel);
        let kernel = &mut self.kernel;
        let living: Vec<_> =
            kernel.present.iter().copied().filter(|&id| kernel[id].is_alive()).collect();
        let caller = kernel.dice.pick(&living);
        let judge = self.judge();
        judge.table_is_sound();
        let findings = diagnose(&self.observer.scene(&self.kernel), &mut Pressure::default());
        for finding in &findings {
            judge.finding_is_true(finding);
            judge.plans(finding, &self.rules, caller);
        }
        if is_at_rest {
            judge.table_has_converged();
            judge.no_leak_is_missed(&findings);
        }
    }

    fn rest(&mut self) {
        (self.kernel.loss, self.observer.unrest) = (0, 0);
        self.observer.idle(&mut self.kernel, LONG_REST);
        self.review(true);
        self.judge().events();
    }
}
