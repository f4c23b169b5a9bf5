//! One pass over the table that sorts out, per workload, the few processes worth a closer look.

use std::time::Duration;

use crate::record::Flags;
use rustc_hash::{FxHashMap, FxHashSet};

use super::signs;
use crate::lineage::{Key, Parentage, Process, Table, WorkloadId};
use crate::time::Moment;

/// So many children can be a pile-up.
pub(super) const ENOUGH_TO_PILE_UP: usize = 5;
/// Of one workload. The limits of further ones go unread.
const MAX_CGROUPS: usize = 64;

#[derive(Default)]
pub struct Census {
    tallies: FxHashMap<WorkloadId, Tally>,
    /// The other members of each PID namespace whose init is on its way out.
    pub dying_namespaces: FxHashMap<u32, Vec<Key>>,
    /// The earliest end of a process that a snapshot has yet to count as a zombie.
    pub oldest_unconfirmed: Option<Moment>,
    /// They are running, and have let a zombie that they adopted outlast its grace.
    pub deaf_adopters: FxHashSet<Key>,
}

/// The lists are in order of birth, except `live` and `cgroups`.
#[derive(Default)]
pub struct Tally {
    pub live: Vec<Key>,
    /// The threads of live processes.
    pub threads: u64,
    pub oldest_process: Option<Key>,
    pub is_partly_frozen: bool,
    /// Confirmed ones, of any age.
    pub zombies: Vec<Key>,
    /// Those past their grace, indexed by [`Parentage`].
    pub counted_zombies: [usize; Parentage::ALL.len()],
    pub oldest_zombie: Duration,
    /// Live, and known to be orphans.
    pub orphans: Vec<Key>,
    /// Live, and possibly orphaned before we looked.
    pub suspects: Vec<Key>,
    pub exiting: Vec<Key>,
    /// Ended, and perhaps zombies. No snapshot has shown that yet.
    pub ended: Vec<Key>,
    /// Live, with enough children for a pile-up.
    pub keepers: Vec<Key>,
    /// Live, and their own parent is in another workload or an outer PID namespace.
    pub entrants: Vec<Key>,
    /// The ids of those that its live processes are in.
    pub cgroups: Vec<[u64; 2]>,
}

impl Census {
    pub fn take(table: &Table, zombie_grace: Duration) -> Self {
        let mut census = Self::default();
        for process in table.all().filter(|process| process.is_watched()) {
            let Some(workload) = process.workload() else { continue };
            let tally = census.tallies.entry(workload).or_default();
            let age = process.zombie_age().filter(|_| !table.has_pending_adoption(process.key));
            if let Some(age) = age {
                tally.add_zombie(process, age, zombie_grace);
                if age >= zombie_grace && process.adoption.is_some() && process.tracer().is_none() {
                    census.deaf_adopters.insert(process.parent);
                }
            } else if process.was_seen(Flags::EXITING) {
                tally.exiting.push(process.key);
                let namespace =
                    process.seen.filter(|_| process.is_init()).map(|seen| seen.pid_namespace);
                census.dying_namespaces.extend(namespace.map(|namespace| (namespace, Vec::new())));
            }
            match process.awaits_reap_since() {
                None => tally.add_live(process, table),
                Some(since)
                    if age.is_none_or(|age| age < zombie_grace) && process.may_be_zombie() =>
                {
                    let oldest = census.oldest_unconfirmed.get_or_insert(since);
                    *oldest = since.min(*oldest);
                    tally.ended.extend(age.is_none().then_some(process.key));
                }
                Some(_) => {}
            }
        }
        let is_held_up =
            |adopter: &Process| adopter.was_seen(Flags::STOPPED | Flags::FROZEN | Flags::BLOCKED);
        census
            .deaf_adopters
            .retain(|&key| table.get(key).is_some_and(|adopter| !is_held_up(adopter)));
        if !census.dying_namespaces.is_empty() {
            for process in table.all().filter(|process| !process.is_init()) {
                let Some(seen) = process.seen else { continue };
                if let Some(members) = census.dying_namespaces.get_mut(&seen.pid_namespace) {
                    members.push(process.key);
                }
            }
        }
        for tally in census.tallies.values_mut() {
            let Tally { zombies, orphans, suspects, exiting, ended, keepers, entrants, .. } = tally;
            for list in [zombies, orphans, suspects, exiting, ended, keepers, entrants] {
                list.sort_unstable();
                list.shrink_to_fit();
            }
            tally.live.shrink_to_fit();
            let oldest = tally.oldest_process;
            let is_suspect = |process: &Process| signs::may_be_an_orphan(table, process, oldest);
            tally.suspects.retain(|&key| table.get(key).is_some_and(is_suspect));
        }
        census
    }

    /// `None` if the workload has no process, alive or dead.
    pub fn of(&self, workload: WorkloadId) -> Option<&Tally> {
        self.tallies.get(&workload)
    }

    /// The oldest live process of this one's workload.
    pub fn oldest_beside(&self, process: &Process) -> Option<Key> {
        self.of(process.workload()?)?.oldest_process
    }

    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.tallies.values()
    }
}

impl Tally {
    pub fn zombie_count(&self) -> usize {
        self.counted_zombies.iter().sum()
    }

    /// As the pids controller would count.
    pub fn tasks(&self) -> u64 {
        self.threads + self.zombies.len() as u64
    }

    fn add_zombie(&mut self, zombie: &Process, age: Duration, grace: Duration) {
        self.zombies.push(zombie.key);
        if age >= grace {
            self.counted_zombies[zombie.parentage() as usize] += 1;
            self.oldest_zombie = self.oldest_zombie.max(age);
        }
    }

    fn add_live(&mut self, process: &Process, table: &Table) {
        self.live.push(process.key);
        self.threads += u64::from(process.threads());
        self.oldest_process =
            Some(self.oldest_process.map_or(process.key, |key| key.min(process.key)));
        if self.cgroups.len() < MAX_CGROUPS && !self.cgroups.contains(&process.cgroups) {
            self.cgroups.push(process.cgroups);
        }
        self.is_partly_frozen |= process.was_seen(Flags::FROZEN);
        if process.child_count() >= ENOUGH_TO_PILE_UP {
            self.keepers.push(process.key);
        }
        if process.orphaning().is_some() {
            return self.orphans.push(process.key);
        }
        if process.parentage() == Parentage::Unknown {
            self.suspects.push(process.key);
        }
        let is_elsewhere =
            |parent: &Process| parent.place != process.place || process.came_from_outside(parent);
        if process.adoption.is_none() && table.parent_of(process).is_some_and(is_elsewhere) {
            self.entrants.push(process.key);
        }
    }
}
