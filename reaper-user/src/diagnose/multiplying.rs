//! `multiplying`: one long-lived process leaves orphan after orphan of the same name.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::{Subject, evidence_of_adoption};
use super::{Case, Finding, OrphanTree};
use crate::duration::brief;
use crate::lineage::Process;
use crate::program::Role;
use crate::report::{Kind, ProcessRef, Severity};

const ENOUGH: usize = 5;
/// A pool that is started once and then stays as it is may be meant.
const WARN_AFTER_GROWING: Duration = Duration::from_secs(600);

/// Gives back the trees that no application in the workload can be blamed for.
pub(super) fn find(case: Case<'_>, trees: Vec<OrphanTree>) -> (Vec<Finding>, Vec<OrphanTree>) {
    let table = case.scene.table;
    let (mut by_name, mut ownerless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for tree in trees {
        let Some(root) = table.get(tree.root).filter(|root| root.orphaning().is_some()) else {
            continue;
        };
        let owner = table.ancestors(root).find(|ancestor| ancestor.ending.is_none());
        let Some(owner) =
            owner.filter(|owner| owner.has_same_owner(root) && !is_excused(case, owner, root))
        else {
            ownerless.push(tree);
            continue;
        };
        if !case.ignores(Kind::Multiplying, root, owner.name()) {
            by_name.entry((owner.key, root.name())).or_default().push(tree);
        }
    }
    let mut by_owner: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((owner, _), trees) in by_name.into_iter().filter(|(_, trees)| trees.len() >= ENOUGH) {
        by_owner.entry(owner).or_default().extend(trees);
    }
    let findings =
        by_owner.into_iter().filter_map(|(owner, trees)| make(case, table.get(owner)?, trees));
    (findings.collect(), ownerless)
}

/// Whether it starts things on behalf of others. Its name alone does not show that.
fn is_excused(case: Case<'_>, owner: &Process, orphan: &Process) -> bool {
    let runs_a_container = || case.scene.table.children(orphan).any(Process::is_init);
    match owner.role() {
        Role::Application => owner.is_interactive_shell(),
        _ if owner.is_privileged() => true,
        Role::Runtime | Role::RuntimeHelper => runs_a_container(),
        Role::Init | Role::ServiceManager => owner.is_init_or_subreaper(),
        Role::Login => false,
    }
}

fn make(case: Case<'_>, owner: &Process, trees: Vec<OrphanTree>) -> Option<Finding> {
    let roots = trees.iter().filter_map(|tree| case.scene.table.get(tree.root));
    let evidence = roots.map(evidence_of_adoption).max()?;
    let mut finding = Finding::new(case, Kind::Multiplying, Subject::Living(owner), evidence);
    finding.set_trees(case, trees);
    let leaks = &mut finding.leaks.counted;
    leaks.sort_unstable();
    let (first, last) = (leaks.first()?.0, leaks.last()?.0);
    // A user's tmux has no privilege to show that it is one.
    if last - leaks.get(ENOUGH - 1)?.0 < WARN_AFTER_GROWING || owner.role() == Role::Login {
        finding.report.severity = Severity::Info;
    }
    let (count, name) = (finding.trees.len(), finding.report.origins.first()?.name().to_owned());
    finding.report.headline = format!("{} keeps leaving {name} behind", owner.name());
    finding.report.summary = format!(
        "{} left {count} orphans within {}, and all still run: {}.",
        ProcessRef::from(owner),
        brief(last - first),
        finding.extent()
    );
    finding.report.fix = format!(
        "give {name} an idle timeout, or have {} end it when its job is done",
        owner.name()
    );
    finding.report.will_not_help =
        Some("an init (it collects only the dead), killing the job's process group".into());
    Some(finding)
}
