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

#[derive(Default)]
pub struct Channels {
    scanned_at: Option<Moment>,
    by_holder: FxHashMap<Key, Vec<Descriptor>>,
    by_channel: FxHashMap<Channel, Vec<Descriptor>>,
}

impl Channel {
    pub fn of(descriptor: &Descriptor) -> Option<Self> {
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
    pub fn around(subjects: &FxHashSet<Key>, all: &[Descriptor], at: Moment) -> Self {
        let mut channels = Self { scanned_at: Some(at), ..Self::default() };
        channels.by_holder.extend(subjects.iter().map(|&subject| (subject, Vec::new())));
        for descriptor in all {
            if let Some(held) = channels.by_holder.get_mut(&descriptor.holder) {
                held.push(*descriptor);
                channels
                    .by_channel
                    .extend(Channel::of(descriptor).map(|channel| (channel, Vec::new())));
            }
        }
        for descriptor in all {
            if let Some(ends) =
                Channel::of(descriptor).and_then(|one| channels.by_channel.get_mut(&one))
            {
                ends.push(*descriptor);
            }
        }
        channels
    }

    pub fn held_by(&self, holder: Key) -> &[Descriptor] {
        self.by_holder.get(&holder).map_or(&[], Vec::as_slice)
    }

    pub fn ends(&self, channel: Channel) -> &[Descriptor] {
        self.by_channel.get(&channel).map_or(&[], Vec::as_slice)
    }

    /// `None` for a process that the scan did not cover.
    pub fn listens(&self, holder: Key) -> Option<bool> {
        Some(self.by_holder.get(&holder)?.iter().any(|held| held.class == class::LISTENER))
    }

    /// A process born since the scan holds what its parent did.
    pub fn may_listen(&self, holder: Key) -> bool {
        self.listens(holder).unwrap_or(self.scanned_at.is_none_or(|at| Moment(holder.started) < at))
    }

    /// Its stdout and stderr.
    pub fn outputs(&self, holder: Key) -> impl Iterator<Item = &Descriptor> {
        self.held_by(holder).iter().filter(|held| matches!(held.header.value, 1 | 2))
    }

    /// The channels that it holds beside the three that every process inherits.
    pub fn private(&self, holder: Key) -> impl Iterator<Item = Channel> {
        let standard = self.held_by(holder).iter().filter(|held| held.header.value <= 2);
        let inherited: Vec<_> = standard.filter_map(Channel::of).collect();
        self.held_by(holder)
            .iter()
            .filter_map(Channel::of)
            .filter(move |one| !inherited.contains(one))
    }
}
