//! `multiplying`: one long-lived process leaves orphan after orphan of the same name.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::{Subject, evidence_of_adoption};
use super::orphaned_at;
use super::{Finding, OrphanTree, WorkloadView};
use crate::finding::{Leak, Multiplying};
use crate::lineage::{Process, Table};
use crate::program::Role;
use crate::report::{Kind, Severity};

const ENOUGH: usize = 5;
/// A pool that is started once and then stays as it is may be meant.
const WARN_AFTER_GROWING: Duration = Duration::from_secs(600);

/// Gives back the trees that no application in the workload can be blamed for.
pub(super) fn find(
    view: WorkloadView<'_>,
    trees: Vec<OrphanTree>,
) -> (Vec<Finding>, Vec<OrphanTree>) {
    let table = &view.model.table;
    let (mut by_name, mut ownerless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for tree in trees {
        let Some(root) = table.get(tree.root).filter(|root| root.orphaning().is_some()) else {
            continue;
        };
        let owner = owner_of(table, root);
        let Some(owner) =
            owner.filter(|owner| owner.has_same_owner(root) && !is_excused(view, owner, root))
        else {
            ownerless.push(tree);
            continue;
        };
        if !view.ignores(Kind::Multiplying, root, owner.title_or_name()) {
            by_name.entry((owner.key, root.title_or_name())).or_default().push(tree);
        }
    }
    let mut by_owner: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((owner, _), trees) in by_name.into_iter().filter(|(_, trees)| trees.len() >= ENOUGH) {
        by_owner.entry(owner).or_default().extend(trees);
    }
    let findings =
        by_owner.into_iter().filter_map(|(owner, trees)| make(view, table.get(owner)?, trees));
    (findings.collect(), ownerless)
}

/// Its nearest living ancestor. `None` if that may only have adopted the next in line.
fn owner_of<'a>(table: &'a Table, orphan: &'a Process) -> Option<&'a Process> {
    let line = std::iter::once(orphan).chain(table.ancestors(orphan));
    let certain = line.take_while(|one| one.birth_parent_is_certain());
    certain.filter_map(|one| table.birth_parent_of(one)).find(|ancestor| ancestor.ending.is_none())
}

/// Whether it starts things on behalf of others. Its name alone does not show that.
fn is_excused(view: WorkloadView<'_>, owner: &Process, orphan: &Process) -> bool {
    let runs_a_container = || view.model.table.children(orphan).any(Process::is_init);
    match owner.role() {
        Role::Application => owner.is_interactive_shell(),
        _ if owner.is_privileged() => true,
        Role::Runtime | Role::RuntimeHelper => runs_a_container(),
        Role::Init | Role::ServiceManager => owner.is_init_or_subreaper(),
        Role::Login => false,
    }
}

fn make(view: WorkloadView<'_>, owner: &Process, trees: Vec<OrphanTree>) -> Option<Finding> {
    let roots = trees.iter().filter_map(|tree| view.model.table.get(tree.root));
    let evidence = roots.clone().map(evidence_of_adoption).max()?;
    let mut times: Vec<_> = roots.map(orphaned_at).collect();
    times.sort_unstable();
    let (first, enough, last) = (*times.first()?, *times.get(ENOUGH - 1)?, *times.last()?);
    let leak = Leak::Multiplying(Multiplying { trees: trees.len(), span: last - first });
    let mut finding = Finding::new(view, leak, Subject::Living(owner), evidence);
    finding.set_trees(view, trees);
    // A user's tmux has no privilege to show that it is one.
    if last - enough < WARN_AFTER_GROWING || owner.role() == Role::Login {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
