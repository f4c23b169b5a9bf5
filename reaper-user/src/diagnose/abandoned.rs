//! `abandoned`: a live tree that outlasts a parent which was killed or failed.

use std::collections::BTreeMap;

use reaper_common::record::{class, flag};
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::Channel;
use super::finding::{Subject, agree, evidence_of_adoption};
use super::{Case, Finding, OrphanTree, Scene, advice, trees};
use crate::duration::brief;
use crate::lineage::{Adoption, Cause, Key, Process};
use crate::program::Role;
use crate::report::{Death, Evidence, Kind, ProcessRef, Severity};

/// Worked out once for each channel, since thousands of orphans can share one.
type LiveHolders = FxHashMap<Channel, Vec<Key>>;

/// Gives back the trees that are not abandoned.
pub(super) fn find(case: Case<'_>, trees: Vec<OrphanTree>) -> (Vec<Finding>, Vec<OrphanTree>) {
    let table = case.scene.table;
    let (mut groups, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let mut holders = LiveHolders::default();
    for tree in trees {
        let Some(root) = table.get(tree.root) else { continue };
        let parent = table.origin_of(root);
        let owner = parent.map_or("an unknown process", Process::name);
        let was_owned = |adoption: &Adoption| {
            let has_left = parent.is_some_and(|parent| !parent.has_same_owner(root));
            !(adoption.parent_was_no_owner || (has_left && case.scene.has_moved_away(root)))
        };
        let is_a_session = case.scene.looks_like_a_session(root);
        let (is_guess, name) = match root.orphaning().map(|one| (one.cause, was_owned(one))) {
            Some((Cause::ParentKilled | Cause::ParentFailed, true))
                if !(is_a_session && parent.is_some_and(Process::is_privileged)) =>
            {
                (false, owner)
            }
            None | Some((Cause::Unknown, true)) if is_suspect(case, root, &mut holders) => {
                (true, root.name())
            }
            _ => {
                others.push(tree);
                continue;
            }
        };
        if !case.ignores(Kind::Abandoned, root, name) {
            groups.entry((is_guess, name)).or_default().push(tree);
        }
    }
    let findings = groups.into_iter().filter_map(|((is_guess, name), trees)| match is_guess {
        true => guessed(case, name, trees),
        false => known(case, name, trees),
    });
    (findings.collect(), others)
}

impl Scene<'_> {
    /// These fork a copy of themselves for each login or job, so that it survives their restart.
    pub fn looks_like_a_session(&self, orphan: &Process) -> bool {
        let parent = self.table.origin_of(orphan).map_or("", Process::name);
        matches!(parent, "sshd" | "dropbear" | "cron" | "crond" | "atd")
            && orphan.role() == Role::Login
    }
}

fn known(case: Case<'_>, owner: &str, trees: Vec<OrphanTree>) -> Option<Finding> {
    let table = case.scene.table;
    let roots: Vec<_> = trees.iter().filter_map(|tree| table.get(tree.root)).collect();
    let (oldest, newest) = (*roots.first()?, *roots.last()?);
    let evidence = roots.iter().map(|root| evidence_of_adoption(root)).max()?;
    let mut finding = Finding::new(case, Kind::Abandoned, Subject::Named(owner), evidence);
    // A server that is meant to stay is started once, and found again by later clients.
    let may_be_meant = matches!(&trees[..], [tree] if is_freed_server(case, newest, tree));
    finding.set_trees(case, trees);
    finding.report.culprit = table.origin_of(newest).map(ProcessRef::from);
    let death = Death::from(newest.orphaning()?.parent_ending.as_ref()?).in_a_sentence();
    let age = brief(case.scene.now - trees::orphaned_at(oldest));
    let outlive = agree(finding.report.count, "outlives", "outlive");
    finding.report.headline = format!("{} {outlive} {owner}", finding.extent());
    finding.report.summary = match roots.len() {
        1 => format!(
            "{} has run on for {age} since its parent {owner} {death}.",
            ProcessRef::from(newest)
        ),
        count => format!(
            "{count} trees, such as {}, run on after their parent {owner} {death}; the oldest for {age}.",
            ProcessRef::from(newest)
        ),
    };
    finding.report.fix =
        advice::for_abandoned(case.workload, owner, finding.report.origins.first()?);
    if may_be_meant {
        finding.report.severity = Severity::Info;
        finding.report.summary +=
            " It has a session of its own and listens, as a build server does.";
        finding.report.fix = format!(
            "if it is meant to stay, add an [[ignore]] for {}; otherwise {}",
            newest.name(),
            finding.report.fix
        );
    }
    if roots.iter().all(|root| case.scene.looks_like_a_session(root)) {
        finding.report.severity = Severity::Info;
        finding.report.summary += " By its name it is a login or a job, which is meant to stay.";
    }
    finding.report.will_not_help = Some(WILL_NOT_HELP.into());
    Some(finding)
}

/// As Gradle, Bazel and adb leave one, whether or not the client's own work succeeds.
fn is_freed_server(case: Case<'_>, root: &Process, tree: &OrphanTree) -> bool {
    let parent_ending = root.orphaning().and_then(|adoption| adoption.parent_ending.as_ref());
    parent_ending.is_some_and(|ending| ending.signal().is_none())
        && root.leads_session()
        && case.processes(&tree.members).all(|member| !member.program.headless_browser)
        && case.scene.facts.channels.listens(root.key) == Some(true)
}

const WILL_NOT_HELP: &str =
    "an init (it collects only the dead), killing only the root, killing by name";

fn guessed(case: Case<'_>, name: &str, trees: Vec<OrphanTree>) -> Option<Finding> {
    let oldest = case.scene.table.get(trees.first()?.root)?;
    let mut finding =
        Finding::new(case, Kind::Abandoned, Subject::Named(&format!("?{name}")), Evidence::Guessed);
    finding.set_trees(case, trees);
    let is_adopted = oldest.orphaning().is_some();
    let (severity, sign) = match oldest.program.headless_browser {
        true if is_adopted => {
            (Severity::Warning, "a headless browser that has lost the process that started it")
        }
        true => (
            Severity::Info,
            "a headless browser directly under an init, which is unlikely to have started it",
        ),
        false => {
            (Severity::Info, "an orphan that did not detach, redirect its output or ignore SIGHUP")
        }
    };
    finding.report.severity = severity;
    finding.report.headline = format!("{} may be abandoned", finding.extent());
    finding.report.summary = format!(
        "{}, started {} ago, is {sign}. Who its parent was, and how that ended, is unknown.",
        ProcessRef::from(oldest),
        brief(case.scene.now - oldest.started())
    );
    finding.report.fix =
        "check that nothing uses it; keep `reaper daemon` running to learn who leaves the next one"
            .into();
    finding.report.will_not_help = Some(WILL_NOT_HELP.into());
    Some(finding)
}

/// With no history, only the lack of a daemon's habits points to a leak.
fn is_suspect(case: Case<'_>, root: &Process, holders: &mut LiveHolders) -> bool {
    if root.program.headless_browser {
        // An application that is PID 1 may well have started its own browser.
        let adopter = case.scene.table.parent_of(root);
        let is_main_process = is_first_child(case, root);
        return root.orphaning().is_some()
            || (!is_main_process
                && adopter.is_some_and(|adopter| adopter.role() != Role::Application));
    }
    let channels = &case.scene.facts.channels;
    let stdout = |key| channels.outputs(key).find(|held| held.number == 1);
    let is_redirected = stdout(root.key).is_none_or(|own| {
        own.class != class::OTHER
            && stdout(root.parent).is_none_or(|adopters| adopters.inode != own.inode)
    });
    let has_own_workload = case.tally.oldest_process == Some(root.key);
    !(root.leads_session()
        || root.was_seen(flag::IGNORES_HANGUP)
        || is_redirected
        || has_own_workload
        || serves_another(case, root, holders))
}

/// A log filter reads what a live process writes, and a crash handler has a line to its browser.
fn serves_another(case: Case<'_>, root: &Process, known: &mut LiveHolders) -> bool {
    let (scene, channels) = (case.scene, &case.scene.facts.channels);
    let input = channels.held_by(root.key).iter().take_while(|held| held.number == 0);
    let own: FxHashSet<_> = OrphanTree::under(scene.table, root).members.into_iter().collect();
    let all: FxHashSet<_> =
        input.filter_map(Channel::of).chain(channels.private(root.key)).collect();
    all.into_iter().filter(|&channel| !channels.is_held_by(channel, root.parent)).any(|channel| {
        let live = known.entry(channel).or_insert_with(|| {
            let holders = channels.ends(channel).map(|end| end.holder);
            holders.filter(|&holder| !scene.has_ended(holder)).collect()
        });
        live.iter().any(|holder| !own.contains(holder))
    })
}

/// What an init or a service manager was told to run.
fn is_first_child(case: Case<'_>, process: &Process) -> bool {
    let table = case.scene.table;
    let first = table.parent_of(process).and_then(|parent| table.children(parent).next());
    first.is_some_and(|first| first.key == process.key)
        || case.tally.oldest_process == Some(process.key)
}
