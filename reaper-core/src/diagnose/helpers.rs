//! Which of the trees that a tree has detached are its helpers, as a browser's crash handlers are.
//!
//! A helper shares a channel with the tree or with another helper, and none with anything else.
//! A listener is no helper, since it has clients that no channel shows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::Channel;
use super::{Model, OrphanTree};
use crate::answer::Answer;
use crate::lineage::Key;

/// Of what one tree has detached, only this many can be its helpers or be listed as spared.
const MAX_OFFSPRING: usize = 256;
/// How often in a row a helper can have detached. So no tree is looked at more often than this.
const MAX_GENERATIONS: usize = 4;
/// A pipe or socket pair with more holders ties nobody to a tree.
pub const MAX_ENDS: usize = 1024;
/// A candidate that drops out can take others with it. If that has no end, none is a helper.
const MAX_ROUNDS: usize = 4;
/// In place of a tree's index.
const NO_TREE: usize = usize::MAX;

/// `tree_of` gives each member's index in `trees`, and `detached_from` those of a tree's offspring.
pub fn join(
    model: &Model,
    mut trees: Vec<OrphanTree>,
    tree_of: &FxHashMap<Key, usize>,
    detached_from: &FxHashMap<usize, Vec<usize>>,
) -> Vec<OrphanTree> {
    let mut sharing = Sharing { model, tree_of, holders: FxHashMap::default() };
    let mut has_joined = vec![false; trees.len()];
    for owner in 0..trees.len() {
        if has_joined[owner] || !detached_from.contains_key(&owner) {
            continue;
        }
        let mut offspring = offspring_of(owner, detached_from);
        offspring.retain(|&index| !has_joined[index]);
        let helpers = sharing.helpers(&trees, owner, &offspring);
        let mut spared = trees[owner].spared.to_vec();
        for index in offspring {
            has_joined[index] = helpers.contains(&index);
            if has_joined[index] {
                let members = std::mem::take(&mut trees[index].members);
                trees[owner].members.extend(members);
            } else {
                spared.push(trees[index].root());
            }
        }
        trees[owner].spared = spared.into();
    }
    trees.into_iter().zip(has_joined).filter(|(_, joined)| !joined).map(|(tree, _)| tree).collect()
}

fn offspring_of(owner: usize, detached_from: &FxHashMap<usize, Vec<usize>>) -> Vec<usize> {
    let (mut offspring, mut generation) = (Vec::new(), vec![owner]);
    for _ in 0..MAX_GENERATIONS {
        let next = generation.iter().filter_map(|index| detached_from.get(index)).flatten();
        generation = next.copied().take(MAX_OFFSPRING - offspring.len()).collect();
        offspring.extend(&generation);
    }
    offspring
}

struct Sharing<'a> {
    model: &'a Model,
    tree_of: &'a FxHashMap<Key, usize>,
    /// The trees that hold each channel, each once. `None` if it has too many ends.
    holders: FxHashMap<Channel, Option<Vec<usize>>>,
}

impl Sharing<'_> {
    fn helpers(
        &mut self,
        trees: &[OrphanTree],
        owner: usize,
        offspring: &[usize],
    ) -> FxHashSet<usize> {
        let channels = &self.model.probed.channels;
        let mut candidates = FxHashSet::default();
        // The candidates that have each channel as a private one.
        let mut users: FxHashMap<Channel, Vec<usize>> = FxHashMap::default();
        for &index in offspring {
            let members = &trees[index].members;
            if members.iter().all(|&member| channels.listens(member) == Answer::No) {
                candidates.insert(index);
                for channel in members.iter().flat_map(|&member| channels.private(member)) {
                    users.entry(channel).or_default().push(index);
                }
            }
        }
        users.keys().for_each(|&channel| self.find_holders(channel));
        // For each tree, the channels that fall with it and that lead on from it.
        let mut held_by: FxHashMap<usize, Vec<Channel>> = FxHashMap::default();
        let mut leaking = Vec::new();
        for &channel in users.keys() {
            let is_inside = |tree: &usize| *tree == owner || candidates.contains(tree);
            match &self.holders[&channel] {
                Some(holders) if holders.iter().all(is_inside) => {
                    holders.iter().for_each(|&tree| held_by.entry(tree).or_default().push(channel))
                }
                _ => leaking.push(channel),
            }
        }
        let graph = Graph { users, held_by };
        for _ in 0..MAX_ROUNDS {
            let dropped = graph.reach(leaking, &candidates);
            candidates.retain(|tree| !dropped.contains(tree));
            let connected = graph.reach(graph.channels_of(owner).collect(), &candidates);
            if connected.len() == candidates.len() {
                return connected;
            }
            let loose = candidates.difference(&connected);
            leaking = loose.flat_map(|&tree| graph.channels_of(tree)).collect();
            candidates = connected;
        }
        FxHashSet::default()
    }

    fn find_holders(&mut self, channel: Channel) {
        let (model, tree_of) = (self.model, self.tree_of);
        self.holders.entry(channel).or_insert_with(|| {
            let ends = Some(model.probed.channels.ends(channel));
            let tree = |holder| match tree_of.get(&holder) {
                Some(&tree) => Some(tree),
                None => (!model.has_ended(holder)).then_some(NO_TREE),
            };
            let ends = ends.filter(|ends| ends.len() <= MAX_ENDS)?;
            let mut trees: Vec<_> = ends.filter_map(|end| tree(end.holder)).collect();
            trees.sort_unstable();
            trees.dedup();
            Some(trees)
        });
    }
}

struct Graph {
    users: FxHashMap<Channel, Vec<usize>>,
    held_by: FxHashMap<usize, Vec<Channel>>,
}

impl Graph {
    fn channels_of(&self, tree: usize) -> impl Iterator<Item = Channel> {
        self.held_by.get(&tree).into_iter().flatten().copied()
    }

    /// The candidates that use one of these channels, or one that another such candidate holds.
    fn reach(&self, mut pending: Vec<Channel>, candidates: &FxHashSet<usize>) -> FxHashSet<usize> {
        let (mut reached, mut visited) = (FxHashSet::default(), FxHashSet::default());
        while let Some(channel) = pending.pop() {
            if !visited.insert(channel) {
                continue;
            }
            for &tree in self.users[&channel].iter().filter(|tree| candidates.contains(tree)) {
                if reached.insert(tree) {
                    pending.extend(self.channels_of(tree));
                }
            }
        }
        reached
    }
}
