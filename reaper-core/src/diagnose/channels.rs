//! Who holds the pipes and socket pairs that orphans hold.

use reaper_common::record::{Descriptor, class};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lineage::{Key, WorkloadId};
use crate::time::Moment;

/// Both ends of a pipe or a socket pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Pipe(u64),
    /// By the lower of its two inodes.
    Pair(u64),
}

/// What matters of a [`Descriptor`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenFile {
    pub holder: Key,
    pub number: u32,
    pub class: u32,
    pub inode: u64,
    peer: u64,
}

/// Each descriptor is stored once, since there are several for each of thousands of orphans.
#[derive(Default)]
pub struct Channels {
    pub(super) scanned_at: Option<Moment>,
    /// The processes whose descriptors are all here.
    pub(super) subjects: FxHashMap<Key, WorkloadId>,
    /// Those with more descriptors than a scan keeps. What is here of them is from an earlier scan.
    pub cut: FxHashSet<WorkloadId>,
    /// Sorted by holder.
    descriptors: Vec<OpenFile>,
    /// Places in `descriptors`.
    by_channel: FxHashMap<Channel, Vec<u32>>,
}

impl From<Descriptor> for OpenFile {
    fn from(Descriptor { header, holder, class, inode, peer, .. }: Descriptor) -> Self {
        Self { holder, number: header.value, class, inode, peer }
    }
}

impl Channel {
    pub fn of(descriptor: &OpenFile) -> Option<Self> {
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
    /// `descriptors` are those of the subjects, and of whoever else holds their channels.
    pub(super) fn new(
        subjects: FxHashMap<Key, WorkloadId>,
        cut: FxHashSet<WorkloadId>,
        mut descriptors: Vec<OpenFile>,
        at: Moment,
    ) -> Self {
        descriptors.sort_unstable();
        descriptors.dedup();
        descriptors.shrink_to_fit();
        let mut by_channel: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (place, descriptor) in (0..).zip(&descriptors) {
            if let Some(channel) = Channel::of(descriptor) {
                by_channel.entry(channel).or_default().push(place);
            }
        }
        Self { scanned_at: Some(at), subjects, cut, descriptors, by_channel }
    }

    /// Of a process that is no subject, only some.
    pub fn held_by(&self, holder: Key) -> &[OpenFile] {
        let start = self.descriptors.partition_point(|one| one.holder < holder);
        let end = self.descriptors.partition_point(|one| one.holder <= holder);
        &self.descriptors[start..end]
    }

    pub fn is_held_by(&self, channel: Channel, holder: Key) -> bool {
        let holder_at = |&place: &u32| self.descriptors[place as usize].holder;
        let places = self.by_channel.get(&channel);
        places.is_some_and(|places| places.binary_search_by_key(&holder, holder_at).is_ok())
    }

    pub fn was_scanned(&self, holder: Key) -> bool {
        self.subjects.contains_key(&holder)
    }

    /// In the order of their holders.
    pub fn ends(&self, channel: Channel) -> impl ExactSizeIterator<Item = &OpenFile> + Clone {
        let places = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        places.iter().map(|&place| &self.descriptors[place as usize])
    }

    /// `None` if the scan did not cover the process, or could not tell what it holds.
    pub fn listens(&self, holder: Key) -> Option<bool> {
        let holds = |class| self.held_by(holder).iter().any(|held| held.class == class);
        (self.was_scanned(holder) && !holds(class::UNKNOWN)).then(|| holds(class::LISTENER))
    }

    /// A process born since the scan holds what its parent did.
    pub fn may_listen(&self, holder: Key) -> bool {
        self.listens(holder).unwrap_or(self.scanned_at.is_none_or(|at| Moment(holder.started) < at))
    }

    /// Its stdout and stderr.
    pub fn outputs(&self, holder: Key) -> impl Iterator<Item = &OpenFile> {
        self.held_by(holder)
            .iter()
            .take_while(|held| held.number <= 2)
            .filter(|held| held.number > 0)
    }

    /// The channels that it holds beside the three that every process inherits.
    pub fn private(&self, holder: Key) -> impl Iterator<Item = Channel> {
        let standard = self.held_by(holder).iter().take_while(|held| held.number <= 2);
        let inherited: Vec<_> = standard.filter_map(Channel::of).collect();
        self.held_by(holder)
            .iter()
            .filter_map(Channel::of)
            .filter(move |one| !inherited.contains(one))
    }
}
