//! `abandoned`: a live tree that outlasts a parent which was killed or failed.

use std::collections::BTreeMap;

use crate::record::Flags;
use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::Channel;
use super::finding::{Subject, evidence_of_adoption};
use super::{Finding, Model, OrphanTree, WorkloadView, trees};
use crate::finding::{Abandoned, Leak, MaybeAbandoned, Sign};
use crate::lineage::{Adoption, Cause, Key, Process, WorkloadKind};
use crate::program::Role;
use crate::report::{Death, Evidence, Kind, ProcessRef, Severity};

/// Worked out once for each channel, since thousands of orphans can share one.
type LiveHolders = FxHashMap<Channel, Vec<Key>>;

/// Gives back the trees that are not abandoned.
pub(super) fn find(
    view: WorkloadView<'_>,
    trees: Vec<OrphanTree>,
) -> (Vec<Finding>, Vec<OrphanTree>) {
    let table = &view.model.table;
    let (mut groups, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let mut holders = LiveHolders::default();
    for tree in trees {
        let Some(root) = table.get(tree.root) else { continue };
        let parent = table.birth_parent_of(root);
        let owner = parent.map_or("an unknown process", Process::name);
        let was_owned = |adoption: &Adoption| {
            let has_left = parent.is_some_and(|parent| !parent.has_same_owner(root));
            !(adoption.parent_was_no_owner || (has_left && view.model.has_moved_away(root)))
        };
        let is_a_session = view.model.looks_like_a_session(root);
        let (is_guess, name) = match root.orphaning().map(|one| (one.cause, was_owned(one))) {
            Some((Cause::ParentKilled | Cause::ParentFailed, true))
                if !(is_a_session && parent.is_some_and(Process::is_privileged)) =>
            {
                (false, owner)
            }
            None | Some((Cause::Unknown, true)) if is_suspect(view, root, &mut holders) => {
                (true, root.name())
            }
            _ => {
                others.push(tree);
                continue;
            }
        };
        let culprit = if is_guess { Some(root) } else { parent };
        if !view.ignores(Kind::Abandoned, root, culprit.map_or(name, Process::title_or_name)) {
            groups.entry((is_guess, name)).or_default().push(tree);
        }
    }
    let findings = groups.into_iter().filter_map(|((is_guess, name), trees)| match is_guess {
        true => guessed(view, name, trees),
        false => known(view, name, trees),
    });
    (findings.collect(), others)
}

impl Model {
    /// These fork a copy of themselves for each login or job, so that it survives their restart.
    pub fn looks_like_a_session(&self, orphan: &Process) -> bool {
        let parent = self.table.birth_parent_of(orphan).map_or("", Process::name);
        matches!(parent, "sshd" | "dropbear" | "cron" | "crond" | "atd")
            && orphan.role() == Role::Login
    }
}

fn known(view: WorkloadView<'_>, owner: &str, trees: Vec<OrphanTree>) -> Option<Finding> {
    let table = &view.model.table;
    let roots: Vec<_> = trees.iter().filter_map(|tree| table.get(tree.root)).collect();
    let (oldest, newest) = (*roots.first()?, *roots.last()?);
    let evidence = roots.iter().map(|root| evidence_of_adoption(root)).max()?;
    let leak = Abandoned {
        trees: roots.len(),
        newest_root: newest.into(),
        death: Death::from(newest.orphaning()?.parent_ending.as_ref()?),
        age: view.model.now - trees::orphaned_at(oldest),
        is_in_service: view.workload.kind == WorkloadKind::Service,
        // A server that is meant to stay is started once, and found again by later clients.
        looks_like_server: matches!(&trees[..], [tree] if is_freed_server(view, newest, tree)),
        looks_like_session: roots.iter().all(|root| view.model.looks_like_a_session(root)),
    };
    let may_be_meant = leak.looks_like_server || leak.looks_like_session;
    let mut finding = Finding::new(view, Leak::Abandoned(leak), Subject::Named(owner), evidence);
    finding.set_trees(view, trees);
    finding.facts.culprit = table.birth_parent_of(newest).map(ProcessRef::from);
    if may_be_meant {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}

/// As Gradle, Bazel and adb leave one, whether or not the client's own work succeeds.
fn is_freed_server(view: WorkloadView<'_>, root: &Process, tree: &OrphanTree) -> bool {
    let parent_ending = root.orphaning().and_then(|adoption| adoption.parent_ending.as_ref());
    parent_ending.is_some_and(|ending| ending.signal().is_none())
        && root.leads_session()
        && view.processes(&tree.members).all(|member| !member.program.headless_browser)
        && view.model.probed.channels.listens(root.key) == Some(true)
}

fn guessed(view: WorkloadView<'_>, name: &str, trees: Vec<OrphanTree>) -> Option<Finding> {
    let oldest = view.model.table.get(trees.first()?.root)?;
    let (severity, sign) = match oldest.program.headless_browser {
        true if oldest.orphaning().is_some() => (Severity::Warning, Sign::OrphanedBrowser),
        true => (Severity::Info, Sign::BrowserUnderInit),
        false => (Severity::Info, Sign::DidNotDetach),
    };
    let age = view.model.now - oldest.started();
    let leak = Leak::MaybeAbandoned(MaybeAbandoned { oldest_root: oldest.into(), age, sign });
    let subject = Subject::Named(&format!("?{name}"));
    let mut finding = Finding::new(view, leak, subject, Evidence::Guessed);
    finding.set_trees(view, trees);
    finding.facts.severity = severity;
    Some(finding)
}

/// With no history, only the lack of a daemon's habits points to a leak.
fn is_suspect(view: WorkloadView<'_>, root: &Process, holders: &mut LiveHolders) -> bool {
    if root.program.headless_browser {
        // An application that is PID 1 may well have started its own browser.
        let adopter = view.model.table.parent_of(root);
        let is_main_process = is_first_child(view, root);
        return root.orphaning().is_some()
            || (!is_main_process
                && adopter.is_some_and(|adopter| adopter.role() != Role::Application));
    }
    let channels = &view.model.probed.channels;
    let stdout = |key| channels.outputs(key).find(|held| held.number == 1);
    let is_redirected = stdout(root.key).is_none_or(|own| {
        own.class != class::OTHER
            && stdout(root.parent).is_none_or(|adopters| adopters.inode != own.inode)
    });
    let has_own_workload = view.tally.oldest_process == Some(root.key);
    !(root.leads_session()
        || root.was_seen(Flags::IGNORES_HANGUP)
        || is_redirected
        || has_own_workload
        || serves_another(view, root, holders))
}

/// A log filter reads what a live process writes, and a crash handler has a line to its browser.
fn serves_another(view: WorkloadView<'_>, root: &Process, known: &mut LiveHolders) -> bool {
    let (model, channels) = (view.model, &view.model.probed.channels);
    let input = channels.held_by(root.key).iter().take_while(|held| held.number == 0);
    let own: FxHashSet<_> = OrphanTree::under(&model.table, root).members.into_iter().collect();
    let all: FxHashSet<_> =
        input.filter_map(Channel::of).chain(channels.private(root.key)).collect();
    all.into_iter().filter(|&channel| !channels.is_held_by(channel, root.parent)).any(|channel| {
        let live = known.entry(channel).or_insert_with(|| {
            let holders = channels.ends(channel).map(|end| end.holder);
            holders.filter(|&holder| !model.has_ended(holder)).collect()
        });
        live.iter().any(|holder| !own.contains(holder))
    })
}

/// What an init or a service manager was told to run.
fn is_first_child(view: WorkloadView<'_>, process: &Process) -> bool {
    let table = &view.model.table;
    let first = table.parent_of(process).and_then(|parent| table.children(parent).next());
    first.is_some_and(|first| first.key == process.key)
        || view.tally.oldest_process == Some(process.key)
}
