//! The processes and sockets whose traffic the kernel is to count.

use std::collections::BTreeMap;
use std::hash::Hash;

use reaper_common::usage::{MAX_WATCHED, hook};
use rustc_hash::FxHashSet;

use super::ways::{Family, Suspect};
use crate::ids::{Key, WorkloadId};

/// Whose a socket is, and the hook that counts for it.
pub type Counted = (Family, u8);

/// A table in the room of a sorted list.
#[derive(Default, PartialEq)]
pub struct Listed<K, V>(Vec<(K, V)>);

impl<K: Ord, V> Listed<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        Some(&self.0[self.0.binary_search_by(|(own, _)| own.cmp(key)).ok()?].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.0.iter()
    }
}

#[derive(Default, PartialEq)]
pub struct Watchlist {
    pub processes: Listed<Key, Family>,
    /// By their [keys](reaper_common::usage::socket_key).
    pub sockets: Listed<u64, Counted>,
    pub hooks_for_processes: [bool; hook::COUNT],
    /// Every tree that needs a hook sleeps, so a hook that costs much may rest.
    pub are_all_asleep: bool,
}

/// Where two trees give the same entry, the first holds.
#[derive(Default)]
pub(super) struct Wishes {
    processes: BTreeMap<WorkloadId, Vec<(Key, Family)>>,
    sockets: BTreeMap<WorkloadId, Vec<(u64, Counted)>>,
    pub hooks_for_processes: [bool; hook::COUNT],
    pub has_one_awake: bool,
}

impl Wishes {
    pub fn add(&mut self, suspect: &Suspect<'_>, sockets: &mut Vec<(u64, Counted)>) {
        let Some(workload) = suspect.root.workload() else { return };
        let processes = self.processes.entry(workload).or_default();
        if processes.len() < MAX_WATCHED as usize {
            processes.extend(suspect.tree.members.iter().map(|&member| (member, suspect.family)));
        }
        self.sockets.entry(workload).or_default().append(sockets);
    }

    pub fn within_bounds(self) -> Watchlist {
        let are_all_asleep = !self.has_one_awake && !self.processes.is_empty();
        Watchlist {
            processes: within_bound(self.processes),
            sockets: within_bound(self.sockets),
            hooks_for_processes: self.hooks_for_processes,
            are_all_asleep,
        }
    }
}

/// Past it, the workloads with the most go short.
fn within_bound<K: Copy + Ord + Hash, V>(
    wishes: BTreeMap<WorkloadId, Vec<(K, V)>>,
) -> Listed<K, V> {
    let mut wishes: Vec<_> = wishes.into_values().collect();
    wishes.sort_by_key(Vec::len);
    let mut met = FxHashSet::default();
    let distinct = wishes.into_iter().flatten().filter(|&(key, _)| met.insert(key));
    let mut granted: Vec<_> = distinct.take(MAX_WATCHED as usize).collect();
    granted.sort_unstable_by_key(|&(key, _)| key);
    Listed(granted)
}
