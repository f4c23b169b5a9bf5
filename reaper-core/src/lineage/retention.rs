//! Which of the dead the table keeps, and for how long.

use super::adoption::ChildrenByNumber;
use super::process::{Process, Standing};
use super::{Key, Table};
use crate::bounds::Bound;

/// A longer run of dead ancestors is shortened near its young end.
const MAX_DEAD_RUN: usize = 8;
/// Reaped orphans and killed processes, kept so that `explain` can tell their story.
const MAX_REMEMBERED: usize = 1024;

impl Table {
    /// For a watched process that has left `--cgroup`.
    pub(super) fn move_outside(&mut self, key: Key) {
        let Some(process) = self.processes.get_mut(&key) else { return };
        process.standing = Standing::Outside;
        process.seen = None;
        process.set_place(None, &mut self.present);
        let parent = process.parent;
        self.leave_parent(key, parent);
        self.followed.note_change(key);
    }

    /// For a watched process that was reaped.
    pub(super) fn retire(&mut self, key: Key) {
        let Some(process) = self.get(key) else { return };
        let was_killed = process.ending.as_ref().is_some_and(|end| end.signalled.is_some());
        let is_memorable = was_killed || process.orphaning().is_some();
        let (parent, workload) = (process.parent, process.workload());
        let is_wanted = is_memorable || !is_unneeded(process);
        self.leave_parent(key, parent);
        self.followed.note_reap(key);
        self.fewest_gone = self.fewest_gone.min(self.gone.total());
        if !is_wanted {
            return self.forget(key);
        }
        if !self.gone.has_room(workload) {
            self.overflows.count(workload, Bound::DeadAncestors);
            return self.forget(key);
        }
        if let Some(process) = self.get_mut(key) {
            process.standing = Standing::Gone;
            process.seen = None;
            self.present.remove(workload);
            self.gone.add(workload);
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
            let birth_parent = process.birth_parent();
            self.spare.keep(process);
            let Some(birth_parent) = birth_parent.and_then(|key| self.get_mut(key)) else { break };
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
        self.spare = <_>::default();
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
    use crate::bounds::Overflows;
    use crate::lineage::quota::Quota;
    use crate::lineage::{Adoption, Cause, Place, WorkloadId, WorkloadKind};
    use crate::program::Program;
    use crate::time::Moment;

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
                table.retire(key(link - 1));
            }
        }
        let late = (nth..links).step_by(nth as usize).chain([links]);
        late.for_each(|link| table.retire(key(link)));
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
            table.retire(key);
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
