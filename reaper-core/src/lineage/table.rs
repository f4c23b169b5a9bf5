//! The table itself: its links, its bounds, and questions about it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::record::Flags;
use reaper_common::record::Key;
use rustc_hash::FxHashMap;

use super::adoption::{ChildrenByNumber, PendingAdoption};
use super::follow::Followed;
use super::process::{Process, Standing};
use super::quota::Quota;
use super::{Place, WorkloadId};
use crate::bounds::{Bound, Overflows};
use crate::program::Program;
use crate::time::Moment;

/// Past either, new processes are not tracked. The second is a quarter of the largest `pid_max`.
const MAX_PROCESSES_OF_A_WORKLOAD: usize = 1 << 18;
const MAX_PROCESSES: usize = 1 << 20;
/// Past either, a reaped process is forgotten even if a descendant refers to it.
const MAX_DEAD_OF_A_WORKLOAD: usize = 1 << 16;
const MAX_DEAD: usize = 1 << 17;
/// A longer run of dead ancestors is shortened near its young end.
const MAX_DEAD_RUN: usize = 8;
/// Reaped orphans and killed processes, kept so that `explain` can tell their story.
const MAX_REMEMBERED: usize = 1024;
/// How far any walk up the lineage goes.
const MAX_ANCESTRY: usize = 64;

pub struct Table {
    pub(super) processes: FxHashMap<Key, Box<Process>>,
    /// Of all entries but the dead ancestors.
    pub(super) present: Quota,
    pub(super) gone: Quota,
    /// The fewest that were gone since all dead runs were last shortened.
    fewest_gone: usize,
    pub overflows: Overflows,
    pub(super) remembered: VecDeque<Key>,
    pub(super) followed: Followed,
    pub(super) pending: FxHashMap<Key, PendingAdoption>,
    /// Of the parent whose zombies were adopted last.
    pub(super) children_by_number: ChildrenByNumber,
    pub(super) snapshots: u64,
    /// Since when something has been unclear that only a snapshot can show.
    pub(super) snapshot_wanted_since: Option<Moment>,
    /// Records were lost, and no snapshot has begun since.
    pub(super) gap_at: Option<Moment>,
}

/// A live process whose command line is yet to be read.
#[derive(Clone, Copy)]
pub struct Unnamed {
    pub key: Key,
    pub pid: u32,
    pub comm: [u8; 16],
    pub workload: Option<WorkloadId>,
    /// It is in uninterruptible sleep, so a read may well wait.
    pub is_blocked: bool,
    execs: u16,
}

impl Unnamed {
    pub fn of(process: &Process) -> Option<Self> {
        (process.is_unread() && process.ending.is_none() && process.pid != 0).then(|| Self {
            key: process.key,
            pid: process.pid,
            comm: process.comm,
            workload: process.workload(),
            is_blocked: process.was_seen(Flags::BLOCKED),
            execs: process.execs,
        })
    }
}

impl Default for Table {
    fn default() -> Self {
        Self {
            processes: <_>::default(),
            present: Quota::new(MAX_PROCESSES_OF_A_WORKLOAD, MAX_PROCESSES),
            gone: Quota::new(MAX_DEAD_OF_A_WORKLOAD, MAX_DEAD),
            fewest_gone: 0,
            overflows: <_>::default(),
            remembered: <_>::default(),
            followed: <_>::default(),
            pending: <_>::default(),
            children_by_number: <_>::default(),
            snapshots: 0,
            snapshot_wanted_since: None,
            gap_at: None,
        }
    }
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

    pub fn size(&self) -> usize {
        self.processes.len()
    }

    pub fn parent_of(&self, process: &Process) -> Option<&Process> {
        self.get(process.parent)
    }

    pub fn birth_parent_of(&self, process: &Process) -> Option<&Process> {
        self.get(process.birth_parent?)
    }

    /// By birth, nearest first.
    pub fn ancestors<'a>(
        &'a self,
        process: &Process,
    ) -> impl Iterator<Item = &'a Process> + use<'a> {
        std::iter::successors(self.birth_parent_of(process), |one| self.birth_parent_of(one))
            .take(MAX_ANCESTRY)
    }

    /// Its ancestors, each with the name that it had when it forked the next.
    pub fn named_ancestors<'a>(
        &'a self,
        process: &'a Process,
    ) -> impl Iterator<Item = (&'a Process, &'a Arc<str>)> {
        let children = std::iter::once(process).chain(self.ancestors(process));
        self.ancestors(process).zip(children).map(|(ancestor, child)| {
            (ancestor, child.forked_by.as_ref().unwrap_or(&ancestor.program.name))
        })
    }

    /// Its named ancestors, up to the first that may only have adopted the next in line.
    pub fn certain_ancestors<'a>(
        &'a self,
        process: &'a Process,
    ) -> impl Iterator<Item = (&'a Process, &'a Arc<str>)> {
        let children = std::iter::once(process).chain(self.ancestors(process));
        let links = self.named_ancestors(process).zip(children);
        links.take_while(|(_, child)| child.birth_parent_is_certain()).map(|(named, _)| named)
    }

    /// The present ones, oldest first.
    pub fn children<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        process.children.iter().filter_map(|&key| self.get(key))
    }

    /// Whether its parent has ended or changed and the adoption is not judged yet.
    pub fn has_pending_adoption(&self, key: Key) -> bool {
        self.pending.contains_key(&key)
    }

    pub fn unnamed(&self) -> impl Iterator<Item = Unnamed> {
        self.all().filter_map(Unnamed::of)
    }

    /// Does nothing if the process has called exec meanwhile, or has ended.
    pub fn name(&mut self, asked: &Unnamed, program: Program) {
        let Some(process) = self.get_mut(asked.key) else { return };
        if !process.is_unread() || process.execs != asked.execs || process.ending.is_some() {
            return;
        }
        let name = program.name.clone();
        process.program = program;
        for key in process.children.clone() {
            let Some(child) = self.get_mut(key) else { continue };
            let was_forked_under_this_name = child.birth_parent == Some(asked.key)
                && child.seen.is_some()
                && !child.was_seen(Flags::PREDATES_PARENT_EXEC);
            if was_forked_under_this_name {
                child.forked_by.get_or_insert_with(|| name.clone());
            }
        }
    }

    /// Keeps a reap that reaper brings about from counting as the adopter's own habit.
    pub fn expect_reap(&mut self, zombie: Key, is_expected: bool) {
        if let Some(process) = self.get_mut(zombie) {
            process.reaped_on_request = is_expected;
        }
    }

    /// Adds a process under its parent, which becomes its birth_parent. False if there is no room.
    pub(super) fn insert(&mut self, mut process: Process) -> bool {
        if !self.present.has_room(process.workload()) {
            self.overflows.count(process.workload(), Bound::Processes);
            return false;
        }
        self.present.add(process.workload());
        self.followed.note_fork(process.parent, process.key);
        if let Some(parent) = self.get_mut(process.parent).filter(|_| !process.is_outside()) {
            parent.children.insert(process.key);
            parent.references += 1;
            process.birth_parent = Some(parent.key);
        }
        self.processes.insert(process.key, Box::new(process));
        true
    }

    /// Only for a process that is not gone.
    pub(super) fn set_place(&mut self, key: Key, place: Option<Place>) {
        let Some(process) = self.get_mut(key) else { return };
        let former = process.workload();
        process.place = place;
        self.present.remove(former);
        self.present.add(place.map(|place| place.workload));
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
            // An emptied set keeps its last node, which is most of what a dead ancestor would cost.
            if process.children.is_empty() && process.ending.is_some() {
                process.children = <_>::default();
            }
            if process.standing == Standing::Gone {
                self.forget_if_unneeded(parent);
            }
        }
    }

    pub(super) fn set_birth_parent(&mut self, key: Key, birth_parent: Option<Key>) {
        let birth_parent = birth_parent.filter(|&birth_parent| self.add_reference(birth_parent));
        let former = self.get_mut(key).map_or(birth_parent, |process| {
            if process.birth_parent != birth_parent {
                process.forked_by = None;
            }
            std::mem::replace(&mut process.birth_parent, birth_parent)
        });
        if let Some(former) = former {
            self.drop_reference(former);
        }
    }

    /// Keeps a process in the table until it is released. False if it is not there.
    pub(super) fn add_reference(&mut self, key: Key) -> bool {
        self.get_mut(key).map(|process| process.references += 1).is_some()
    }

    pub(super) fn drop_reference(&mut self, key: Key) {
        if let Some(process) = self.get_mut(key) {
            process.references = process.references.saturating_sub(1);
            if process.standing == Standing::Gone {
                self.forget_if_unneeded(key);
            }
        }
    }

    /// Takes a watched process out of the running: it was reaped, or has left `--cgroup`.
    pub(super) fn retire(&mut self, key: Key, standing: Standing) {
        let Some(process) = self.get_mut(key) else { return };
        process.standing = standing;
        process.seen = None;
        let was_killed = process.ending.as_ref().is_some_and(|end| end.signalled.is_some());
        let is_memorable = was_killed || process.orphaning().is_some();
        let (parent, workload) = (process.parent, process.workload());
        let is_needed = !is_unneeded(process);
        self.leave_parent(key, parent);
        if standing == Standing::Outside {
            self.followed.note_change(key);
            return self.set_place(key, None);
        }
        self.followed.note_reap(key);
        self.fewest_gone = self.fewest_gone.min(self.gone.total());
        let has_room = !(is_needed || is_memorable) || self.gone.has_room(workload);
        self.present.remove(workload);
        self.gone.add(workload);
        if !has_room {
            self.overflows.count(workload, Bound::DeadAncestors);
            return self.forget(key);
        }
        if is_memorable {
            self.remember(key);
        }
        if !self.forget_if_unneeded(key) {
            self.shorten_dead_run(key);
        }
        if self.gone.total() > self.fewest_gone * 2 + MAX_REMEMBERED {
            self.shorten_dead_runs();
        }
    }

    /// Frees come in any order, so a run can close up behind a link that was judged already.
    fn shorten_dead_runs(&mut self) {
        let gone = self.all().filter(|process| process.standing == Standing::Gone);
        let mut gone: Vec<_> = gone.map(|process| process.key).collect();
        gone.sort_unstable();
        gone.into_iter().for_each(|key| self.shorten_dead_run(key));
        self.fewest_gone = self.gone.total();
    }

    pub(super) fn remember(&mut self, key: Key) {
        self.add_reference(key);
        self.remembered.push_back(key);
        if self.remembered.len() > MAX_REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
        {
            self.drop_reference(oldest);
        }
    }

    /// Each link of a chain that forks the next and exits would otherwise keep all before it.
    fn shorten_dead_run(&mut self, key: Key) {
        let Some(process) = self.get(key) else { return };
        let dead = self.ancestors(process).take_while(|one| one.standing == Standing::Gone);
        if dead.take(MAX_DEAD_RUN).count() == MAX_DEAD_RUN {
            let next_but_one = self.named_ancestors(process).nth(1);
            let (ancestor, name) = next_but_one.map(|(one, name)| (one.key, name.clone())).unzip();
            self.set_birth_parent(key, ancestor);
            if let Some(process) = self.get_mut(key) {
                process.forked_by = name;
                process.ancestors_omitted = true;
            }
        }
    }

    pub(super) fn forget_if_unneeded(&mut self, key: Key) -> bool {
        let is_unneeded = self.get(key).is_some_and(is_unneeded);
        if is_unneeded {
            self.forget(key);
        }
        is_unneeded
    }

    /// Keys are never reused, so one that is left dangling only ends a lineage early.
    pub(super) fn forget(&mut self, mut key: Key) {
        while let Some(process) = self.processes.remove(&key) {
            match process.standing {
                Standing::Gone => self.gone.remove(process.workload()),
                Standing::Watched | Standing::Outside => self.present.remove(process.workload()),
            }
            let Some(birth_parent) =
                process.birth_parent.and_then(|birth_parent| self.get_mut(birth_parent))
            else {
                break;
            };
            birth_parent.references = birth_parent.references.saturating_sub(1);
            if birth_parent.standing != Standing::Gone || !is_unneeded(birth_parent) {
                break;
            }
            key = birth_parent.key;
        }
    }

    /// Gives back the room that a storm took.
    pub(super) fn shrink(&mut self) {
        // The last reaps of a storm can close up runs without doubling the dead.
        if self.gone.total() > MAX_REMEMBERED * 2 {
            self.shorten_dead_runs();
        }
        self.present.shrink();
        self.gone.shrink();
        self.children_by_number = ChildrenByNumber::default();
        self.processes.shrink_to(self.processes.len() * 2);
        self.pending.shrink_to(self.pending.len() * 2);
    }
}

pub(super) fn is_unneeded(process: &Process) -> bool {
    process.references == 0 && process.children.is_empty()
}

#[cfg(test)]
mod tests {
    use reaper_common::record::Task;

    use super::*;
    use crate::lineage::{Adoption, Cause, WorkloadKind};

    /// What is left of a chain of orphans, when the reap of every `nth` is learnt of last.
    fn left_of_chain(links: u64, nth: u64) -> usize {
        let key = |link| Key { started: link, tgid: link };
        let mut table = Table::default();
        let adoption = Adoption {
            at: Moment(0),
            cause: Cause::ParentExited,
            parent_ending: None,
            parent_was_no_owner: false,
            may_be_handover: false,
            by_init_at: Moment(0),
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
        table.size()
    }

    fn in_workload(number: u64, workload: u64, parent: u64) -> Process {
        let key = |number| Key { started: number, tgid: number };
        let task = Task { key: key(number), parent: key(parent), ..Task::default() };
        let place =
            Place { workload: WorkloadId(workload), kind: WorkloadKind::Other, container: None };
        Process { place: Some(place), ..Process::new(&task, Program::default()) }
    }

    #[test]
    fn a_workload_that_fills_its_share_is_counted_and_leaves_room_for_others() {
        let mut table =
            Table { present: Quota::new(10, 100), gone: Quota::new(3, 100), ..Table::default() };
        let mut orphan = |number, workload| {
            let parent = in_workload(number, workload, 0);
            let key = parent.key;
            table.insert(parent);
            let is_tracked = table.insert(in_workload(number + 1, workload, number));
            table.retire(key, Standing::Gone);
            (is_tracked, table.get(key).is_some())
        };
        let flood: Vec<_> = (1..=12).map(|number| orphan(number * 2, 1)).collect();
        assert_eq!((flood[2], flood[3], flood[11]), ((true, true), (true, false), (false, false)));
        assert_eq!(orphan(100, 2), (true, true));
        let of_flood = |bound| (Some(WorkloadId(1)), bound);
        let counted = [(of_flood(Bound::Processes), 3), (of_flood(Bound::DeadAncestors), 6)];
        assert_eq!(table.overflows, Overflows(counted.into()));
    }

    #[test]
    fn late_reaps_leave_no_more_of_a_chain_than_prompt_ones() {
        for (links, nth) in [(100_000, 540), (20_000, 50), (10_000, 10)] {
            let left = left_of_chain(links, nth);
            assert!(left <= MAX_REMEMBERED + MAX_DEAD_RUN, "{left} of {links}, 1 in {nth} late");
        }
    }
}
