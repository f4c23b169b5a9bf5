//! An orphan's tree: its living descendants, and the helpers that they detached.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Case, Facts, Scene};
use crate::clock::Moment;
use crate::lineage::{Adoption, Cause, Key, Process, Table};

/// Of what one tree has detached, only this many can be its helpers or be listed as spared.
const MAX_OFFSPRING: usize = 256;
/// A pipe or socket pair with more holders ties nobody to a tree.
const MAX_ENDS: usize = 1024;

#[derive(Clone, Debug)]
pub struct OrphanTree {
    pub root: Key,
    /// The root first. All are alive and in the root's workload.
    pub members: Vec<Key>,
    /// Descendants that detached and live a life of their own, or moved to another workload.
    pub spared: Vec<Key>,
}

impl OrphanTree {
    /// Without helpers.
    pub fn under(table: &Table, root: &Process) -> Self {
        let mut tree = Self { root: root.key, members: vec![root.key], spared: Vec::new() };
        let mut visited = 0;
        while let Some(member) = tree.members.get(visited).and_then(|&key| table.get(key)) {
            for child in table.children(member).filter(|child| child.is_alive()) {
                let list =
                    if child.place == root.place { &mut tree.members } else { &mut tree.spared };
                list.push(child.key);
            }
            visited += 1;
        }
        tree
    }

    pub fn memory(&self, facts: &Facts) -> Option<u64> {
        facts.memory_of(self.members.iter().copied())
    }
}

/// When it became an orphan. If that was not seen, its birth is the earliest it can have been.
pub fn orphaned_at(process: &Process) -> Moment {
    let witnessed = process.adoption.as_ref().filter(|adoption| adoption.parent_ending.is_some());
    witnessed.map_or(process.started(), |adoption| adoption.at)
}

/// The trees that have outlasted the grace and the others, oldest first. No process is in two.
pub(super) fn by_grace(case: Case<'_>) -> (Vec<OrphanTree>, Vec<OrphanTree>) {
    let Scene { now, observe, table, .. } = *case.scene;
    let trees = of_workload(case.scene, &case.tally.orphans, &case.tally.suspects);
    let is_old = |root: &Process| now - orphaned_at(root) >= observe.orphan_grace;
    trees.into_iter().partition(|tree| table.get(tree.root).is_some_and(is_old))
}

impl Scene<'_> {
    /// The trees of these orphans of one workload, of any age.
    pub fn trees(&self, orphans: &[Key]) -> Vec<OrphanTree> {
        of_workload(self, orphans, &[])
    }
}

fn of_workload(scene: &Scene<'_>, orphans: &[Key], suspects: &[Key]) -> Vec<OrphanTree> {
    let table = scene.table;
    let mut roots: Vec<_> =
        orphans.iter().chain(suspects).filter_map(|&key| table.get(key)).collect();
    roots.retain(|root| root.is_alive());
    roots.sort_unstable_by_key(|root| root.key);
    let mut trees: Vec<OrphanTree> = Vec::new();
    let mut tree_of = FxHashMap::default();
    // Ancestors are older, so a tree is there before the helpers that may join it.
    let mut detached_from: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for root in roots {
        if tree_of.contains_key(&root.key) {
            continue;
        }
        let tree = OrphanTree::under(table, root);
        let starter = starting_tree(scene, root, &tree_of);
        if let Some(starter) = starter {
            detached_from.entry(starter).or_default().push(trees.len());
        }
        tree_of.extend(tree.members.iter().map(|&member| (member, trees.len())));
        trees.push(tree);
    }
    let mut has_joined = vec![false; trees.len()];
    for owner in 0..trees.len() {
        let mut offspring = detached_from.get(&owner).cloned().unwrap_or_default();
        let mut visited = 0;
        while let Some(next) = offspring.get(visited).filter(|_| offspring.len() < MAX_OFFSPRING) {
            offspring.extend(detached_from.get(next).into_iter().flatten().take(MAX_OFFSPRING));
            visited += 1;
        }
        offspring.truncate(MAX_OFFSPRING);
        offspring.retain(|&index| !has_joined[index] && !has_joined[owner]);
        let helpers = helpers(scene, &trees, owner, &offspring);
        for index in offspring {
            let root = trees[index].root;
            has_joined[index] = helpers.contains(&index);
            if has_joined[index] {
                let members = trees[index].members.clone();
                trees[owner].members.extend(members);
            } else {
                trees[owner].spared.push(root);
            }
        }
    }
    trees.into_iter().zip(has_joined).filter(|(_, joined)| !joined).map(|(tree, _)| tree).collect()
}

/// The tree that detached this orphan. Where lineage is unknown, a private channel tells.
fn starting_tree(
    scene: &Scene<'_>,
    root: &Process,
    tree_of: &FxHashMap<Key, usize>,
) -> Option<usize> {
    let channels = &scene.facts.channels;
    match root.orphaning() {
        Some(Adoption { cause: Cause::Unknown, .. }) if root.origin.is_none() => {
            let ends = channels.private(root.key).map(|channel| channels.ends(channel));
            let ends = ends.filter(|ends| ends.len() <= MAX_ENDS).flatten();
            ends.filter_map(|end| tree_of.get(&end.holder).copied()).min()
        }
        Some(_) => {
            scene.table.ancestors(root).find_map(|ancestor| tree_of.get(&ancestor.key).copied())
        }
        None => None,
    }
}

/// Those of `offspring` that share a channel with the owner, or with another helper, and with
/// nothing else. A listener has clients that no channel shows.
fn helpers(
    scene: &Scene<'_>,
    trees: &[OrphanTree],
    owner: usize,
    offspring: &[usize],
) -> FxHashSet<usize> {
    let channels = &scene.facts.channels;
    let partners = |index: usize| -> FxHashSet<Key> {
        let held = trees[index].members.iter().flat_map(|&member| channels.private(member));
        let holders = held.flat_map(|channel| channels.ends(channel)).map(|end| end.holder);
        holders.filter(|&holder| !scene.has_ended(holder)).collect()
    };
    let is_quiet = |index: usize| {
        trees[index].members.iter().all(|&one| {
            channels.listens(one) == Some(false)
                && channels.private(one).all(|channel| channels.ends(channel).len() <= MAX_ENDS)
        })
    };
    let mut candidates: Vec<_> = offspring
        .iter()
        .filter(|&&index| is_quiet(index))
        .map(|&index| (index, partners(index)))
        .collect();
    let mut connected = FxHashSet::default();
    while connected.len() != candidates.len() {
        let mut inside: FxHashSet<Key> = trees[owner].members.iter().copied().collect();
        connected.clear();
        while let Some((index, _)) = candidates
            .iter()
            .find(|(index, partners)| !connected.contains(index) && !partners.is_disjoint(&inside))
        {
            connected.insert(*index);
            inside.extend(&trees[*index].members);
        }
        candidates
            .retain(|(index, partners)| connected.contains(index) && partners.is_subset(&inside));
    }
    connected
}

impl Scene<'_> {
    /// Whether an orphan has left its dead parent's workload. Whoever moved it means to keep it.
    pub fn has_moved_away(&self, orphan: &Process) -> bool {
        let parents_place = self.table.origin_of(orphan).and_then(|parent| parent.place);
        orphan.orphaning().is_some_and(|adoption| adoption.parent_ending.is_some())
            && parents_place.is_some_and(|place| Some(place) != orphan.place)
    }

    /// False for a process that is not in the table: it may be alive beyond `--cgroup`.
    pub(super) fn has_ended(&self, key: Key) -> bool {
        self.table.get(key).is_some_and(|process| process.ending.is_some())
    }
}
