//! Notes what changes among some processes and all that they fork, so that nobody need search.

use rustc_hash::FxHashSet;

use super::{Key, Marks, Process, Table};

#[derive(Default)]
pub(super) struct Followed {
    keys: FxHashSet<Key>,
    changed: FxHashSet<Key>,
}

impl Followed {
    pub fn note_fork(&mut self, parent: Key, child: Key) {
        if self.keys.contains(&parent) {
            self.keys.insert(child);
            self.changed.insert(child);
        }
    }

    pub fn note_change(&mut self, key: Key) {
        if self.keys.contains(&key) {
            self.changed.insert(key);
        }
    }

    pub fn note_reap(&mut self, key: Key) {
        if self.keys.remove(&key) {
            self.changed.insert(key);
        }
    }
}

impl Table {
    pub fn follow(&mut self, key: Key) {
        self.mark(key, Marks::WAS_ACTED_ON);
        self.followed.keys.insert(key);
        self.followed.changed.insert(key);
    }

    pub fn is_followed(&self, key: Key) -> bool {
        self.followed.keys.contains(&key)
    }

    pub fn unfollow_all(&mut self) {
        self.followed = Followed::default();
    }

    /// Those that [`Self::take_changes_of_followed`] would give, in no order.
    pub fn changed_followed(&self) -> impl Iterator<Item = &Process> {
        self.followed.changed.iter().filter_map(|&key| self.get(key))
    }

    /// Those of which a record or a snapshot has told since the last call, oldest first.
    pub fn take_changes_of_followed(&mut self) -> Vec<Key> {
        let mut changed: Vec<_> = std::mem::take(&mut self.followed.changed).into_iter().collect();
        changed.sort_unstable();
        changed
    }
}
