//! The table in a checkpoint. What any snapshot tells anew is left out.

use std::num::NonZeroU64;
use std::sync::Arc;

use reaper_common::record::Task;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::process::{Birth, Marks, PRIVILEGE, Standing};
use super::signals::{SignalLog, Signalled};
use super::{Adoption, Cause, Ending, Key, Place, Process, Table, Watch, WorkloadId, WorkloadKind};
use crate::ids::StoredKey;
use crate::program::{Certainty, Names, Program};
use crate::record::Flags;
use crate::time::Moment;

/// It has no `comm`, since an interpreter's title can put arguments there.
#[derive(Serialize, Deserialize)]
pub struct StoredProcess {
    key: StoredKey,
    pid: u32,
    ns_pid: u32,
    level: u16,
    program: Program,
    execs: u16,
    flags: u32,
    privilege: u32,
    place: Option<StoredPlace>,
    standing: Standing,
    birth: Birth,
    parent: StoredKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    birth_parent: Option<StoredKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    forked_by: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adoption: Option<Box<StoredAdoption>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<Box<StoredEnding>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exiting_since: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "is_false")]
    ancestors_omitted: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    has_gap: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    collects_adopted: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    collects_late: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    had_terminal: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    is_remembered: bool,
    #[serde(default, skip_serializing_if = "is_zero")]
    marks: u8,
    #[serde(default, skip_serializing_if = "is_zero")]
    last_request_to_end: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signals: Option<Box<SignalLog>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    watch: Option<Box<Watch>>,
}

/// A dead ancestor can outlast its workload, and must still be known to have been elsewhere.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct StoredPlace(WorkloadId, WorkloadKind, Option<NonZeroU64>);

#[derive(Serialize, Deserialize)]
struct StoredAdoption {
    at: Moment,
    cause: Cause,
    parent_ending: Option<StoredEnding>,
    parent_was_no_owner: bool,
    may_be_handover: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredEnding {
    at: Moment,
    status: Option<u32>,
    witnessed: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    oom: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    teardown: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signal: Option<Arc<Signalled>>,
}

fn is_zero(value: &u8) -> bool {
    *value == 0
}

fn is_false(value: &bool) -> bool {
    !value
}

impl Table {
    /// The oldest first, so that a list which is cut short has no child without its parent.
    ///
    /// In place of a title it keeps the `patterns` that match it, which are the operator's own words.
    pub fn to_stored(
        &self,
        patterns: impl Fn(Names<'_>) -> Vec<String>,
    ) -> impl Iterator<Item = StoredProcess> {
        let remembered: FxHashSet<_> = self.remembered.iter().collect();
        let mut all: Vec<_> = self.all().collect();
        all.sort_unstable_by_key(|process| process.key);
        let has_title = |process: &Process| process.names().title().is_some();
        all.into_iter().map(move |process| StoredProcess {
            key: process.key.into(),
            pid: process.pid,
            ns_pid: process.ns_pid,
            level: process.level,
            program: match has_title(process) {
                true => patterns(process.names())
                    .into_iter()
                    .fold(process.program.clone(), Program::also_called),
                false => process.program.clone(),
            },
            execs: process.execs,
            flags: process.flags.bits(),
            privilege: process.privilege.bits(),
            place: process.place.map(|one| StoredPlace(one.workload, one.kind, one.container)),
            standing: process.standing,
            birth: process.birth,
            // The next daemon then finds the change of parent for itself, and judges it.
            parent: self.pending.get(&process.key).map_or(process.parent, |one| one.from).into(),
            birth_parent: process.birth_parent().map(Into::into),
            forked_by: process.forked_by.clone(),
            adoption: process.adoption.as_deref().map(|adoption| Box::new(adoption.into())),
            ending: process.ending.as_ref().map(|ending| Box::new(ending.into())),
            exiting_since: process.exiting_since,
            ancestors_omitted: process.ancestors_omitted,
            has_gap: process.has_gap,
            collects_adopted: process.collects_adopted,
            collects_late: process.collects_late,
            had_terminal: process.had_terminal,
            marks: process.marks.bits() | (Marks::HAD_TITLE.bits() * u8::from(has_title(process))),
            last_request_to_end: process.last_request_to_end,
            signals: process.signals.clone(),
            watch: process.watch().map(Box::new),
            is_remembered: remembered.contains(&process.key),
        })
    }

    /// Into an empty table, which is then in a gap until a snapshot has been taken.
    pub fn restore(
        &mut self,
        mut stored: Vec<StoredProcess>,
        place_of: impl Fn(WorkloadId) -> Option<Place>,
        now: Moment,
    ) {
        stored.sort_unstable_by_key(|process| Key::from(process.key));
        stored.dedup_by_key(|process| process.key);
        let mut gone = Vec::new();
        for one in stored {
            let (standing, is_remembered) = (one.standing, one.is_remembered);
            let place = one.place.map(|StoredPlace(workload, kind, container)| {
                place_of(workload).unwrap_or(Place { workload, kind, container })
            });
            let Some(key) = self.insert_restored(one.into_process(place)) else { continue };
            if is_remembered {
                self.remember(key);
            }
            if standing == Standing::Gone {
                gone.push(key);
            }
        }
        gone.into_iter().for_each(|key| _ = self.forget_if_unneeded(key));
        self.note_gap(now);
    }

    /// Links lead only to processes that are in the table already, so no file can make a cycle.
    fn insert_restored(&mut self, mut process: Process) -> Option<Key> {
        let (key, workload) = (process.key, process.workload());
        let is_gone = process.standing == Standing::Gone;
        let quota = if is_gone { &mut self.gone } else { &mut self.present };
        if !quota.has_room(workload) || process.parent >= key {
            return None;
        }
        quota.add(workload);
        if let Some(parent) = self.get_mut(process.parent).filter(|_| process.is_watched()) {
            parent.children.insert(key);
        }
        if process.birth_parent().is_some_and(|parent| !self.add_reference(parent)) {
            process.birth_parent = Key::default();
            process.has_gap = true;
        }
        self.processes.insert(key, Box::new(process));
        Some(key)
    }
}

impl StoredProcess {
    pub fn workload(&self) -> Option<WorkloadId> {
        self.place.map(|StoredPlace(workload, ..)| workload)
    }

    /// For one from a checkpoint that kept one name for each process, cut to 15 bytes.
    pub fn doubt_names(&mut self) {
        self.program.certainty = match self.program.certainty {
            Certainty::Known if self.ending.is_some() => Certainty::Lost,
            Certainty::Known => Certainty::Partial,
            // It may be a title.
            _ => return self.program = Program::unread(self.program.name.as_bytes(), false),
        };
    }

    fn into_process(self, place: Option<Place>) -> Process {
        let task = Task {
            key: self.key.into(),
            parent: self.parent.into(),
            pid: self.pid,
            ns_pid: self.ns_pid,
            level: self.level,
            execs: self.execs,
            flags: self.flags,
            ..Task::default()
        };
        Process {
            place,
            birth_parent: self.birth_parent.unwrap_or_default().into(),
            forked_by: self.forked_by,
            ancestors_omitted: self.ancestors_omitted,
            adoption: self.adoption.map(|adoption| Box::new((*adoption).into())),
            ending: self.ending.map(|ending| (*ending).into()),
            exiting_since: self.exiting_since,
            has_gap: self.has_gap,
            collects_adopted: self.collects_adopted,
            collects_late: self.collects_late,
            is_restored: true,
            marks: Marks::from_bits_truncate(self.marks),
            last_request_to_end: self.last_request_to_end,
            signals: self.signals,
            watch: self.watch.map(|watch| Box::new((*watch).into())),
            standing: self.standing,
            birth: self.birth,
            had_terminal: self.had_terminal,
            privilege: Flags::from_bits_retain(self.privilege) & PRIVILEGE,
            ..Process::new(&task, self.program)
        }
    }
}

impl From<&Adoption> for StoredAdoption {
    fn from(adoption: &Adoption) -> Self {
        let Adoption { at, cause, parent_was_no_owner, may_be_handover, .. } = *adoption;
        let parent_ending = adoption.parent_ending.as_ref().map(Into::into);
        Self { at, cause, parent_ending, parent_was_no_owner, may_be_handover }
    }
}

impl From<StoredAdoption> for Adoption {
    fn from(stored: StoredAdoption) -> Self {
        let StoredAdoption { at, cause, parent_was_no_owner, may_be_handover, .. } = stored;
        let (parent_ending, by_init_at) = (stored.parent_ending.map(Into::into), Moment(0));
        Self { at, cause, parent_ending, parent_was_no_owner, may_be_handover, by_init_at }
    }
}

impl From<&Ending> for StoredEnding {
    fn from(ending: &Ending) -> Self {
        let Ending { at, status, oom, teardown, witnessed, .. } = *ending;
        let signal = ending.signalled.clone();
        Self { at, status, witnessed, oom, teardown, signal }
    }
}

impl From<StoredEnding> for Ending {
    fn from(StoredEnding { at, status, witnessed, oom, teardown, signal }: StoredEnding) -> Self {
        Self { at, status, oom, teardown, signalled: signal, witnessed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Early in a boot the clock can be coarse, or still at zero.
    #[test]
    fn processes_that_started_at_the_same_time_as_their_parents_are_restored() {
        let (mut table, mut restored) = (Table::default(), Table::default());
        let key = |tgid| Key { started: 0, tgid };
        for tgid in 1..=2 {
            let task = Task { key: key(tgid), parent: key(tgid - 1), ..Task::default() };
            table.insert(Process::new(&task, Program::default()));
        }
        restored.restore(table.to_stored(|_| Vec::new()).collect(), |_| None, Moment(1));
        assert_eq!(restored.get(key(2)).map(|child| child.birth_parent()), Some(Some(key(1))));
    }
}
