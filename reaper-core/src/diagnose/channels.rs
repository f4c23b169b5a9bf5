//! What suspects hold and have done, and who else holds their pipes, sockets and locks.

use reaper_common::record::{Descriptor, class};
use reaper_common::usage::{hook, socket_key};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::answer::{Answer, Doubt};
use crate::lineage::{Key, WorkloadId};
use crate::time::Moment;

/// What several descriptors have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Pipe(u64),
    /// By the lower of its two inodes.
    Pair(u64),
    /// Between a client and a listener.
    Connection(u64),
    LockedFile(u64),
}

/// What matters of a [`Descriptor`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenFile {
    pub holder: Key,
    pub number: u32,
    pub class: u8,
    pub port: u16,
    pub inode: u64,
    peer: u64,
    pub received: u32,
    pub exchanged: u32,
    /// Its hook is in the upper half.
    flags: u8,
}

/// How often the kernel has skipped each hook since it was attached, if it is.
pub type Skips = [Option<u64>; hook::COUNT];

/// Each descriptor is stored once, since there are several for each of thousands of orphans.
#[derive(Default)]
pub struct Channels {
    pub scanned_at: Option<Moment>,
    /// The processes whose descriptors are all here.
    pub(super) subjects: FxHashMap<Key, WorkloadId>,
    /// Those with more descriptors than a scan keeps. What is here of them is from an earlier scan.
    pub cut: FxHashSet<WorkloadId>,
    /// They have more clients than the scan kept.
    pub(super) with_hidden_clients: FxHashSet<Key>,
    /// By those who have a subject's pipe as their stdin, and by the subjects that write there.
    pub(super) written_near_filters: FxHashMap<Key, u64>,
    pub(super) skips: Skips,
    /// The pipes whose reading end is open.
    read_pipes: FxHashSet<u64>,
    written_pipes: FxHashSet<u64>,
    classes: FxHashSet<u8>,
    /// Sorted by holder.
    descriptors: Vec<OpenFile>,
    /// Places in `descriptors`.
    by_channel: FxHashMap<Channel, Vec<u32>>,
}

impl From<Descriptor> for OpenFile {
    fn from(descriptor: Descriptor) -> Self {
        let Descriptor { header, holder, class, port, inode, peer, .. } = descriptor;
        let Descriptor { received, exchanged, flags, hook, .. } = descriptor;
        let (number, flags) = (header.value, flags | hook << 4);
        Self { holder, number, class, port, inode, peer, received, exchanged, flags }
    }
}

impl OpenFile {
    /// Of a held lock: who took it and who waits for it, by their PIDs in the root namespace.
    pub fn taker_and_waiter(&self) -> (u64, u64) {
        (self.peer >> 32, self.peer & u64::from(u32::MAX))
    }

    /// Any of these [flags](reaper_common::usage::descriptor_flag).
    pub fn is(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    pub fn hook(&self) -> u8 {
        self.flags >> 4
    }

    /// Of a Unix socket.
    pub fn was_made_by(&self, process: Key) -> bool {
        self.peer >> 32 == process.tgid
    }

    /// Of a Unix socket, or 0.
    fn other_inode(&self) -> u64 {
        self.peer & u64::from(u32::MAX)
    }

    /// In the hooks' table.
    pub fn socket_key(&self) -> u64 {
        socket_key(self.hook(), self.inode, self.peer)
    }

    /// Threads can each report it, with other counts.
    pub(super) fn identity(&mut self) -> (Key, u32, u64) {
        (self.holder, self.number, self.inode)
    }

    /// Of two descriptors of one channel.
    pub fn is_same_end(&self, other: &Self) -> bool {
        (self.class, self.inode) == (other.class, other.inode)
    }

    pub fn is_connection(&self) -> bool {
        matches!(Channel::any_of(self), Some(Channel::Connection(_)))
    }
}

impl Channel {
    pub fn any_of(file: &OpenFile) -> Option<Self> {
        match file.class {
            class::TCP_ACCEPTED | class::TCP_CONNECTED => Some(Self::Connection(file.peer)),
            class::UNIX_ACCEPTED | class::UNIX_CONNECTED => {
                Some(Self::Connection(file.inode.min(file.other_inode())))
            }
            class::LOCK_HOLDER | class::LOCKED_FILE => Some(Self::LockedFile(file.inode)),
            _ => Self::of(file),
        }
    }

    /// Only a pipe or a socket pair, which a process gets from its relatives.
    pub fn of(descriptor: &OpenFile) -> Option<Self> {
        match descriptor.class {
            class::PIPE_READ | class::PIPE_WRITE => Some(Self::Pipe(descriptor.inode)),
            class::SOCKET_PAIR if descriptor.other_inode() != 0 => {
                Some(Self::Pair(descriptor.inode.min(descriptor.other_inode())))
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
        descriptors.dedup_by_key(OpenFile::identity);
        descriptors.shrink_to_fit();
        let mut by_channel: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (place, descriptor) in (0..).zip(&descriptors) {
            if let Some(channel) = Channel::any_of(descriptor) {
                by_channel.entry(channel).or_default().push(place);
            }
        }
        by_channel.values_mut().for_each(Vec::shrink_to_fit);
        let inodes = |class| {
            descriptors.iter().filter(|held| held.class == class).map(|held| held.inode).collect()
        };
        Self {
            scanned_at: Some(at),
            subjects,
            cut,
            read_pipes: inodes(class::PIPE_READ),
            written_pipes: inodes(class::PIPE_WRITE),
            classes: descriptors.iter().fold(FxHashSet::default(), |mut classes, one| {
                classes.insert(one.class);
                classes
            }),
            descriptors,
            by_channel,
            ..Self::default()
        }
    }

    /// Whether this hook has seen everything since the `earlier` scan. Hooks change only after one.
    pub(super) fn has_missed_nothing(&self, earlier: &Self, hook: u8) -> bool {
        let skips = |channels: &Self| channels.skips.get(usize::from(hook)).copied().flatten();
        hook == hook::NONE || skips(self) == skips(earlier).or(Some(0))
    }

    pub(super) fn all(&self) -> &[OpenFile] {
        &self.descriptors
    }

    /// The internet ports that it listens on.
    pub fn ports(&self, holder: Key) -> impl Iterator<Item = u16> {
        let held = if self.has_any(class::LISTENER) { self.held_by(holder) } else { &[] };
        let listeners = held.iter().filter(|held| held.class == class::LISTENER);
        listeners.map(|held| held.port).filter(|&port| port != 0)
    }

    pub fn stdout(&self, holder: Key) -> Option<&OpenFile> {
        self.outputs(holder).find(|held| held.number == 1)
    }

    /// Whether its stdout or stderr is a pipe or a socket pair whose other end is closed.
    pub fn has_unread_output(&self, holder: Key) -> bool {
        self.outputs(holder).any(|output| self.leads_nowhere(output))
    }

    /// Whether it is a pipe or a socket pair whose other end is closed.
    pub fn leads_nowhere(&self, held: &OpenFile) -> bool {
        match held.class {
            class::PIPE_READ => !self.written_pipes.contains(&held.inode),
            class::PIPE_WRITE => !self.read_pipes.contains(&held.inode),
            class => class == class::SOCKET_PAIR && held.other_inode() == 0,
        }
    }

    /// Of a process that is no subject, only some.
    pub fn held_by(&self, holder: Key) -> &[OpenFile] {
        let start = self.descriptors.partition_point(|one| one.holder < holder);
        let rest = &self.descriptors[start..];
        // Most hold a few, and some hold thousands.
        let bound = std::iter::successors(Some(4), |bound| Some(bound * 4))
            .find(|&bound| rest.get(bound).is_none_or(|held| held.holder != holder));
        let near = &rest[..bound.unwrap_or(0).min(rest.len())];
        &near[..near.partition_point(|held| held.holder == holder)]
    }

    /// Whether any descriptor is of this class. If none is, thousands of searches can be spared.
    pub fn has_any(&self, class: u8) -> bool {
        self.classes.contains(&class)
    }

    pub fn is_held_by(&self, channel: Channel, holder: Key) -> bool {
        self.ends_of(channel, holder).next().is_some()
    }

    pub fn ends_of(&self, channel: Channel, holder: Key) -> impl Iterator<Item = &OpenFile> {
        let places = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        let at = |&place: &u32| &self.descriptors[place as usize];
        let start = places.partition_point(|place| at(place).holder < holder);
        places[start..].iter().map(at).take_while(move |end| end.holder == holder)
    }

    pub fn was_scanned(&self, holder: Key) -> bool {
        self.subjects.contains_key(&holder)
    }

    /// In the order of their holders.
    pub fn ends(&self, channel: Channel) -> impl ExactSizeIterator<Item = &OpenFile> + Clone {
        let places = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        places.iter().map(|&place| &self.descriptors[place as usize])
    }

    /// Unknown if the scan did not cover the process, or could not tell what it holds.
    pub fn listens(&self, holder: Key) -> Answer {
        let holds = |class| self.held_by(holder).iter().any(|held| held.class == class);
        if !self.was_scanned(holder) || holds(class::UNKNOWN) {
            return Answer::Unknown(Doubt::Descriptors);
        }
        Answer::known(holds(class::LISTENER))
    }

    pub fn is_younger_than_scan(&self, process: Key) -> bool {
        !self.was_scanned(process)
            && self.scanned_at.is_some_and(|at| Moment(process.started) >= at)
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
