//! Checks the table against a snapshot, which is the authority.
//!
//! The order is: drain the ring, take the snapshot, [`Table::sight`], drain again, then
//! [`Table::conclude`]. The second drain explains whatever changed during the snapshot.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::record::{Flags, HasFlags, Record};
use reaper_common::record::{Change, Key, Sighting};
use rustc_hash::FxHashSet;

use super::process::{Birth, Process};
use super::retention::is_unneeded;
use super::seen::{NO_UID, Seen};
use super::{Adoption, Cause, Listener, Table, WorkloadKind};
use crate::time::Moment;

/// How late the record of a reap may be. With lazy RCU it takes over ten seconds.
const LATEST_FREE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Snapshot {
    pub began: Moment,
    pub outsiders: Vec<Change>,
    pub sightings: Vec<Sighting>,
    /// The records about limits, which the table has no use for.
    pub limits: Vec<Record<'static>>,
}

impl Table {
    /// Says that records were lost at or before `now`.
    pub fn note_gap(&mut self, now: Moment) {
        self.gap_at = Some(now);
        self.snapshot_wanted_since.get_or_insert(now);
    }

    pub fn is_in_gap(&self) -> bool {
        self.gap_at.is_some()
    }

    /// Since when something has been waiting for a snapshot.
    pub fn wants_snapshot_since(&self) -> Option<Moment> {
        self.pending.values().map(|pending| pending.since).chain(self.snapshot_wanted_since).min()
    }

    /// Such an orphan can become a finding, so its adoption must not wait.
    pub fn has_pending_orphan_of_a_failure(&self) -> bool {
        let mut endings =
            self.pending.values().filter_map(|one| self.get(one.from)?.ending.as_ref());
        endings.any(|ending| ending.is_failure())
    }

    pub fn sight(&mut self, snapshot: &mut Snapshot, listener: &mut impl Listener) {
        for outsider in &snapshot.outsiders {
            self.meet_outsider(outsider);
        }
        // Parents before their children.
        snapshot.sightings.sort_unstable_by_key(|sighting| sighting.task.key);
        for sighting in &snapshot.sightings {
            self.sight_one(sighting, listener);
        }
    }

    /// A count of its threads from between two snapshots.
    pub fn set_threads(&mut self, key: Key, threads: u32, at: Moment) {
        if let Some(process) = self.get_mut(key).filter(|one| one.is_alive()) {
            let threads = NonZeroU32::new(threads).unwrap_or(NonZeroU32::MIN);
            let unseen = Seen { at, flags: process.flags, threads, pid_namespace: 0, uid: NO_UID };
            match &mut process.seen {
                Some(seen) if seen.at > at => {}
                Some(seen) => seen.threads = threads,
                None => process.seen = Some(unseen).filter(|_| threads.get() > 1),
            }
        }
    }

    fn sight_one(&mut self, sighting: &Sighting, listener: &mut impl Listener) {
        let Sighting { header, task, threads, pid_namespace, uid, .. } = *sighting;
        let at = Moment(header.time);
        let Some(process) = self.refresh(&task, at, listener) else { return };
        process.tracer = (sighting.tracer != Key::default()).then(|| Box::new(sighting.tracer));
        let threads = NonZeroU32::new(threads).unwrap_or(NonZeroU32::MIN);
        process.seen = Some(Seen { at, flags: task.flags(), threads, pid_namespace, uid });
        if task.flags().contains(Flags::ZOMBIE) && process.ending.is_none() {
            process.end(at, Some(header.value), task.flags(), false);
        } else if task.flags().contains(Flags::EXITING) && !task.flags().contains(Flags::DUMPS_CORE)
        {
            process.note_exiting(at);
        }
        // The parent may have joined the table after its child.
        let (parent, lacks_birth_parent) =
            (process.parent, process.birth_parent().is_none() && process.adoption.is_none());
        self.set_parent(task.key, parent);
        if lacks_birth_parent && !self.has_pending_adoption(task.key) {
            self.set_birth_parent(task.key, Some(parent));
        }
    }

    pub fn conclude(&mut self, snapshot: &Snapshot, now: Moment, listener: &mut impl Listener) {
        self.snapshot_wanted_since = None;
        let mut workloads_met = FxHashSet::default();
        for sighting in &snapshot.sightings {
            self.compare_name(sighting);
            let Some(process) = self.get(sighting.task.key) else { continue };
            let is_oldest = workloads_met.insert(process.workload());
            if process.birth == Birth::Unexamined && !self.has_pending_adoption(process.key) {
                self.examine(sighting, is_oldest);
            }
        }
        let unread = self.all().filter(|process| {
            let is_outdated = process.seen.is_some_and(|seen| seen.at < snapshot.began);
            process.read_at < snapshot.began || is_outdated
        });
        let mut unread: Vec<_> = unread.map(|process| process.key).collect();
        unread.sort_unstable();
        for key in unread {
            self.miss(key, snapshot.began, now, listener);
        }
        let mut pending: Vec<_> = self.pending.keys().copied().collect();
        pending.sort_unstable();
        for key in pending {
            self.confirm_adoption(key, now, listener);
            let is_in_gap = self.is_in_gap() && self.has_pending_adoption(key);
            if let Some(process) = self.get_mut(key) {
                process.has_gap |= is_in_gap;
            }
        }
        self.gap_at = self.gap_at.filter(|&at| at >= snapshot.began);
        self.snapshot_wanted_since = self.gap_at.or(self.snapshot_wanted_since);
        self.snapshots += 1;
        self.shrink();
    }

    /// Only after the second drain is it known that an exec has no record.
    fn compare_name(&mut self, Sighting { header, task, .. }: &Sighting) {
        let is_in_gap = self.is_in_gap();
        let Some(process) = self.get_mut(task.key) else { return };
        // A process can change its comm with no exec, and keeps its name then.
        if process.exec_at < Moment(header.time) && process.notice_missed_exec(task) {
            process.has_gap |= is_in_gap;
        }
    }

    /// Judges the parentage of a process whose birth was not seen.
    fn examine(&mut self, sighting: &Sighting, is_oldest_of_workload: bool) {
        let task = &sighting.task;
        let Some(child) = self.get(task.key) else { return };
        let parent = self.parent_of(child).filter(|_| child.adoption.is_none());
        let can_adopt = parent.is_some_and(Process::can_adopt);
        let is_proven = parent.filter(|_| can_adopt).is_some_and(|parent| {
            let has_foreign_session = ![0, 1, task.ns_pid].contains(&sighting.session);
            task.flags().contains(Flags::FOREIGN_BIRTH)
                || (has_foreign_session && parent.is_init() && parent.level == task.level)
        });
        let adoption = parent.filter(|_| is_proven).map(|adopter| {
            let is_top = child.is_init()
                || child.came_from_outside(adopter)
                || (is_oldest_of_workload && child.is_in(WorkloadKind::Service));
            let is_handover = (is_top && adopter.place != child.place) || child.is_proven_runtime();
            Adoption {
                at: Moment(sighting.header.time),
                cause: if is_handover { Cause::Handover } else { Cause::Unknown },
                parent_ending: None,
                parent_was_no_owner: false,
                may_be_handover: false,
                by_init_at: Moment(0),
            }
        });
        let is_first_process = task.pid == 1 && task.parent == Key::default();
        let is_own = is_first_process || (parent.is_some() && !can_adopt);
        let birth = if is_own { Birth::Own } else { Birth::Doubtful };
        if is_proven {
            self.set_birth_parent(task.key, None);
        }
        if let Some(child) = self.get_mut(task.key) {
            child.birth = birth;
            child.adoption = child.adoption.take().or(adoption.map(Box::new));
        }
    }

    /// Deals with an entry that the snapshot did not show.
    fn miss(&mut self, key: Key, began: Moment, now: Moment, listener: &mut impl Listener) {
        // An action would take a member that is forgotten for one that was reaped.
        let (is_in_gap, is_followed) = (self.is_in_gap(), self.is_followed(key));
        self.note_late_wait(key);
        let Some(process) = self.get_mut(key) else { return };
        process.seen = None;
        if process.is_outside() && is_unneeded(process) && !is_followed {
            return self.forget(key);
        }
        if !process.is_watched() || process.read_at >= began {
            return;
        }
        process.has_gap |= is_in_gap && process.ending.is_none();
        let was_missed = std::mem::replace(&mut process.was_missed, true);
        let (parent, has_ended, read_at) =
            (process.parent, process.ending.is_some(), process.read_at);
        self.followed.note_change(key);
        let is_gone = if !has_ended {
            // A walk of the PIDs can step over a process while one of its threads calls exec.
            was_missed
        } else if self.get(parent).is_some_and(|parent| parent.ending.is_some()) {
            // Only the record of its reap can tell whether it outlasted its parent.
            is_in_gap || now - read_at > LATEST_FREE
        } else {
            true
        };
        if is_gone {
            self.reap(key, now, listener);
        } else if !has_ended {
            self.snapshot_wanted_since.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use reaper_common::record::{Task, flag};

    use super::*;
    use crate::program::Program;

    fn task(pid: u32, flags: u32) -> Task {
        Task { key: Key { started: 1, tgid: pid.into() }, pid, flags, ..Task::default() }
    }

    #[test]
    fn a_count_of_threads_does_not_make_a_process_root() {
        let (mut table, task) = (Table::default(), task(7, 0));
        table.insert(Process::new(&task, Program::default()));
        table.set_threads(task.key, 4, Moment(2));
        let seen = table.get(task.key).unwrap().seen.unwrap();
        assert_eq!((seen.threads.get(), seen.uid), (4, NO_UID));
    }

    #[test]
    fn no_command_line_is_sought_for_a_kernel_thread_and_the_idle_task_is_left_out() {
        let mut table = Table::default();
        for task in [Task::default(), task(2, flag::KERNEL_THREAD), task(300, 0)] {
            table.meet_outsider(&Change { header: <_>::default(), task });
        }
        assert_eq!(table.size(), 2);
        assert_eq!(table.unnamed().map(|one| one.pid).collect::<Vec<_>>(), [300]);
    }
}
