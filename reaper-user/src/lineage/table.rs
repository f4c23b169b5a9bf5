//! The table itself: its links, its bounds, and questions about it.

use std::collections::VecDeque;

use reaper_common::record::Key;
use rustc_hash::{FxHashMap, FxHashSet};

use super::adoption::Unsettled;
use super::process::{Process, Standing};
use crate::clock::Moment;
use crate::program::Program;

/// Past this, new processes are not tracked. It is a quarter of the largest `pid_max`.
const MAX_PROCESSES: usize = 1 << 20;
/// Past this, a reaped process is forgotten even if a descendant refers to it.
const MAX_DEAD_ANCESTORS: usize = 65_536;
/// A longer run of dead ancestors is shortened near its young end.
const MAX_DEAD_RUN: usize = 8;
/// Reaped orphans and killed processes, kept so that `explain` can tell their story.
const MAX_REMEMBERED: usize = 1024;
/// How far any walk up the lineage goes.
const MAX_ANCESTRY: usize = 64;

#[derive(Default)]
pub struct Table {
    processes: FxHashMap<Key, Box<Process>>,
    pub(super) gone: usize,
    /// The fewest that were gone since all dead runs were last shortened.
    fewest_gone: usize,
    pub(super) remembered: VecDeque<Key>,
    pub(super) condemned: FxHashSet<Key>,
    pub(super) unsettled: FxHashMap<Key, Unsettled>,
    /// The zombie whose adoption was reported last. Its siblings follow in order of birth.
    pub(super) last_adopted_zombie: Key,
    pub(super) snapshots: u64,
    /// Since when the table has had a doubt that only a snapshot can settle.
    pub(super) doubt_since: Option<Moment>,
    /// Records were lost, and no snapshot has begun since.
    pub(super) gap_at: Option<Moment>,
}

impl Table {
    pub fn get(&self, key: Key) -> Option<&Process> {
        self.processes.get(&key).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Process> {
        self.processes.get_mut(&key).map(Box::as_mut)
    }

    /// In no order, dead ancestors and outsiders included.
    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.processes.len()
    }

    pub fn parent_of(&self, process: &Process) -> Option<&Process> {
        self.get(process.parent)
    }

    pub fn origin_of(&self, process: &Process) -> Option<&Process> {
        self.get(process.origin?)
    }

    /// By birth, nearest first.
    pub fn ancestors<'a>(
        &'a self,
        process: &Process,
    ) -> impl Iterator<Item = &'a Process> + use<'a> {
        std::iter::successors(self.origin_of(process), |one| self.origin_of(one)).take(MAX_ANCESTRY)
    }

    /// The present ones, oldest first.
    pub fn children<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        process.children.iter().filter_map(|&key| self.get(key))
    }

    /// Whether its parent has ended or changed and the adoption is not judged yet.
    pub fn is_unsettled(&self, key: Key) -> bool {
        self.unsettled.contains_key(&key)
    }

    /// The live processes whose command lines have yet to be read.
    pub fn unnamed(&self) -> impl Iterator<Item = (Key, u32, [u8; 16])> {
        let unnamed = self.all().filter(|process| process.needs_name && process.ending.is_none());
        unnamed.map(|process| (process.key, process.pid, process.comm))
    }

    /// Does nothing if an exec has named the process meanwhile, or it has ended.
    pub fn name(&mut self, key: Key, program: Program) {
        if let Some(process) =
            self.get_mut(key).filter(|one| one.needs_name && one.ending.is_none())
        {
            (process.program, process.needs_name) = (program, false);
        }
    }

    /// Keeps a reap that reaper brings about from counting as the adopter's own habit.
    pub fn expect_reap(&mut self, zombie: Key, is_expected: bool) {
        if let Some(process) = self.get_mut(zombie) {
            process.reaped_on_request = is_expected;
        }
    }

    /// Follows these processes and all that they fork from now on, in place of any before.
    pub fn condemn(&mut self, keys: &[Key]) {
        self.condemned = keys.iter().copied().collect();
    }

    pub fn pardon(&mut self, keys: &[Key]) {
        for key in keys {
            self.condemned.remove(key);
        }
    }

    pub fn condemned(&self) -> impl Iterator<Item = &Process> {
        self.condemned.iter().filter_map(|&key| self.get(key))
    }

    /// Adds a process under its parent, which becomes its origin.
    pub(super) fn insert(&mut self, mut process: Process) -> bool {
        if self.processes.len() >= MAX_PROCESSES {
            return false;
        }
        if let Some(parent) = self.get_mut(process.parent).filter(|_| !process.is_outside()) {
            parent.children.insert(process.key);
            parent.holds += 1;
            process.origin = Some(parent.key);
        }
        self.processes.insert(process.key, Box::new(process));
        true
    }

    pub(super) fn set_parent(&mut self, key: Key, parent: Key) {
        let Some(process) = self.get_mut(key) else { return };
        let former = std::mem::replace(&mut process.parent, parent);
        if let Some(parent) = self.get_mut(parent) {
            parent.children.insert(key);
        }
        if former != parent {
            self.leave_parent(key, former);
        }
    }

    fn leave_parent(&mut self, key: Key, parent: Key) {
        if let Some(process) = self.get_mut(parent) {
            process.children.remove(&key);
            if process.standing == Standing::Gone {
                self.forget_if_unneeded(parent);
            }
        }
    }

    pub(super) fn set_origin(&mut self, key: Key, origin: Option<Key>) {
        let origin = origin.filter(|&origin| self.hold(origin));
        let former =
            self.get_mut(key).map_or(origin, |one| std::mem::replace(&mut one.origin, origin));
        if let Some(former) = former {
            self.release(former);
        }
    }

    /// Keeps a process in the table until it is released. False if it is not there.
    pub(super) fn hold(&mut self, key: Key) -> bool {
        self.get_mut(key).map(|process| process.holds += 1).is_some()
    }

    pub(super) fn release(&mut self, key: Key) {
        if let Some(process) = self.get_mut(key) {
            process.holds = process.holds.saturating_sub(1);
            if process.standing == Standing::Gone {
                self.forget_if_unneeded(key);
            }
        }
    }

    /// Takes a watched process out of the running: it was reaped, or has left `--cgroup`.
    pub(super) fn retire(&mut self, key: Key, standing: Standing) {
        let Some(process) = self.get_mut(key) else { return };
        (process.standing, process.seen, process.needs_name) = (standing, None, false);
        let was_killed = process.ending.as_ref().is_some_and(|end| end.signalled.is_some());
        let is_memorable = was_killed || process.orphaning().is_some();
        let parent = process.parent;
        if standing == Standing::Outside {
            process.place = None;
            return self.leave_parent(key, parent);
        }
        self.leave_parent(key, parent);
        self.condemned.remove(&key);
        self.fewest_gone = self.fewest_gone.min(self.gone);
        self.gone += 1;
        if self.gone > MAX_DEAD_ANCESTORS {
            return self.forget(key);
        }
        if is_memorable {
            self.remember(key);
        }
        if !self.forget_if_unneeded(key) {
            self.shorten_dead_run(key);
        }
        if self.gone > self.fewest_gone * 2 + MAX_REMEMBERED {
            self.shorten_dead_runs();
        }
    }

    /// Frees come in any order, so a run can close up behind a link that was judged already.
    fn shorten_dead_runs(&mut self) {
        let gone = self.all().filter(|process| process.standing == Standing::Gone);
        let mut gone: Vec<_> = gone.map(|process| process.key).collect();
        gone.sort_unstable();
        gone.into_iter().for_each(|key| self.shorten_dead_run(key));
        self.fewest_gone = self.gone;
    }

    fn remember(&mut self, key: Key) {
        self.hold(key);
        self.remembered.push_back(key);
        if self.remembered.len() > MAX_REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
        {
            self.release(oldest);
        }
    }

    /// Each link of a chain that forks the next and exits would otherwise keep all before it.
    fn shorten_dead_run(&mut self, key: Key) {
        let Some(process) = self.get(key) else { return };
        let dead = self.ancestors(process).take_while(|one| one.standing == Standing::Gone);
        if dead.take(MAX_DEAD_RUN).count() == MAX_DEAD_RUN {
            let next_but_one = self.ancestors(process).nth(1).map(|one| one.key);
            self.set_origin(key, next_but_one);
            if let Some(process) = self.get_mut(key) {
                process.origin_is_distant = true;
            }
        }
    }

    fn forget_if_unneeded(&mut self, key: Key) -> bool {
        let is_unneeded = self.get(key).is_some_and(is_unneeded);
        if is_unneeded {
            self.forget(key);
        }
        is_unneeded
    }

    /// Keys are never reused, so one that is left dangling only ends a lineage early.
    pub(super) fn forget(&mut self, mut key: Key) {
        while let Some(process) = self.processes.remove(&key) {
            self.gone -= usize::from(process.standing == Standing::Gone);
            let Some(origin) = process.origin.and_then(|origin| self.get_mut(origin)) else {
                break;
            };
            origin.holds = origin.holds.saturating_sub(1);
            if origin.standing != Standing::Gone || !is_unneeded(origin) {
                break;
            }
            key = origin.key;
        }
    }

    /// Gives back the room that a storm took.
    pub(super) fn shrink(&mut self) {
        // The last reaps of a storm can close up runs without doubling the dead.
        if self.gone > MAX_REMEMBERED * 2 {
            self.shorten_dead_runs();
        }
        self.processes.shrink_to(self.processes.len() * 2);
        self.unsettled.shrink_to(self.unsettled.len() * 2);
    }
}

pub(super) fn is_unneeded(process: &Process) -> bool {
    process.holds == 0 && process.children.is_empty()
}

#[cfg(test)]
mod tests {
    use reaper_common::record::Task;

    use super::*;
    use crate::lineage::{Adoption, Cause};

    /// What is left of a chain of orphans, when the reap of every `nth` is learnt of last.
    fn left_of_chain(links: u64, nth: u64) -> usize {
        let key = |link| Key { started: link, tgid: link };
        let mut table = Table::default();
        let adoption = Adoption {
            at: Moment(0),
            cause: Cause::ParentExited,
            parent_ending: None,
            parent_was_no_owner: false,
        };
        for link in 1..=links {
            let task = Task { key: key(link), parent: key(link - 1), ..Task::default() };
            let process = Process::new(&task, Program::named(&task.comm));
            table.insert(Process { adoption: Some(Box::new(adoption.clone())), ..process });
            table.set_parent(key(link), Key::default());
            if (link - 1) % nth != 0 {
                table.retire(key(link - 1), Standing::Gone);
            }
        }
        let late = (nth..links).step_by(nth as usize).chain([links]);
        late.for_each(|link| table.retire(key(link), Standing::Gone));
        table.shrink();
        table.len()
    }

    #[test]
    fn late_reaps_leave_no_more_of_a_chain_than_prompt_ones() {
        for (links, nth) in [(100_000, 540), (20_000, 50), (10_000, 10)] {
            let left = left_of_chain(links, nth);
            assert!(left <= MAX_REMEMBERED + MAX_DEAD_RUN, "{left} of {links}, 1 in {nth} late");
        }
    }
}
