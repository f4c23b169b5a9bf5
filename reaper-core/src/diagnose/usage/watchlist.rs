//! The processes and sockets whose traffic the kernel is to count.

use std::collections::BTreeMap;

use reaper_common::usage::MAX_WATCHED;
use rustc_hash::FxHashMap;

use super::ways::{Family, Suspect};
use crate::ids::{Key, WorkloadId};

/// Whose a socket is, and the hook that counts for it.
pub type Counted = (Family, u8);

#[derive(Default, PartialEq)]
pub struct Watchlist {
    pub processes: FxHashMap<Key, Family>,
    /// By their [keys](reaper_common::usage::socket_key).
    pub sockets: FxHashMap<u64, Counted>,
    pub counts_own_sockets: bool,
}

/// Where two trees give the same entry, the first holds.
#[derive(Default)]
pub(super) struct Wishes {
    processes: BTreeMap<WorkloadId, Vec<(Key, Family)>>,
    sockets: BTreeMap<WorkloadId, Vec<(u64, Counted)>>,
    pub counts_own_sockets: bool,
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
        Watchlist {
            processes: within_bound(self.processes),
            sockets: within_bound(self.sockets),
            counts_own_sockets: self.counts_own_sockets,
        }
    }
}

/// Past it, the workloads with the most go short.
fn within_bound<K: Eq + std::hash::Hash, V>(
    wishes: BTreeMap<WorkloadId, Vec<(K, V)>>,
) -> FxHashMap<K, V> {
    let mut wishes: Vec<_> = wishes.into_values().collect();
    wishes.sort_by_key(Vec::len);
    let mut granted = FxHashMap::default();
    for (key, value) in wishes.into_iter().flatten() {
        if granted.len() == MAX_WATCHED as usize {
            break;
        }
        granted.entry(key).or_insert(value);
    }
    granted
}
