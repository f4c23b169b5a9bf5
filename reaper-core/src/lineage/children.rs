//! The children of one process, oldest first.
//!
//! They mostly come in order of age and go in that order too, which a queue does best. But a
//! change in the middle of a queue costs its length, so a large family gets a tree.

use std::collections::{BTreeSet, VecDeque};

use super::Key;

/// A busy parent has several hundred, because the news of a reap is late.
const MAX_QUEUED: usize = 1024;
/// A queue keeps so much room, however few are left in it.
const KEPT_ROOM: usize = 16;

/// Boxed, since most processes never have a child.
#[derive(Debug, Default)]
pub(super) struct Children(Option<Box<Keys>>);

/// One of the two is empty.
#[derive(Debug, Default)]
struct Keys {
    few: VecDeque<Key>,
    many: BTreeSet<Key>,
}

impl Children {
    pub fn insert(&mut self, key: Key) {
        let Keys { few, many } = &mut **self.0.get_or_insert_default();
        if few.len() == MAX_QUEUED {
            many.extend(std::mem::take(few));
        }
        if !many.is_empty() {
            many.insert(key);
        } else if few.back().is_none_or(|&youngest| youngest < key) {
            few.push_back(key);
        } else if let Err(place) = few.binary_search(&key) {
            few.insert(place, key);
        }
    }

    pub fn remove(&mut self, key: Key) {
        let Some(Keys { few, many }) = self.0.as_deref_mut() else { return };
        if !many.is_empty() {
            many.remove(&key);
            if many.len() < MAX_QUEUED / 2 {
                few.extend(std::mem::take(many));
            }
        } else if few.front() == Some(&key) {
            few.pop_front();
        } else if let Ok(place) = few.binary_search(&key) {
            few.remove(place);
        }
        if few.capacity() > KEPT_ROOM.max(few.len() * 8) {
            few.shrink_to(KEPT_ROOM.max(few.len() * 2));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Key> {
        self.0.iter().flat_map(|keys| keys.few.iter().chain(&keys.many)).copied()
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |keys| keys.few.len() + keys.many.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(40))]

        #[test]
        fn they_behave_as_a_sorted_set_at_any_size(
            runs in prop::collection::vec((any::<bool>(), 0..2000u64, 0..1500u64, 1..4u64), 1..12),
        ) {
            let (mut children, mut expected) = (Children::default(), BTreeSet::new());
            for (is_arrival, first, count, stride) in runs {
                for number in (0..count).map(|step| (first + step * stride) % 2000) {
                    let key = Key { started: number / 2, tgid: number };
                    if is_arrival {
                        children.insert(key);
                        expected.insert(key);
                    } else {
                        children.remove(key);
                        expected.remove(&key);
                    }
                    prop_assert_eq!(children.len(), expected.len());
                }
                prop_assert!(children.iter().eq(expected.iter().copied()));
            }
        }
    }

    #[test]
    fn the_room_of_a_storm_is_given_back() {
        let mut children = Children::default();
        let keys = (0..5000).map(|number| Key { started: number, tgid: number });
        keys.clone().for_each(|key| children.insert(key));
        keys.for_each(|key| children.remove(key));
        assert!(children.is_empty() && children.0.unwrap().few.capacity() <= KEPT_ROOM);
    }
}
