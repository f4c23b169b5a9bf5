//! The table itself: its links, its bounds, and questions about it.

use std::collections::VecDeque;
use std::sync::Arc;

use reaper_common::record::Key;
use rustc_hash::FxHashMap;

use super::Place;
use super::adoption::{ChildrenByNumber, PendingAdoption};
use super::follow::Followed;
use super::process::{Marks, Process, Standing};
use super::quota::Quota;
use super::shared_names::SharedNames;
use super::spare::SpareEntries;
use crate::bounds::{Bound, Overflows};
use crate::time::Moment;

/// Past either, new processes are not tracked. The second is a quarter of the largest `pid_max`.
const MAX_PROCESSES_OF_A_WORKLOAD: usize = 1 << 18;
const MAX_PROCESSES: usize = 1 << 20;
/// Past either, a reaped process is forgotten even if a descendant refers to it.
const MAX_DEAD_OF_A_WORKLOAD: usize = 1 << 16;
const MAX_DEAD: usize = 1 << 17;
/// How far any walk up the lineage goes.
const MAX_ANCESTRY: usize = 64;

pub struct Table {
    pub(super) processes: FxHashMap<Key, Box<Process>>,
    /// Of all entries but the dead ancestors.
    pub(super) present: Quota,
    pub(super) gone: Quota,
    /// The fewest that were gone since all dead runs were last shortened.
    pub(super) fewest_gone: usize,
    pub(super) spare: SpareEntries,
    pub(super) names: SharedNames,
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

impl Default for Table {
    fn default() -> Self {
        Self {
            processes: <_>::default(),
            present: Quota::new(MAX_PROCESSES_OF_A_WORKLOAD, MAX_PROCESSES),
            gone: Quota::new(MAX_DEAD_OF_A_WORKLOAD, MAX_DEAD),
            fewest_gone: 0,
            spare: <_>::default(),
            names: SharedNames::default(),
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
        self.get(process.birth_parent()?)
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
        process.children.iter().filter_map(|key| self.get(key))
    }

    pub(super) fn keys_of_children(&self, parent: Key) -> Vec<Key> {
        self.get(parent).into_iter().flat_map(|parent| parent.children.iter()).collect()
    }

    /// Whether its parent has ended or changed and the adoption is not judged yet.
    pub fn has_pending_adoption(&self, key: Key) -> bool {
        self.pending.contains_key(&key)
    }

    pub fn mark(&mut self, key: Key, marks: Marks) {
        if let Some(process) = self.get_mut(key) {
            process.marks |= marks;
        }
    }

    /// Adds a process under its parent, which becomes its birth parent. False if there is no room.
    pub(super) fn insert(&mut self, mut process: Process) -> bool {
        let has_room = self.admit(&mut process);
        if has_room {
            self.followed.note_fork(process.parent, process.key);
            self.processes.insert(process.key, Box::new(process));
        }
        has_room
    }

    /// Counts a process and links it to its parent. Its entry must follow, unless there is no room.
    pub(super) fn admit(&mut self, process: &mut Process) -> bool {
        if !self.present.has_room(process.workload()) {
            self.overflows.count(process.workload(), Bound::Processes);
            return false;
        }
        self.present.add(process.workload());
        if let Some(parent) = self.get_mut(process.parent).filter(|_| !process.is_outside()) {
            parent.children.insert(process.key);
            parent.references += 1;
            process.birth_parent = parent.key;
        }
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

    pub(super) fn leave_parent(&mut self, key: Key, parent: Key) {
        if let Some(process) = self.get_mut(parent) {
            process.children.remove(key);
            // An emptied list keeps some room, which a dead ancestor has no use for.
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
            let former = process.birth_parent();
            if former != birth_parent {
                process.forked_by = None;
            }
            process.birth_parent = birth_parent.unwrap_or_default();
            former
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
}

impl Process {
    /// Only for a process that is not gone, and so counts among those `present`.
    pub(super) fn set_place(&mut self, place: Option<Place>, present: &mut Quota) {
        present.remove(self.workload());
        self.place = place;
        present.add(self.workload());
    }
}
