//! What points to a leak when nobody saw the parent end.

use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::Channel;
use super::{OrphanTree, WorkloadView};
use crate::answer::Answer;
use crate::finding::Sign;
use crate::lineage::{Key, Process, Table, WorkloadKind};
use crate::program::Role;
use crate::record::Flags;

/// Worked out once for each channel, since thousands of orphans can share one.
pub(super) type LiveHolders = FxHashMap<Channel, Vec<Key>>;

/// For a process of unknown parentage. `oldest` is the oldest in its workload.
pub(super) fn may_be_an_orphan(table: &Table, process: &Process, oldest: Option<Key>) -> bool {
    let Some(parent) = table.parent_of(process).filter(|parent| parent.can_adopt()) else {
        return false;
    };
    if process.is_init_or_subreaper() || process.came_from_outside(parent) {
        return false;
    }
    let is_first_child = table.children(parent).next().is_some_and(|one| one.key == process.key);
    let is_main_process = oldest == Some(process.key) && !process.is_in(WorkloadKind::Other);
    match parent.role() {
        _ if starts_one_program(parent) => !is_first_child,
        Role::ServiceManager if parent.place != process.place => {
            // Each unit that it starts leads a session, and is the oldest in its cgroup.
            let is_a_unit = oldest == Some(process.key) && process.leads_session();
            !is_main_process && (process.program.headless_browser || !is_a_unit)
        }
        _ if is_first_child || is_main_process => false,
        // An application may well have started its own browser.
        Role::Application => process.was_seen(Flags::GROUP_LOST_LEADER),
        _ => process.program.headless_browser || process.was_seen(Flags::GROUP_LOST_LEADER),
    }
}

/// As tini does, which adopts all its other children. `reaper run` has helpers of its own.
fn starts_one_program(parent: &Process) -> bool {
    parent.role() == Role::Init && parent.is_init_or_subreaper() && parent.name() != "reaper"
}

/// For an orphan whose cause is unknown, or a process that may be an orphan.
pub(super) fn of(view: WorkloadView<'_>, root: &Process, known: &mut LiveHolders) -> Option<Sign> {
    let (channels, is_orphan) = (&view.model.probed.channels, root.orphaning().is_some());
    let adopter = view.model.table.parent_of(root);
    if root.program.headless_browser {
        return Some(if is_orphan { Sign::OrphanedBrowser } else { Sign::BrowserUnderInit });
    }
    if !channels.was_scanned(root.key) || serves_another(view, root, known) {
        return None;
    }
    let stdout = channels.stdout(root.key);
    let is_inherited = stdout
        .zip(channels.stdout(root.parent))
        .is_some_and(|(a, b)| (a.class, a.inode) == (b.class, b.inode));
    if channels.has_unread_output(root.key) && !is_inherited {
        return Some(Sign::OutputHasNoReader);
    }
    // Without privilege, a socket may be a crash handler's line to its browser.
    let may_serve_another = matches!(channels.listens(root.key), Answer::Unknown(_));
    if root.leads_session() || root.was_seen(Flags::IGNORES_HANGUP) || may_serve_another {
        return None;
    }
    let is_redirected = stdout.is_none_or(|own| match own.class {
        // Even if its adopter writes there too, as a host's init does.
        class::NOWHERE => true,
        class::OTHER => false,
        _ => !is_inherited && !own.is_connection(),
    });
    if root.was_seen(Flags::GROUP_LOST_LEADER) {
        // A daemon starts a session and forks once more. What it then runs leaves its working
        // folder, listens, or forks workers.
        let mut children = view.model.table.children(root);
        let is_like_a_daemon = root.was_seen(Flags::ONLY_FORKED | Flags::WORKS_IN_ROOT_FOLDER)
            || channels.listens(root.key) == Answer::Yes
            || children
                .any(|child| child.was_seen(Flags::ONLY_FORKED) && !child.program.runs_in_shell);
        let has_daemonized =
            root.was_seen(Flags::GROUP_IS_SESSION) && is_redirected && is_like_a_daemon;
        return (!has_daemonized).then_some(Sign::GroupLostLeader);
    }
    let is_adopted = is_orphan || adopter.is_some_and(starts_one_program);
    let has_own_workload = view.tally.oldest_process == Some(root.key);
    (is_adopted && !is_redirected && !has_own_workload).then_some(Sign::DidNotDetach)
}

/// A log filter reads what a live process writes, and a crash handler has a line to its browser.
pub(super) fn serves_another(
    view: WorkloadView<'_>,
    root: &Process,
    known: &mut LiveHolders,
) -> bool {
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
