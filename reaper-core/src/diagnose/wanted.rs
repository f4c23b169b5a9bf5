//! The signs that a tree is meant to stay, although its parent was killed or failed.

use reaper_common::record::class;

use super::trees::orphaned_at;
use super::{OrphanTree, WorkloadView};
use crate::finding::Wanted;
use crate::lineage::{Ending, Marks, Process};
use crate::program::known::{is_remote_login, is_scheduler};
use crate::record::Flags;
use crate::signal::SIGKILL;

pub(super) fn sign(view: WorkloadView<'_>, root: &Process, tree: &OrphanTree) -> Option<Wanted> {
    let was_sigkilled = parent_ending(root).is_some_and(|one| one.fatal_signal() == Some(SIGKILL));
    if ran_nohup(root) && !was_sigkilled && is_redirected(view, root) {
        return Some(Wanted::Nohup);
    }
    if root.leads_session() && has_new_client(view, root, tree) {
        return Some(Wanted::NewClient);
    }
    // cron and sshd have that setting for their jobs and logins, not for what those leave behind.
    let mut ancestors = view.model.table.ancestors(root);
    let is_in_a_job = ancestors.any(|one| {
        one.place == root.place && (is_scheduler(one.name()) || is_remote_login(one.name()))
    });
    let unit = view.model.probed.units.get(&view.workload.id);
    (unit.is_some_and(|&(spares, _)| spares) && !is_in_a_job).then_some(Wanted::KillMode)
}

/// Whether it may yet show a sign, once the scan that is due has read its descriptors.
pub(super) fn awaits_scan(view: WorkloadView<'_>, root: &Process) -> bool {
    let probed = &view.model.probed;
    (root.leads_session() || ran_nohup(root))
        && probed.has_current_channels(view.workload.id)
        && !probed.channels.was_scanned(root.key)
}

/// As Gradle, Bazel and adb leave one, whether or not the client's own work succeeds.
pub(super) fn is_freed_server(view: WorkloadView<'_>, root: &Process, tree: &OrphanTree) -> bool {
    parent_ending(root).is_some_and(|ending| ending.signal().is_none())
        && root.leads_session()
        && view.processes(&tree.members).all(|member| !member.program.headless_browser)
        && view.model.probed.channels.listens(root.key) == Some(true)
}

fn parent_ending(root: &Process) -> Option<&Ending> {
    root.orphaning()?.parent_ending.as_ref()
}

/// All that a job under `nohup` starts ignores SIGHUP too, so that counts only if the exec went unseen.
fn ran_nohup(root: &Process) -> bool {
    root.marks.contains(Marks::RAN_NOHUP)
        || (!root.birth_was_witnessed() && root.was_seen(Flags::IGNORES_HANGUP))
}

fn is_redirected(view: WorkloadView<'_>, root: &Process) -> bool {
    view.model
        .probed
        .channels
        .stdout(root.key)
        .is_some_and(|own| matches!(own.class, class::FILE | class::NOWHERE))
}

fn has_new_client(view: WorkloadView<'_>, root: &Process, tree: &OrphanTree) -> bool {
    let channels = &view.model.probed.channels;
    let clients = tree.members.iter().filter_map(|&member| channels.newest_client(member));
    let newest = clients.filter(|client| client.after > orphaned_at(root)).max();
    newest.is_some_and(|client| client.process.is_none_or(|key| !tree.members.contains(&key)))
}
