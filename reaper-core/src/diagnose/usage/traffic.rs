//! What has passed through one tree's descriptors between two scans.

use reaper_common::record::class;
use reaper_common::usage::descriptor_flag::COUNTED;
use reaper_common::usage::hook;
use rustc_hash::FxHashMap;

use super::watchlist::Counted;
use super::ways::{Suspect, Way, Ways};
use crate::answer::Answer;
use crate::diagnose::channels::{Channel, OpenFile};
use crate::diagnose::{Channels, Model, orphaned_at};
use crate::ids::Key;
use crate::lineage::{Process, StandingUse};
use crate::program::Role;
use crate::time::Moment;

#[derive(Default)]
pub struct Traffic {
    pub from_client: bool,
    pub from_line: bool,
    /// Its family has connected to it, or another tree of that holds a connection to it.
    pub from_kin: bool,
    pub of_its_own: bool,
    /// A filter has written after it got some of the tree's output.
    pub is_passed_on: bool,
    /// Something may have arrived uncounted.
    pub is_blind: bool,
    pub has_new_door: bool,
    pub has_opaque: bool,
    pub can_be_asked: bool,
    pub listens: bool,
    pub has_client: bool,
    pub has_remote_client: bool,
    /// The earliest that the latest client which is still there can have asked.
    pub asked_since: Option<Moment>,
    pub standing: Option<StandingUse>,
    /// Those that need a hook.
    pub sockets: Vec<(u64, Counted)>,
}

pub struct TwoScans<'a> {
    model: &'a Model,
    earlier: &'a Channels,
    /// By inode.
    before: FxHashMap<u64, &'a OpenFile>,
    /// By pipe.
    passed_on: FxHashMap<Channel, bool>,
}

impl<'a> TwoScans<'a> {
    pub fn new(model: &'a Model, earlier: &'a Channels) -> Self {
        let before = earlier.all().iter().map(|held| (held.inode, held)).collect();
        Self { model, earlier, before, passed_on: FxHashMap::default() }
    }

    pub fn traffic_of(&mut self, suspect: &Suspect<'_>, ways: &mut Ways<'_>) -> Traffic {
        let (channels, members) = (&self.model.probed.channels, &suspect.tree.members);
        let ports: Vec<_> = members.iter().flat_map(|&member| channels.ports(member)).collect();
        let is_blind = members.iter().any(|member| channels.with_hidden_clients.contains(member));
        let listens = members.iter().any(|&member| channels.listens(member) == Answer::Yes);
        let mut traffic = Traffic { is_blind, can_be_asked: is_blind, ..Traffic::default() };
        for held in members.iter().flat_map(|&member| channels.held_by(member)) {
            match ways.of(held, suspect, &ports) {
                Way::Closed if matches!(held.number, 1 | 2) => {
                    traffic.is_passed_on |= self.is_passed_on(held)
                }
                Way::Closed => {}
                Way::Opaque => traffic.has_opaque = true,
                Way::OwnConnection => self.take_own_connection(suspect, held, &mut traffic),
                Way::Sibling => traffic.from_kin = true,
                // It may be there only to send, and then what arrives is a reply.
                Way::Door if held.hook() == hook::UDP && held.port == 0 => {
                    (traffic.listens, traffic.has_opaque) = (true, true);
                    traffic.is_blind |= self.take_inlet(suspect, held, &mut traffic);
                }
                Way::Door => {
                    let before = self.before.get(&held.inode);
                    traffic.listens = true;
                    traffic.has_new_door |= before.is_none();
                    traffic.from_client |= self.take_inlet(suspect, held, &mut traffic);
                    let of_kin = |file: &OpenFile| file.exchanged.wrapping_sub(file.received);
                    traffic.from_kin |= before.is_some_and(|before| of_kin(before) != of_kin(held));
                }
                Way::Line => {
                    traffic.from_line |= self.take_inlet(suspect, held, &mut traffic);
                    traffic.has_client |= self.is_handed_over(held);
                }
                // A scan can meet one end of its own brief connection and miss the other. If it
                // listens, the hook has told whose that was.
                Way::Client(_) if listens && self.is_fleeting(held) => {
                    self.take_inlet(suspect, held, &mut traffic);
                }
                Way::Client(client) => self.take_client(suspect, held, client, &mut traffic),
            }
        }
        traffic
    }

    /// Whether it is new, and the table knows no holder of its other end.
    fn is_fleeting(&self, held: &OpenFile) -> bool {
        let ends =
            Channel::any_of(held).into_iter().flat_map(|it| self.model.probed.channels.ends(it));
        let mut far_ends = ends.filter(|end| !end.is_same_end(held));
        self.earlier.was_scanned(held.holder)
            && !self.before.contains_key(&held.inode)
            && !far_ends.any(|end| self.model.table.get(end.holder).is_some())
    }

    /// A pair that a stranger made stands for a client, as Dovecot's proxy for TLS does.
    fn is_handed_over(&self, held: &OpenFile) -> bool {
        let is_maker = |key| held.was_made_by(key);
        held.class == class::SOCKET_PAIR
            && !is_maker(held.holder)
            && !self.model.table.get(held.holder).is_some_and(|holder| {
                self.model.table.ancestors(holder).any(|ancestor| is_maker(ancestor.key))
            })
    }

    /// Says whether something has arrived.
    fn take_inlet(&self, suspect: &Suspect<'_>, held: &OpenFile, traffic: &mut Traffic) -> bool {
        traffic.can_be_asked = true;
        if held.hook() != hook::NONE {
            traffic.sockets.push((held.socket_key(), (suspect.family, held.hook())));
        }
        let Some(before) = self.before.get(&held.inode) else { return false };
        let channels = &self.model.probed.channels;
        traffic.is_blind |=
            !held.is(COUNTED) || !channels.has_missed_nothing(self.earlier, held.hook());
        // The hooks know a pile's parent as family, where that is an orphan.
        let count = |file: &OpenFile| match held.hook() == hook::NONE || suspect.is_orphan {
            true => file.received,
            false => file.exchanged,
        };
        held.is(COUNTED) && count(held) != count(before)
    }

    fn take_client(
        &self,
        suspect: &Suspect<'_>,
        held: &OpenFile,
        client: Option<Key>,
        traffic: &mut Traffic,
    ) {
        let (table, root) = (&self.model.table, suspect.root);
        let is_ancestor = |key: Key| table.ancestors(root).any(|ancestor| ancestor.key == key);
        let has_arrived = self.take_inlet(suspect, held, traffic);
        if client.is_some_and(is_ancestor) {
            // What a browser tells its driver unasked is no request.
            traffic.from_client |= has_arrived || !self.before.contains_key(&held.inode);
            return;
        }
        let is_descendant =
            |process: &Process| table.ancestors(process).any(|it| it.key == root.key);
        let new_client = client.filter(|&client| {
            Moment(client.started) > orphaned_at(root)
                && table
                    .get(client)
                    .map_or(!self.model.may_be_missing(client), |it| !is_descendant(it))
        });
        if let Some(client) = new_client.filter(|_| suspect.is_orphan) {
            traffic.standing = traffic.standing.max(Some(StandingUse::NewClient));
            traffic.asked_since = traffic.asked_since.max(Some(Moment(client.started)));
        }
        // A child inherits the clients of those before it.
        let is_own = self.oldest_holder(held, |holder| !is_ancestor(holder)) >= Some(root.key);
        traffic.has_client |= is_own;
        traffic.has_remote_client |= client.is_none();
        if is_own && !suspect.is_orphan {
            traffic.asked_since = Some(root.started());
        }
        traffic.from_client |=
            has_arrived || (held.hook() == hook::NONE && self.has_exchanged(held));
        traffic.from_client |= !self.before.contains_key(&held.inode);
    }

    fn take_own_connection(&self, suspect: &Suspect<'_>, held: &OpenFile, traffic: &mut Traffic) {
        traffic.has_opaque |= !held.is(COUNTED);
        traffic.of_its_own |= self.has_exchanged(held);
        if suspect.is_orphan && held.number > 2 && self.leads_to_an_ancestor(suspect, held) {
            traffic.standing = Some(StandingUse::OfAncestor);
        }
    }

    fn leads_to_an_ancestor(&self, suspect: &Suspect<'_>, held: &OpenFile) -> bool {
        let (channels, members) = (&self.model.probed.channels, &suspect.tree.members);
        // An ancestor that only shares this end has not accepted it.
        let accepts = |ancestor: &Process| {
            let mut ends =
                Channel::any_of(held).into_iter().flat_map(|it| channels.ends_of(it, ancestor.key));
            ends.any(|end| !end.is_same_end(held))
        };
        let only_launches = |ancestor: &Process| {
            matches!(ancestor.role(), Role::Init | Role::ServiceManager)
                || ancestor.role().is_runtime()
        };
        // TCP keeps no record of who connected.
        let has_connected = || match held.class {
            class::UNIX_CONNECTED => members.iter().any(|&member| held.was_made_by(member)),
            _ => self.oldest_holder(held, |_| true) >= Some(suspect.root.key),
        };
        let mut ancestors = self.model.table.ancestors(suspect.root);
        ancestors.any(|it| it.ending.is_none() && !only_launches(it) && accepts(it))
            && has_connected()
    }

    /// Of this end.
    fn oldest_holder(&self, held: &OpenFile, counts: impl Fn(Key) -> bool) -> Option<Key> {
        let ends = self.model.probed.channels.ends(Channel::any_of(held)?);
        ends.filter(|end| end.is_same_end(held)).map(|end| end.holder).find(|&key| counts(key))
    }

    fn has_exchanged(&self, held: &OpenFile) -> bool {
        self.before.get(&held.inode).is_none_or(|before| before.exchanged != held.exchanged)
    }

    fn is_passed_on(&mut self, output: &OpenFile) -> bool {
        let (now, earlier) = (&self.model.probed.channels, self.earlier);
        let Some(channel) = Channel::of(output) else { return false };
        // A socket pair has no count, so the writes on either side of it must do.
        if output.is(COUNTED) && output.hook() == hook::NONE && !self.has_exchanged(output) {
            return false;
        }
        let has_written = |key: Key| {
            let written =
                now.written_near_filters.get(&key).zip(earlier.written_near_filters.get(&key));
            written.is_some_and(|(now, before)| now != before)
        };
        has_written(output.holder)
            && *self.passed_on.entry(channel).or_insert_with(|| {
                let mut filters = now.ends(channel).filter(|end| end.number == 0);
                filters.any(|end| !end.is_same_end(output) && has_written(end.holder))
            })
    }
}
