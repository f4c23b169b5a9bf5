//! Who holds the pipes and socket pairs that orphans hold.

use reaper_common::record::{Descriptor, class};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::clock::Moment;
use crate::lineage::Key;

/// Both ends of a pipe or a socket pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Pipe(u64),
    /// By the lower of its two inodes.
    Pair(u64),
}

/// What matters of a [`Descriptor`].
#[derive(Clone, Copy)]
pub struct Held {
    pub holder: Key,
    pub number: u32,
    pub class: u32,
    pub inode: u64,
    peer: u64,
}

/// Each descriptor is stored once, since there are several for each of thousands of orphans.
#[derive(Default)]
pub struct Channels {
    scanned_at: Option<Moment>,
    subjects: FxHashSet<Key>,
    /// Sorted by holder.
    descriptors: Vec<Held>,
    /// Places in `descriptors`.
    by_channel: FxHashMap<Channel, Vec<u32>>,
}

impl From<Descriptor> for Held {
    fn from(Descriptor { header, holder, class, inode, peer, .. }: Descriptor) -> Self {
        Self { holder, number: header.value, class, inode, peer }
    }
}

impl Channel {
    pub fn of(descriptor: &Held) -> Option<Self> {
        match descriptor.class {
            class::PIPE_READ | class::PIPE_WRITE => Some(Self::Pipe(descriptor.inode)),
            class::SOCKET_PAIR if descriptor.peer != 0 => {
                Some(Self::Pair(descriptor.inode.min(descriptor.peer)))
            }
            _ => None,
        }
    }
}

impl Channels {
    /// Keeps what `subjects` hold, and whoever else holds the same.
    pub fn around(subjects: FxHashSet<Key>, all: Vec<Descriptor>, at: Moment) -> Self {
        let mut descriptors: Vec<_> = all.into_iter().map(Held::from).collect();
        let is_a_subjects = |one: &Held| subjects.contains(&one.holder);
        let shared = descriptors.iter().filter(|one| is_a_subjects(one)).filter_map(Channel::of);
        let mut by_channel: FxHashMap<_, _> = shared.map(|channel| (channel, Vec::new())).collect();
        descriptors.retain(|one| {
            is_a_subjects(one) || Channel::of(one).is_some_and(|of| by_channel.contains_key(&of))
        });
        descriptors.sort_unstable_by_key(|one| (one.holder, one.number));
        descriptors.shrink_to_fit();

        for (place, descriptor) in (0..).zip(&descriptors) {
            if let Some(ends) = Channel::of(descriptor).and_then(|of| by_channel.get_mut(&of)) {
                ends.push(place);
            }
        }
        Self { scanned_at: Some(at), subjects, descriptors, by_channel }
    }

    pub fn held_by(&self, holder: Key) -> &[Held] {
        if !self.subjects.contains(&holder) {
            return &[];
        }
        let start = self.descriptors.partition_point(|one| one.holder < holder);
        let end = self.descriptors.partition_point(|one| one.holder <= holder);
        &self.descriptors[start..end]
    }

    pub fn ends(&self, channel: Channel) -> impl ExactSizeIterator<Item = &Held> + Clone {
        let places = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        places.iter().map(|&place| &self.descriptors[place as usize])
    }

    /// `None` for a process that the scan did not cover.
    pub fn listens(&self, holder: Key) -> Option<bool> {
        let listens = || self.held_by(holder).iter().any(|held| held.class == class::LISTENER);
        self.subjects.contains(&holder).then(listens)
    }

    /// A process born since the scan holds what its parent did.
    pub fn may_listen(&self, holder: Key) -> bool {
        self.listens(holder).unwrap_or(self.scanned_at.is_none_or(|at| Moment(holder.started) < at))
    }

    /// Its stdout and stderr.
    pub fn outputs(&self, holder: Key) -> impl Iterator<Item = &Held> {
        self.held_by(holder).iter().filter(|held| matches!(held.number, 1 | 2))
    }

    /// The channels that it holds beside the three that every process inherits.
    pub fn private(&self, holder: Key) -> impl Iterator<Item = Channel> {
        let standard = self.held_by(holder).iter().filter(|held| held.number <= 2);
        let inherited: Vec<_> = standard.filter_map(Channel::of).collect();
        self.held_by(holder)
            .iter()
            .filter_map(Channel::of)
            .filter(move |one| !inherited.contains(one))
    }
}

#[cfg(test)]
mod tests {
    use reaper_common::record::Header;

    use super::*;

    #[test]
    fn it_keeps_what_subjects_hold_and_the_other_ends_in_whatever_order_they_come() {
        let [reader, orphan, idle, server, stranger] =
            [1, 2, 3, 4, 5].map(|n| Key { started: n, tgid: n });
        let open = |holder, value, class, inode| {
            let header = Header { value, ..Header::default() };
            Descriptor { header, holder, class, inode, ..Descriptor::default() }
        };
        let all = vec![
            open(orphan, 2, class::PIPE_WRITE, 70),
            open(server, 3, class::LISTENER, 80),
            open(stranger, 1, class::PIPE_WRITE, 90),
            open(reader, 5, class::PIPE_READ, 70),
            open(orphan, 1, class::PIPE_WRITE, 70),
        ];
        let subjects = [orphan, idle, server].into_iter().collect();
        let channels = Channels::around(subjects, all, Moment(9));

        let numbers = |key| channels.held_by(key).iter().map(|one| one.number).collect::<Vec<_>>();
        assert_eq!([orphan, idle, server, reader].map(numbers), [&[1, 2][..], &[], &[3], &[]]);
        let holders: Vec<_> = channels.ends(Channel::Pipe(70)).map(|end| end.holder).collect();
        assert_eq!(holders, [reader, orphan, orphan]);
        assert_eq!(channels.ends(Channel::Pipe(90)).len(), 0);
        let listens = [server, idle, reader].map(|key| channels.listens(key));
        assert_eq!(listens, [Some(true), Some(false), None]);
    }
}
