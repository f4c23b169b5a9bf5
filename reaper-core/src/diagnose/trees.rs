//! An orphan's tree: its living descendants, and the helpers that they detached.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::channels::Channel;
use super::{Model, Probed, WorkloadView, helpers};
use crate::lineage::{Adoption, Cause, Key, Process, Table};
use crate::time::Moment;

/// Kept small, since there can be 100,000 and most have one member.
#[derive(Clone, Debug)]
pub struct OrphanTree {
    /// The root first. All are alive and in the root's workload.
    pub members: SmallVec<[Key; 1]>,
    /// How many of the members are the root or below it. Helpers come after those.
    pub descendants: u32,
    /// Descendants that detached and live a life of their own, or moved to another workload.
    pub spared: Box<[Key]>,
    /// Set by the finding that it is in.
    pub caution: Option<Caution>,
    /// It is abandoned, and would be in an `output-held` finding otherwise.
    pub holds_output: bool,
}

/// What only the other trees of its lineage can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caution {
    FewCopies,
    MayYetEnd,
}

impl OrphanTree {
    /// Without helpers.
    pub fn under(table: &Table, root: &Process) -> Self {
        let (mut members, mut spared) = (SmallVec::from([root.key]), Vec::new());
        let mut visited = 0;
        while let Some(member) = members.get(visited).and_then(|&key| table.get(key)) {
            // What was seen to be abandoned is no part of a tree that is only guessed to be.
            let belongs =
                |child: &Process| root.orphaning().is_some() || !child.has_failed_parent();
            for child in table.children(member).filter(|child| child.is_alive()) {
                match child.place == root.place && belongs(child) {
                    true => members.push(child.key),
                    false => spared.push(child.key),
                }
            }
            visited += 1;
        }
        let (descendants, spared) = (members.len() as u32, spared.into());
        Self { members, descendants, spared, caution: None, holds_output: false }
    }

    pub fn root(&self) -> Key {
        self.members[0]
    }

    /// The trees of these orphans, oldest first and without helpers. No process is in two.
    pub fn all_under(table: &Table, orphans: impl Iterator<Item = Key>) -> Vec<Self> {
        let mut roots: Vec<_> = orphans.filter_map(|key| table.get(key)).collect();
        roots.retain(|root| root.is_alive());
        roots.sort_unstable_by_key(|root| root.key);
        let (mut trees, mut taken) = (Vec::with_capacity(roots.len()), FxHashSet::default());
        // A subreaper in a tree has orphans below it, which are younger.
        for root in roots {
            if !taken.contains(&root.key) {
                let tree = trees.push_mut(Self::under(table, root));
                taken.extend(tree.members[1..].iter().copied());
            }
        }
        trees
    }

    pub fn memory(&self, probed: &Probed) -> Option<u64> {
        probed.memory_of(self.members.iter().copied())
    }
}

/// When it became an orphan. If that was not seen, its birth is the earliest it can have been.
pub fn orphaned_at(process: &Process) -> Moment {
    let witnessed = process.adoption.as_ref().filter(|adoption| adoption.parent_ending.is_some());
    witnessed.map_or(process.started(), |adoption| adoption.at)
}

/// What graces and rules count from. A process that was followed from its birth may have had its
/// parent until just before its adoption was found.
pub fn grace_starts_at(process: &Process) -> Moment {
    let followed = process.adoption.as_ref().filter(|_| process.birth_was_witnessed());
    followed.map_or_else(|| orphaned_at(process), |adoption| adoption.at)
}

/// The trees that have outlasted the grace and the others, oldest first. No process is in two.
pub(super) fn by_grace(view: WorkloadView<'_>) -> (Vec<OrphanTree>, Vec<OrphanTree>) {
    let Model { now, config, table, .. } = view.model;
    let mut trees = of_workload(view.model, &view.tally.orphans, &view.tally.suspects);
    let is_old = |root: &Process| *now - grace_starts_at(root) >= config.observe.orphan_grace;
    let young = trees.extract_if(.., |tree| !table.get(tree.root()).is_some_and(is_old)).collect();
    (trees, young)
}

impl Model {
    /// The trees of these orphans of one workload, of any age.
    pub fn trees(&self, orphans: &[Key]) -> Vec<OrphanTree> {
        of_workload(self, orphans, &[])
    }
}

/// `trees` are those of [`by_grace`].
pub(super) fn memory_by_cause<'a>(
    view: WorkloadView<'_>,
    trees: impl Iterator<Item = &'a OrphanTree>,
) -> BTreeMap<Cause, u64> {
    let (model, mut sums) = (view.model, BTreeMap::new());
    let mut add = |tree: &OrphanTree| {
        let adoption = model.table.get(tree.root()).and_then(Process::orphaning);
        if let Some((adoption, bytes)) = adoption.zip(tree.memory(&model.probed)) {
            *sums.entry(adoption.cause).or_default() += bytes;
        }
    };
    // A suspect's tree can have taken in an orphan.
    match view.tally.suspects.is_empty() {
        true => trees.for_each(add),
        false => model.trees(&view.tally.orphans).iter().for_each(&mut add),
    }
    sums
}

pub(super) fn of_workload(model: &Model, orphans: &[Key], suspects: &[Key]) -> Vec<OrphanTree> {
    let trees = OrphanTree::all_under(&model.table, orphans.iter().chain(suspects).copied());
    let mut tree_of = FxHashMap::with_capacity_and_hasher(trees.len(), <_>::default());
    for (index, tree) in trees.iter().enumerate() {
        tree_of.extend(tree.members.iter().map(|&member| (member, index)));
    }
    let mut oldest_holders = FxHashMap::default();
    let mut detached_from: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (index, tree) in trees.iter().enumerate() {
        let Some(root) = model.table.get(tree.root()) else { continue };
        if let Some(starter) = starting_tree(model, root, index, &tree_of, &mut oldest_holders) {
            let is_guessed =
                |one: &Process| one.orphaning().is_none() && !one.program.headless_browser;
            if !(root.has_failed_parent()
                && model.table.get(trees[starter].root()).is_some_and(is_guessed))
            {
                detached_from.entry(starter).or_default().push(index);
            }
        }
    }
    helpers::join(model, trees, &tree_of, &detached_from)
}

/// The older tree that detached this orphan. Where lineage is unknown, a private channel tells.
fn starting_tree(
    model: &Model,
    root: &Process,
    own: usize,
    tree_of: &FxHashMap<Key, usize>,
    oldest_holders: &mut FxHashMap<Channel, Option<usize>>,
) -> Option<usize> {
    let channels = &model.probed.channels;
    let older_tree_of = |key| tree_of.get(&key).copied().filter(|&index| index < own);
    match root.orphaning()? {
        Adoption { cause: Cause::Unknown, .. } if root.birth_parent().is_none() => {
            let oldest_holder = |channel| {
                *oldest_holders.entry(channel).or_insert_with(|| {
                    let ends = Some(channels.ends(channel));
                    let ends = ends.filter(|ends| ends.len() <= helpers::MAX_ENDS)?;
                    ends.filter_map(|end| tree_of.get(&end.holder).copied()).min()
                })
            };
            channels.private(root.key).filter_map(oldest_holder).filter(|&index| index < own).min()
        }
        _ => model.table.ancestors(root).find_map(|ancestor| older_tree_of(ancestor.key)),
    }
}

impl Model {
    /// Whether an orphan has left its dead parent's workload. Whoever moved it means to keep it.
    pub fn has_moved_away(&self, orphan: &Process) -> bool {
        let parents_place = self.table.birth_parent_of(orphan).and_then(|parent| parent.place);
        orphan.orphaning().is_some_and(|adoption| adoption.parent_ending.is_some())
            && parents_place.is_some_and(|place| Some(place) != orphan.place)
    }

    /// Whether it has ended, and so closed what the latest scan showed it to hold. One that was
    /// only taken for dead before that scan has left `--cgroup`, and the record of that was lost.
    pub(super) fn has_let_go(&self, key: Key) -> bool {
        let Some(ending) = self.table.get(key).and_then(|process| process.ending.as_ref()) else {
            return false;
        };
        ending.status.is_some() || Some(ending.at) > self.probed.channels.scanned_at
    }

    /// False for a process that is not in the table: it may be alive beyond `--cgroup`.
    pub(super) fn has_ended(&self, key: Key) -> bool {
        self.table.get(key).is_some_and(|process| process.ending.is_some())
    }
}
