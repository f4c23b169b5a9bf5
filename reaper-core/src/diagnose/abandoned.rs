//! `abandoned`: a live tree that outlasts a parent which was killed or failed.

use std::collections::BTreeMap;

use super::finding::{Subject, evidence_of_adoption};
use super::signs::{self, LiveHolders};
use super::trees::{Caution, orphaned_at};
use super::{Finding, Model, OrphanTree, WorkloadView, left_behind, wanted};
use crate::finding::{Abandoned, Leak, MaybeAbandoned, Sign, Wanted};
use crate::lineage::{Adoption, Cause, Process};
use crate::program::Role;
use crate::program::known::is_remote_login;
use crate::report::{Death, Evidence, Kind, ProcessRef, Severity};

/// Why a tree is in a finding. Trees with the same reason and name are in the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    ParentFailed(Option<Wanted>),
    /// Its parent exited 0, and what replaces that cannot start.
    BlocksRestart,
    Guess(Sign),
}

/// Gives back the trees that are not abandoned.
pub(super) fn find(
    view: WorkloadView<'_>,
    trees: Vec<OrphanTree>,
) -> (Vec<Finding>, Vec<OrphanTree>) {
    let table = &view.model.table;
    let (mut groups, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let mut holders = LiveHolders::default();
    for mut tree in trees {
        let Some(root) = table.get(tree.root()) else { continue };
        let Some(reason) = reason(view, root, &tree, &mut holders) else {
            others.push(tree);
            continue;
        };
        let culprit = match reason {
            Reason::Guess(_) => Some(root),
            Reason::ParentFailed(_) if wanted::awaits_scan(view, root) => continue,
            Reason::ParentFailed(_) | Reason::BlocksRestart => table.birth_parent_of(root),
        };
        if matches!(reason, Reason::ParentFailed(Some(_))) {
            tree.caution = Some(Caution::Wanted);
        }
        let name = culprit.map_or("an unknown process", Process::name);
        if !view.ignores(Kind::Abandoned, root, culprit) {
            groups
                .entry((matches!(reason, Reason::Guess(_)), name, reason))
                .or_default()
                .push(tree);
        }
    }
    let (mut findings, mut before) = (Vec::new(), None);
    for ((is_guess, name, reason), trees) in groups {
        // The first of a name has the plain id, so a finding keeps that when its reason changes.
        let rank = before.filter(|&(of, _)| of == (is_guess, name)).map_or(0, |(_, rank)| rank + 1);
        before = Some(((is_guess, name), rank));
        let subject = format!("{}{name}{}", if is_guess { "?" } else { "" }, "/".repeat(rank));
        findings.extend(match reason {
            Reason::Guess(sign) => guessed(view, &subject, sign, trees),
            Reason::ParentFailed(wanted) => known(view, &subject, wanted, trees),
            Reason::BlocksRestart => known(view, &subject, None, trees),
        });
    }
    (findings, others)
}

fn reason(
    view: WorkloadView<'_>,
    root: &Process,
    tree: &OrphanTree,
    holders: &mut LiveHolders,
) -> Option<Reason> {
    let parent = view.model.table.birth_parent_of(root);
    let has_left = parent.is_some_and(|parent| !parent.has_same_owner(root));
    let was_owned = |adoption: &Adoption| {
        !(adoption.parent_was_no_owner || (has_left && view.model.has_moved_away(root)))
    };
    let is_a_session =
        view.model.looks_like_a_session(root) && parent.is_some_and(Process::is_privileged);
    let Some(adoption) = root.orphaning() else {
        return signs::of(view, root, holders).map(Reason::Guess);
    };
    if !was_owned(adoption) || (is_a_session && adoption.cause != Cause::Unknown) {
        return None;
    }
    match adoption.cause {
        Cause::ParentKilled | Cause::ParentFailed => {
            let blocks_restart = left_behind::failing_supervisor(view, root, tree).is_some();
            Some(Reason::ParentFailed(wanted::sign(view, root, tree).filter(|_| !blocks_restart)))
        }
        // sshd exits 0 however a connection ends, and would have waited for a command that ends.
        Cause::Detached | Cause::ParentExited if has_lost_its_connection(root, parent) => {
            Some(Reason::ParentFailed(wanted::sign(view, root, tree)))
        }
        Cause::Unknown => signs::of(view, root, holders).map(Reason::Guess),
        Cause::Detached | Cause::ParentExited | Cause::Handover => {
            left_behind::failing_supervisor(view, root, tree).map(|_| Reason::BlocksRestart)
        }
    }
}

fn has_lost_its_connection(root: &Process, parent: Option<&Process>) -> bool {
    parent.is_some_and(|parent| is_remote_login(parent.name())) && root.role() != Role::Login
}

impl Model {
    /// These fork a copy of themselves for each login or job, so that it survives their restart.
    pub fn looks_like_a_session(&self, orphan: &Process) -> bool {
        let parent = self.table.birth_parent_of(orphan).map_or("", Process::name);
        matches!(parent, "sshd" | "dropbear" | "cron" | "crond" | "atd")
            && orphan.role() == Role::Login
    }
}

fn known(
    view: WorkloadView<'_>,
    subject: &str,
    wanted: Option<Wanted>,
    trees: Vec<OrphanTree>,
) -> Option<Finding> {
    let table = &view.model.table;
    let roots: Vec<_> = trees.iter().filter_map(|tree| table.get(tree.root())).collect();
    let (oldest, newest) = (*roots.first()?, *roots.last()?);
    let evidence = roots.iter().map(|root| evidence_of_adoption(root)).max()?;
    let (circumstances, at_fault) = left_behind::circumstances(view, &roots, trees.last()?);
    let leak = Abandoned {
        trees: roots.len(),
        newest_root: newest.into(),
        death: Death::from(newest.orphaning()?.parent_ending.as_ref()?),
        age: view.model.now - orphaned_at(oldest),
        // A server that is meant to stay is started once, and found again by later clients.
        looks_like_server: circumstances.failing_supervisor.is_none()
            && matches!(&trees[..], [tree] if wanted::is_freed_server(view, newest, tree)),
        looks_like_session: roots.iter().all(|root| view.model.looks_like_a_session(root)),
        wanted,
        circumstances,
    };
    let may_be_meant = leak.looks_like_server || leak.looks_like_session || wanted.is_some();
    let mut finding = Finding::new(view, Leak::Abandoned(leak), Subject::Named(subject), evidence);
    finding.set_trees(view, trees);
    finding.facts.culprit = table.birth_parent_of(newest).map(ProcessRef::from);
    finding.facts.at_fault = at_fault;
    if may_be_meant {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}

fn guessed(
    view: WorkloadView<'_>,
    subject: &str,
    sign: Sign,
    trees: Vec<OrphanTree>,
) -> Option<Finding> {
    let oldest = view.model.table.get(trees.first()?.root())?;
    let age = view.model.now - oldest.started();
    let leak = Leak::MaybeAbandoned(MaybeAbandoned { oldest_root: oldest.into(), age, sign });
    let mut finding = Finding::new(view, leak, Subject::Named(subject), Evidence::Guessed);
    finding.set_trees(view, trees);
    if sign != Sign::OrphanedBrowser {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
