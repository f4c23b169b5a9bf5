//! `abandoned`: a live tree that outlasts a parent which was killed or failed.

use std::collections::BTreeMap;

use super::finding::{Subject, evidence_of_adoption};
use super::signs::{self, LiveHolders};
use super::trees::orphaned_at;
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

impl Reason {
    /// Ids are made from this, so it must not change.
    fn subject(self, name: &str) -> String {
        match self {
            Self::ParentFailed(None) => name.into(),
            Self::ParentFailed(Some(Wanted::Nohup)) => format!("{name}/nohup"),
            Self::ParentFailed(Some(Wanted::NewClient)) => format!("{name}/client"),
            Self::ParentFailed(Some(Wanted::KillMode)) => format!("{name}/unit"),
            Self::BlocksRestart => format!("{name}/restart"),
            Self::Guess(Sign::OrphanedBrowser) => format!("?{name}"),
            Self::Guess(Sign::BrowserUnderInit) => format!("?{name}/browser"),
            Self::Guess(Sign::OutputHasNoReader) => format!("?{name}/output"),
            Self::Guess(Sign::GroupLostLeader) => format!("?{name}/group"),
            Self::Guess(Sign::DidNotDetach) => format!("?{name}/attached"),
        }
    }
}

#[derive(Default)]
pub(super) struct Sorted {
    pub findings: Vec<Finding>,
    /// They would be in a finding, but for an ignore entry.
    pub hidden: Vec<OrphanTree>,
    /// They are not abandoned.
    pub others: Vec<OrphanTree>,
}

pub(super) fn find(view: WorkloadView<'_>, trees: Vec<OrphanTree>) -> Sorted {
    let table = &view.model.table;
    let (mut groups, mut sorted) = (BTreeMap::<_, Vec<_>>::new(), Sorted::default());
    let mut holders = LiveHolders::default();
    for tree in trees {
        let Some(root) = table.get(tree.root()) else { continue };
        let Some(reason) = reason(view, root, &tree, &mut holders) else {
            sorted.others.push(tree);
            continue;
        };
        let culprit = match reason {
            Reason::Guess(_) => Some(root),
            Reason::ParentFailed(_) if wanted::awaits_scan(view, root) => continue,
            Reason::ParentFailed(_) | Reason::BlocksRestart => table.birth_parent_of(root),
        };
        if view.ignores(Kind::Abandoned, root, culprit) {
            sorted.hidden.push(tree);
        } else {
            let name = culprit.map_or("an unknown process", Process::name);
            groups.entry((name, reason)).or_default().push(tree);
        }
    }
    for ((name, reason), trees) in groups {
        let subject = reason.subject(name);
        sorted.findings.extend(match reason {
            Reason::Guess(sign) => guessed(view, &subject, sign, trees),
            Reason::ParentFailed(wanted) => known(view, &subject, wanted, trees),
            Reason::BlocksRestart => known(view, &subject, None, trees),
        });
    }
    sorted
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
            Some(Reason::ParentFailed(view.model.wish_for(root, tree).sign))
        }
        // sshd exits 0 however a connection ends, and would have waited for a command that ends.
        Cause::Detached | Cause::ParentExited if has_lost_its_connection(root, parent) => {
            Some(Reason::ParentFailed(view.model.wish_for(root, tree).sign))
        }
        Cause::Unknown => signs::of(view, root, holders).map(Reason::Guess),
        Cause::Detached | Cause::ParentExited | Cause::Handover => {
            left_behind::failing_supervisor(view.model, root, tree).map(|_| Reason::BlocksRestart)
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
