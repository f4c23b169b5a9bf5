//! Checks what the product believes against the truth. No check asks the product what is right.

mod actions;
mod events;
mod findings;
mod plans;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::kernel::Kernel;
use super::machine::Machine;
use super::rules::Rule;
use super::truth::{Id, Life, Move};

/// The outcome of any number of histories.
#[derive(Default)]
pub struct Score {
    /// How often each situation came up.
    pub met: BTreeMap<&'static str, u64>,
    /// By broken property: the seeds and processes that broke it.
    pub broken: BTreeMap<&'static str, Vec<(u64, Id)>>,
}

pub struct Judge<'a> {
    pub seed: u64,
    pub kernel: &'a Kernel,
    pub machine: &'a Machine,
    pub rules: &'a [Rule],
    pub score: &'a RefCell<Score>,
}

impl Judge<'_> {
    /// Right after a fresh review. `caller` stands for whoever might order an action.
    pub fn review(&self, caller: Id) {
        self.table_is_sound();
        for finding in self.machine.core.tracker.current() {
            self.finding_is_true(finding);
            self.plans(finding, caller);
        }
    }

    fn meet(&self, situation: &'static str, is_met: bool) {
        *self.score.borrow_mut().met.entry(situation).or_default() += u64::from(is_met);
    }

    fn require(&self, property: &'static str, id: Id, holds: bool) {
        if !holds {
            let entry = self.machine.entry(id);
            let truth = &self.kernel[id];
            self.kernel.narrate(format_args!("BROKEN by #{id} {property}\n{truth:?}\n{entry:?}"));
            let mut score = self.score.borrow_mut();
            let cases = score.broken.entry(property).or_default();
            if cases.last().is_none_or(|&(seed, _)| seed != self.seed) {
                cases.push((self.seed, id));
            }
        }
    }

    fn is_lossless(&self) -> bool {
        self.kernel.lost == 0 && self.kernel.restarts == 0
    }

    /// Whether it is still there, or went only after the latest snapshot began.
    fn was_present(&self, id: Id) -> bool {
        self.kernel[id].life < Life::Reaped
            || self.kernel[id].reaped_at > self.machine.daemon.snapshot_at
    }

    /// Whether the observer was there for all of this move and has watched both since before it.
    fn was_in_plain_view(&self, id: Id, one: &Move) -> bool {
        let (kernel, began) = (self.kernel, self.kernel[one.from].doomed_at);
        began > self.machine.daemon.first_snapshot_at
            && kernel[one.from].exit_was_sent
            && kernel.is_watched(id)
            && kernel[id].migrated_at < began
    }

    /// A runtime that leaves, or the top process of a namespace adopted from outside its workload.
    fn is_surely_handover(&self, id: Id, one: &Move) -> bool {
        let (child, adopter) = (&self.kernel[id], &self.kernel[one.to]);
        let is_top = child.is_init() || child.entered;
        let have_stayed =
            child.migrated_at.max(adopter.migrated_at) < self.kernel[one.from].doomed_at;
        (self.kernel[one.from].is_runtime() && self.kernel[one.from].exit_was_sent)
            || (is_top && have_stayed && adopter.group != child.group)
    }

    /// Besides those: a service's main process, and whatever was put into a container.
    fn may_be_handover(&self, id: Id, one: &Move) -> bool {
        let (child, parent) = (&self.kernel[id], &self.kernel[one.from]);
        let is_service_main = child.group.leaf().ends_with(".service") && parent.status == 0;
        parent.is_runtime()
            || child.is_init()
            || child.entered
            || child.migrated_at > parent.doomed_at
            || (child.group.is_container() && child.group != parent.group)
            || (is_service_main
                && child.moves.iter().any(|one| self.kernel[one.to].name == "systemd"))
    }
}
