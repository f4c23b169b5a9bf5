//! Which orphans a scan of descriptors has shown to have a client.
//!
//! The answer is kept with the tree's root, so it outlasts the client, the scan and the daemon.

use rustc_hash::FxHashSet;

use super::channels::{Channel, OpenFile};
use super::{Channels, Model, OrphanTree, orphaned_at};
use crate::lineage::{Key, Marks, Process};
use crate::time::Moment;

impl Model {
    /// After each try at a scan. `earlier` is the last one before it that succeeded.
    pub fn marks_of_clients(&self, earlier: &Channels) -> Vec<(Key, Marks)> {
        let may_show_clients = self.probed.channels.may_show_clients();
        let orphans = self.census.tallies().flat_map(|tally| &tally.orphans);
        let marks_of = |root: &Process| {
            if !root.workload().is_some_and(|id| self.probed.has_current_channels(id)) {
                return Marks::MAY_HAVE_HAD_CLIENT;
            }
            if !may_show_clients || root.marks.contains(Marks::HAS_HAD_CLIENT) {
                return Marks::empty();
            }
            self.clients_of(root, earlier)
        };
        let roots = orphans.filter_map(|&key| self.table.get(key));
        roots
            .filter_map(|root| {
                let marks = marks_of(root);
                (!root.marks.contains(marks)).then_some((root.key, marks))
            })
            .collect()
    }

    fn clients_of(&self, root: &Process, earlier: &Channels) -> Marks {
        let (channels, tree) = (&self.probed.channels, OrphanTree::under(&self.table, root));
        let members: FxHashSet<_> = tree.members.iter().copied().collect();
        let ports = members.iter().flat_map(|&member| channels.ports(member)).collect();
        let is_own = |key: Key| {
            let mut ancestors =
                self.table.get(key).into_iter().flat_map(|it| self.table.ancestors(it));
            members.contains(&key) || ancestors.any(|ancestor| ancestor.key == root.key)
        };
        let since = orphaned_at(root);
        let was_watched = earlier.was_scanned(root.key) && earlier.scanned_at > Some(since);
        let judge = |accepted: &OpenFile| {
            let channel = Channel::any_of(accepted)?;
            let far_ends = channels.ends(channel).filter(|end| end.inode != accepted.inode);
            // The oldest holder of the other end. There is none if that is on another machine.
            let client = far_ends.map(|end| end.holder).min();
            if client.is_some_and(is_own) {
                return None;
            }
            // A connection is younger than its client, and than any scan that did not show it.
            let is_new = client.is_some_and(|client| Moment(client.started) > since)
                || (was_watched && earlier.ends(channel).len() == 0);
            Some(if is_new { Marks::HAS_HAD_CLIENT } else { Marks::MAY_HAVE_HAD_CLIENT })
        };
        let accepted = members.iter().flat_map(|&member| channels.accepted(member, &ports));
        let may_hide = !members.is_disjoint(&channels.with_hidden_clients);
        accepted.filter_map(judge).chain(may_hide.then_some(Marks::MAY_HAVE_HAD_CLIENT)).collect()
    }
}
