//! When processes leaked and how many tasks each holds, which is what a forecast is made from.

use rustc_hash::FxHashMap;

use super::{Finding, OrphanTree, WorkloadView, trees};
use crate::lineage::Process;
use crate::time::Moment;

/// Fewer ownerless orphans of one name are more likely to be daemons than a leak.
pub(super) const ENOUGH_STRAYS: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Leaks {
    /// Past their grace.
    pub counted: Vec<(Moment, u64)>,
    /// Like the counted ones, but within their grace. They show whether the leak goes on.
    pub young: Vec<(Moment, u64)>,
}

impl Leaks {
    pub fn all(&self) -> impl Iterator<Item = (Moment, u64)> {
        self.counted.iter().chain(&self.young).copied()
    }

    pub fn tasks(&self) -> u64 {
        self.all().map(|(_, tasks)| tasks).sum()
    }
}

pub(super) fn of_tree(view: WorkloadView<'_>, tree: &OrphanTree) -> Option<(Moment, u64)> {
    let tasks = view.processes(&tree.members).map(|member| u64::from(member.threads())).sum();
    Some((trees::orphaned_at(view.model.table.get(tree.root)?), tasks))
}

/// Gives each young tree to the finding that has trees of its name. Returns the leaks of
/// `ownerless` trees that pile up, as those that probes leave do, although they make no finding.
pub(super) fn assign_young(
    view: WorkloadView<'_>,
    findings: &mut [Finding],
    ownerless: &[OrphanTree],
    young: &[OrphanTree],
) -> Leaks {
    let name = |tree: &OrphanTree| view.model.table.get(tree.root).map_or("", Process::name);
    let mut finding_of = FxHashMap::default();
    for (index, finding) in findings.iter().enumerate() {
        if finding.facts.kind().properties().fills_limit {
            finding_of.extend(finding.trees.iter().map(|tree| (name(tree), index)));
        }
    }
    let mut strays_of: FxHashMap<_, usize> = FxHashMap::default();
    ownerless.iter().for_each(|tree| *strays_of.entry(name(tree)).or_default() += 1);
    strays_of.retain(|name, count| *count >= ENOUGH_STRAYS && !view.ignores_pressure_from(name));
    let piled = ownerless.iter().filter(|tree| strays_of.contains_key(name(tree)));
    let mut strays = Leaks {
        counted: piled.filter_map(|tree| of_tree(view, tree)).collect(),
        young: Vec::new(),
    };
    for tree in young {
        match finding_of.get(name(tree)) {
            Some(&index) => findings[index].leaks.young.extend(of_tree(view, tree)),
            None if strays_of.contains_key(name(tree)) => strays.young.extend(of_tree(view, tree)),
            None => {}
        }
    }
    strays
}
