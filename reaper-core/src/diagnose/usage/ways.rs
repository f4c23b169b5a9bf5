//! What each descriptor of a tree is for, by who has its other end.

use std::time::Duration;

use reaper_common::record::class;
use reaper_common::usage::descriptor_flag::LOCKED;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::answer::{Answer, Doubt};
use crate::diagnose::channels::{Channel, OpenFile};
use crate::diagnose::{Model, OrphanTree};
use crate::ids::Key;
use crate::lineage::Process;
use crate::time::Moment;

/// Records are applied within a tenth of this.
const JOINS_TABLE_WITHIN: Duration = Duration::from_secs(1);

/// Those whose talk among themselves is no use: the leftovers of one parent, or a member of a pile.
pub type Family = u64;

pub struct Suspect<'a> {
    pub root: &'a Process,
    pub tree: &'a OrphanTree,
    pub family: Family,
    /// Otherwise it is in a pile.
    pub is_orphan: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// A listener, or a named pipe.
    Door,
    /// An accepted connection, with the oldest holder of its other end if that is on this machine.
    Client(Option<Key>),
    /// A pipe or a socket pair from outside.
    Line,
    /// An accepted connection from another tree of its family.
    Sibling,
    OwnConnection,
    /// Whatever passes there cannot be seen.
    Opaque,
    /// Nothing reaches the tree through it.
    Closed,
}

/// Who holds one end of a channel.
#[derive(Clone, Copy, Default)]
struct Holders {
    oldest: Option<Key>,
    /// That of the oldest, if it has one.
    family: Option<Family>,
    are_mixed: bool,
}

pub struct Ways<'a> {
    model: &'a Model,
    /// By member: its tree's root.
    trees: FxHashMap<Key, (&'a Process, Family)>,
    /// By the near end. Thousands of orphans can share one.
    far_ends: FxHashMap<(u8, u64), Holders>,
}

/// Never 0.
pub fn family_of(key: Key) -> Family {
    (key.started ^ key.tgid << 40) | 1 << 63
}

impl<'a> Ways<'a> {
    pub fn new(model: &'a Model, suspects: impl Iterator<Item = Suspect<'a>>) -> Self {
        let members = suspects.flat_map(|Suspect { root, tree, family, .. }| {
            tree.members.iter().map(move |&member| (member, (root, family)))
        });
        Self { model, trees: members.collect(), far_ends: FxHashMap::default() }
    }

    /// `ports` are those that the holder's tree listens on.
    pub fn of(&mut self, held: &OpenFile, suspect: &Suspect<'_>, ports: &[u16]) -> Way {
        let is_output = matches!(held.number, 1 | 2);
        match held.class {
            class::LISTENER | class::FIFO => return Way::Door,
            class::OTHER if held.number <= 2 => return Way::Closed,
            class::OTHER | class::SERVED_DEVICE => return Way::Opaque,
            // As the journal's socket is, and the pairs that Node gives for pipes.
            class::UNIX_CONNECTED | class::SOCKET_PAIR if is_output => return Way::Closed,
            class::PIPE_READ | class::SOCKET_PAIR => {}
            _ if held.is_connection() => {}
            _ => return Way::Closed,
        }
        let far = self.far_end(held);
        let is_inner = far.family == Some(suspect.family) && !far.are_mixed;
        let far_root =
            far.oldest.and_then(|oldest| self.trees.get(&oldest)).map(|(root, _)| root.key);
        match held.class {
            class::TCP_ACCEPTED | class::UNIX_ACCEPTED
                if is_inner && far_root != Some(suspect.root.key) =>
            {
                Way::Sibling
            }
            _ if is_inner => Way::Closed,
            class::PIPE_READ | class::SOCKET_PAIR if far.oldest.is_none() => Way::Closed,
            class::PIPE_READ | class::SOCKET_PAIR => Way::Line,
            class::TCP_ACCEPTED | class::UNIX_ACCEPTED => Way::Client(far.oldest),
            // A listener with a queue of length 0 leaves no mark on what it accepts.
            class::TCP_CONNECTED if ports.contains(&held.port) => Way::Client(far.oldest),
            _ => Way::OwnConnection,
        }
    }

    fn far_end(&mut self, near: &OpenFile) -> Holders {
        let (model, channels) = (self.model, &self.model.probed.channels);
        let Some(channel) = Channel::any_of(near) else { return Holders::default() };
        *self.far_ends.entry((near.class, near.inode)).or_insert_with(|| {
            let mut holders = Holders::default();
            for end in channels.ends(channel).filter(|end| !end.is_same_end(near)) {
                let family = self.trees.get(&end.holder).map(|&(_, family)| family);
                let may_be_own_child = model.may_be_missing(end.holder)
                    && (!near.is_connection() || holders.oldest.is_some());
                if family.is_none() && (may_be_own_child || model.has_ended(end.holder)) {
                    continue;
                }
                match holders.oldest {
                    None => (holders.oldest, holders.family) = (Some(end.holder), family),
                    Some(_) => holders.are_mixed |= family != holders.family,
                }
            }
            holders
        })
    }
}

impl Model {
    /// Whether it was born so shortly before the latest scan that the table may not have had it.
    pub(super) fn may_be_missing(&self, process: Key) -> bool {
        let scanned_at = self.probed.channels.scanned_at.unwrap_or_default();
        Moment(process.started) > scanned_at.earlier_by(JOINS_TABLE_WITHIN)
    }

    /// Whether any member holds what is not known to be harmless.
    pub fn holds_more_than_harmless(&self, root: &Process, tree: &OrphanTree) -> Answer {
        let channels = &self.probed.channels;
        let members: FxHashSet<_> = tree.members.iter().copied().collect();
        let console = channels.stdout(root.parent);
        // The first that leads outside ends the search, so each that was met before does not.
        let mut met = FxHashSet::default();
        let mut stays_inside = |held: &OpenFile| {
            let unmet = Channel::of(held).filter(|&channel| met.insert(channel));
            let mut ends = unmet.into_iter().flat_map(|channel| channels.ends(channel));
            ends.all(|end| members.contains(&end.holder) || self.has_ended(end.holder))
        };
        let mut is_harmless = |held: &OpenFile| match held.class {
            class::FILE | class::NOWHERE => !held.is(LOCKED),
            class::PIPE_READ | class::PIPE_WRITE | class::SOCKET_PAIR => {
                held.number <= 2 || stays_inside(held)
            }
            class::UNIX_CONNECTED => matches!(held.number, 1 | 2),
            // A container's terminal is every process's there, and no person's.
            class::OTHER => held.number <= 2 && console.is_some_and(|it| it.is_same_end(held)),
            _ => false,
        };
        self.holds(root, tree, |held| !is_harmless(held))
    }

    /// Unknown if the latest scan failed, or did not cover a member.
    pub fn holds(
        &self,
        root: &Process,
        tree: &OrphanTree,
        mut is_it: impl FnMut(&OpenFile) -> bool,
    ) -> Answer {
        let channels = &self.probed.channels;
        // One that was born since the scan holds what its parent did.
        let is_older = |key: &&Key| **key == root.key || !channels.is_younger_than_scan(**key);
        let of_member = |&member: &Key| {
            let held = channels.held_by(member);
            if !channels.was_scanned(member) || held.iter().any(|it| it.class == class::UNKNOWN) {
                return Answer::Unknown(Doubt::Descriptors);
            }
            Answer::known(held.iter().any(&mut is_it))
        };
        Answer::any(tree.members.iter().filter(is_older).map(of_member))
            .unless_missed(self.old_scan(root))
    }

    /// What an older scan showed is still a reason to spare, but not what it lacked.
    pub fn old_scan(&self, process: &Process) -> Option<Doubt> {
        let is_current = process.workload().is_some_and(|id| self.probed.has_current_channels(id));
        (!is_current).then_some(Doubt::Descriptors)
    }
}
