//! `lock-held`: a process waits for a file lock that only orphans hold, and that they never took.

use std::collections::BTreeMap;

use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame::Ancestry;
use super::channels::{Channel, OpenFile};
use super::finding::{Subject, evidence_of_adoption};
use super::{Finding, OrphanTree, WorkloadView};
use crate::finding::{Leak, LockHeld};
use crate::lineage::Key;
use crate::report::Kind;

pub(super) fn find(view: WorkloadView<'_>, trees: &[OrphanTree]) -> Vec<Finding> {
    let channels = &view.model.probed.channels;
    if !channels.has_any(class::LOCK_HOLDER) {
        return Vec::new();
    }
    // The first descriptor of each lock, and the trees that hold it.
    let mut locks: BTreeMap<u64, (&OpenFile, Vec<&OrphanTree>)> = BTreeMap::new();
    for tree in trees.iter().filter(|tree| view.tally.orphans.binary_search(&tree.root()).is_ok()) {
        let files = tree.members.iter().flat_map(|&member| channels.held_by(member));
        let held: FxHashMap<_, _> = files
            .rev()
            .filter(|one| one.class == class::LOCK_HOLDER)
            .map(|it| (it.inode, it))
            .collect();
        for (inode, file) in held {
            locks.entry(inode).or_insert((file, Vec::new())).1.push(tree);
        }
    }
    // One finding for each holder, however many locks it has.
    let findings = locks.into_values().filter_map(|(file, trees)| make(view, file, &trees));
    let by_id: BTreeMap<_, _> = findings.rev().map(|one| (one.facts.id.clone(), one)).collect();
    by_id.into_values().collect()
}

fn make(view: WorkloadView<'_>, file: &OpenFile, trees: &[&OrphanTree]) -> Option<Finding> {
    let (model, table) = (view.model, &view.model.table);
    let (holder, root) = (table.get(file.holder)?, table.get(trees.first()?.root())?);
    let members: FxHashSet<Key> = trees.iter().flat_map(|tree| &tree.members).copied().collect();
    let (taker, waiter) = file.taker_and_waiter();
    let open = model.probed.channels.ends(Channel::LockedFile(file.inode));
    let open = open.filter(|one| !model.has_let_go(one.holder));
    let is_wanted = |one: &OpenFile| one.holder.tgid == taker || !members.contains(&one.holder);
    let has_living_taker =
        table.ancestors(holder).any(|one| one.key.tgid == taker && one.is_alive());
    if has_living_taker || open.clone().filter(|one| one.class == class::LOCK_HOLDER).any(is_wanted)
    {
        return None;
    }
    let mut waiters =
        open.filter(|one| one.holder.tgid == waiter && !members.contains(&one.holder));
    let waiter = table.get(waiters.next()?.holder);
    if view.ignores(Kind::LockHeld, holder, Some(root)) {
        return None;
    }
    let taker = table.ancestors(holder).find(|one| one.key.tgid == taker);
    let leak = Leak::LockHeld(LockHeld {
        descriptor: file.number,
        taker: taker.map(Into::into),
        waiter: waiter.map(Into::into),
    });
    let mut finding = Finding::new(view, leak, Subject::Living(holder), evidence_of_adoption(root));
    if let Some(job) = Ancestry::of(table, root).programs().next_back() {
        finding.facts.at_fault = Some(job.into());
    }
    finding.set_trees(view, trees.iter().map(|&tree| tree.clone()).collect());
    Some(finding)
}
