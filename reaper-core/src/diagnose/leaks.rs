//! When processes leaked and how many tasks each holds, which is what a forecast is made from.

use rustc_hash::FxHashMap;

use super::{Finding, OrphanTree, WorkloadView, trees};
use crate::lineage::Process;
use crate::time::Moment;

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
    Some((trees::orphaned_at(view.model.table.get(tree.root())?), view.tasks(&tree.members)))
}

/// Gives each young tree to the finding that has trees of its name, and gives back the others.
pub(super) fn assign_young(
    view: WorkloadView<'_>,
    findings: &mut [Finding],
    mut young: Vec<OrphanTree>,
) -> Vec<OrphanTree> {
    let name = |tree: &OrphanTree| view.model.table.get(tree.root()).map_or("", Process::name);
    let mut finding_of = FxHashMap::default();
    for (index, finding) in findings.iter().enumerate() {
        finding_of.extend(finding.trees.iter().map(|tree| (name(tree), index)));
    }
    young.retain(|tree| {
        let Some(&index) = finding_of.get(name(tree)) else { return true };
        findings[index].leaks.young.extend(of_tree(view, tree));
        false
    });
    young
}
