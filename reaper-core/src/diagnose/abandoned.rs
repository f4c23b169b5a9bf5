//! `abandoned`: a live tree that outlasts a parent which was killed or failed.

use std::collections::BTreeMap;
use std::time::Duration;

use reaper_common::record::class;

use super::finding::{Subject, evidence_of_adoption};
use super::signs::{self, LiveHolders};
use super::trees::orphaned_at;
use super::{Finding, Model, OrphanTree, WorkloadView, left_behind, wanted};
use crate::answer::Answer;
use crate::finding::{Abandoned, Facts, Leak, MaybeAbandoned, Sign, Wanted};
use crate::lineage::{Adoption, Cause, Marks, Process, StandingUse};
use crate::program::Role;
use crate::program::known::is_remote_login;
use crate::report::{Death, Evidence, Kind, ProcessRef, Severity};
use crate::signal::SIGKILL;

/// A server that is used each day is still wanted.
const UNASKED_TO_WARN: Duration = Duration::from_secs(86_400);

/// Why a tree is in a finding. Trees with the same reason and name are in the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    ParentFailed(Option<Wanted>),
    /// Its parent exited 0, and what replaces that cannot start.
    BlocksRestart,
    /// Its parent exited 0, and was all that it spoke to.
    LostPipes,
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
            Self::LostPipes => format!("{name}/pipes"),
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
    /// They are not abandoned, unless they are in the next list and turn out not to multiply.
    pub others: Vec<OrphanTree>,
    pub without_pipes: Vec<OrphanTree>,
}

type Groups<'a> = BTreeMap<(&'a str, Reason), Vec<OrphanTree>>;

pub(super) fn find(view: WorkloadView<'_>, trees: Vec<OrphanTree>) -> Sorted {
    let (mut groups, mut sorted) = (Groups::new(), Sorted::default());
    let mut holders = LiveHolders::default();
    for tree in trees {
        let Some(root) = view.model.table.get(tree.root()) else { continue };
        match reason(view, root, &tree, &mut holders) {
            None => sorted.others.push(tree),
            Some(Reason::ParentFailed(_)) if view.model.awaits_look(root) => {}
            Some(Reason::LostPipes) => {
                sorted.without_pipes.push(tree.clone());
                sorted.others.push(tree);
            }
            Some(reason) => sorted.hidden.extend(add(view, &mut groups, root, reason, tree)),
        }
    }
    Sorted { findings: make(view, groups), ..sorted }
}

/// Of [`Sorted::without_pipes`].
pub(super) fn find_without_pipes(view: WorkloadView<'_>, trees: Vec<OrphanTree>) -> Vec<Finding> {
    let mut groups = Groups::new();
    for tree in trees {
        if let Some(root) = view.model.table.get(tree.root()) {
            add(view, &mut groups, root, Reason::LostPipes, tree);
        }
    }
    make(view, groups)
}

/// What a finding would say of this orphan, if its parent was killed or failed.
pub(super) fn if_it_stayed(view: WorkloadView<'_>, root: &Process) -> Option<Facts> {
    let table = &view.model.table;
    if !root.has_failed_parent() && !has_lost_its_connection(root, table.birth_parent_of(root)) {
        return None;
    }
    let tree = OrphanTree::under(table, root);
    Some(known(view, "", Reason::ParentFailed(None), vec![tree])?.facts)
}

/// Gives the tree back if it is ignored.
fn add<'a>(
    view: WorkloadView<'a>,
    groups: &mut Groups<'a>,
    root: &'a Process,
    reason: Reason,
    tree: OrphanTree,
) -> Option<OrphanTree> {
    let culprit = match reason {
        Reason::Guess(_) => Some(root),
        _ => view.model.table.birth_parent_of(root),
    };
    if view.ignores(Kind::Abandoned, root, culprit) {
        return Some(tree);
    }
    let name = culprit.map_or("an unknown process", Process::name);
    groups.entry((name, reason)).or_default().push(tree);
    None
}

fn make(view: WorkloadView<'_>, groups: Groups<'_>) -> Vec<Finding> {
    let finding = |((name, reason), trees): ((&str, Reason), _)| match reason {
        Reason::Guess(sign) => guessed(view, &reason.subject(name), sign, trees),
        _ => known(view, &reason.subject(name), reason, trees),
    };
    groups.into_iter().filter_map(finding).collect()
}

fn reason(
    view: WorkloadView<'_>,
    root: &Process,
    tree: &OrphanTree,
    holders: &mut LiveHolders,
) -> Option<Reason> {
    let standing = view.model.watched(root).and_then(|watched| watched.look.standing);
    // After reaper's own SIGKILL the finding stays, since it is not cleaned up.
    let is_doomed = root.signals().iter().any(|signal| signal.latest.number == SIGKILL)
        && !root.marks.contains(Marks::WAS_ACTED_ON);
    if is_doomed || standing == Some(StandingUse::OfAncestor) {
        return None;
    }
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
            match left_behind::failing_supervisor(view.model, root, tree) {
                Some(_) => Some(Reason::BlocksRestart),
                None => has_lost_its_pipes(view.model, root).then_some(Reason::LostPipes),
            }
        }
    }
}

fn has_lost_its_pipes(model: &Model, root: &Process) -> bool {
    let channels = &model.probed.channels;
    let standard = channels.held_by(root.key).iter().take_while(|held| held.number <= 1);
    // Only a socket pair says who made it.
    let lost = standard.filter(|held| {
        channels.leads_nowhere(held)
            && (held.class != class::SOCKET_PAIR
                || root.birth_parent().is_some_and(|parent| held.was_made_by(parent)))
    });
    !root.leads_session()
        && !root.marks.contains(Marks::RAN_NOHUP)
        && lost.count() == 2
        && !model.awaits_look(root)
        && model.was_asked_as_orphan(root) != Answer::Yes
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
    reason: Reason,
    trees: Vec<OrphanTree>,
) -> Option<Finding> {
    let table = &view.model.table;
    let wanted = if let Reason::ParentFailed(wanted) = reason { wanted } else { None };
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
        unasked_for: match wanted {
            Some(Wanted::NewClient) => {
                roots.iter().filter_map(|root| unasked_for(view.model, root)).max()
            }
            _ => None,
        },
        has_lost_pipes: reason == Reason::LostPipes,
        reader: None,
        circumstances,
    };
    let may_be_meant = leak.unasked_for.is_none()
        && (leak.looks_like_server || leak.looks_like_session || wanted.is_some());
    let mut finding = Finding::new(view, Leak::Abandoned(leak), Subject::Named(subject), evidence);
    finding.set_trees(view, trees);
    finding.facts.culprit = table.birth_parent_of(newest).map(ProcessRef::from);
    finding.facts.at_fault = at_fault;
    if may_be_meant {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}

/// Only once that is long enough for a warning, and it was watched for all of it.
fn unasked_for(model: &Model, root: &Process) -> Option<Duration> {
    let (watched, asked) = (model.watched(root)?, root.last_asked_as_orphan()?);
    let quiet = watched.length().min(watched.watch.looked_at - asked);
    (quiet >= UNASKED_TO_WARN && !watched.is_serving()).then(|| model.now - asked)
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
    let mut roots = trees.iter().filter_map(|tree| view.model.table.get(tree.root()));
    let are_in_use = roots.all(|root| view.model.was_asked_as_orphan(root) == Answer::Yes);
    finding.set_trees(view, trees);
    if sign != Sign::OrphanedBrowser || are_in_use {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
