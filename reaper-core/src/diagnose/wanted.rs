//! Whether a tree is meant to stay, although its parent was killed or failed.

use reaper_common::record::class;

use super::{Model, OrphanTree, WorkloadView, evidence_of_adoption, left_behind};
use crate::answer::{Answer, Doubt};
use crate::finding::Wanted;
use crate::lineage::{Ending, Marks, Process, WorkloadKind};
use crate::program::known::{is_remote_login, is_scheduler};
use crate::record::Flags;
use crate::report::Evidence;
use crate::signal::SIGKILL;

pub struct Wish {
    pub answer: Answer,
    /// What shows it, if the answer is yes and nothing speaks against it.
    pub sign: Option<Wanted>,
}

impl Model {
    pub fn wish_for(&self, root: &Process, tree: &OrphanTree) -> Wish {
        let signs = [
            (Wanted::Nohup, self.is_nohup_job(root)),
            (Wanted::NewClient, self.has_had_new_client(root, tree)),
            (Wanted::KillMode, self.is_kept_by_unit(root)),
        ];
        let sign = signs.iter().find(|(_, answer)| *answer == Answer::Yes).map(|&(sign, _)| sign);
        // What seems to keep its own replacement from starting is worth a warning, but not a signal.
        let sign = sign.filter(|_| left_behind::failing_supervisor(self, root, tree).is_none());
        Wish { answer: Answer::any(signs.map(|(_, answer)| answer)), sign }
    }

    /// Whether any member does.
    pub fn listens(&self, root: &Process, tree: &OrphanTree) -> Answer {
        let channels = &self.probed.channels;
        // One that was born since the scan holds what its parent did.
        let is_older = |key: &&_| **key == root.key || !channels.is_younger_than_scan(**key);
        let members = tree.members.iter().filter(is_older);
        Answer::any(members.map(|&member| channels.listens(member)))
            .unless_missed(self.old_scan(root))
    }

    /// What an older scan showed is still a reason to spare, but not what it lacked.
    fn old_scan(&self, process: &Process) -> Option<Doubt> {
        let is_current = process.workload().is_some_and(|id| self.probed.has_current_channels(id));
        (!is_current).then_some(Doubt::Descriptors)
    }

    fn is_nohup_job(&self, root: &Process) -> Answer {
        let was_sigkilled =
            parent_ending(root).is_some_and(|end| end.fatal_signal() == Some(SIGKILL));
        // Otherwise the one that was killed may have been only its first adopter.
        let doubt = (!root.birth_parent_is_certain()).then_some(Doubt::Exec);
        Answer::known(!was_sigkilled)
            .unless_missed(doubt)
            .and(|| ran_nohup(root))
            .and(|| self.is_redirected(root))
    }

    fn is_redirected(&self, root: &Process) -> Answer {
        let channels = &self.probed.channels;
        let stdout = channels.stdout(root.key);
        Answer::known(stdout.is_some_and(|own| matches!(own.class, class::FILE | class::NOWHERE)))
            .unless_missed(self.old_scan(root))
            .unless_missed((!channels.was_scanned(root.key)).then_some(Doubt::Descriptors))
    }

    fn has_had_new_client(&self, root: &Process, tree: &OrphanTree) -> Answer {
        let was_unwatched = root.marks.contains(Marks::MAY_HAVE_HAD_CLIENT)
            || evidence_of_adoption(root) != Evidence::Witnessed
            || self.old_scan(root).is_some()
            || !self.probed.channels.was_scanned(root.key);
        let unseen = || {
            let may_have = Answer::No.unless_missed(was_unwatched.then_some(Doubt::Clients));
            may_have.and(|| self.listens(root, tree))
        };
        Answer::known(root.leads_session())
            .and(|| Answer::known(root.marks.contains(Marks::HAS_HAD_CLIENT)).or(unseen))
    }

    fn is_kept_by_unit(&self, root: &Process) -> Answer {
        let Some(service) = root.workload().filter(|_| root.is_in(WorkloadKind::Service)) else {
            return Answer::No;
        };
        // cron and sshd have that setting for their jobs and logins, not for what those leave behind.
        let is_in_a_job = self.table.ancestors(root).any(|ancestor| {
            let name = ancestor.name();
            ancestor.place == root.place && (is_scheduler(name) || is_remote_login(name))
        });
        let unit = self.probed.units.get(&service);
        Answer::known(!is_in_a_job)
            .and(|| unit.map_or(Answer::Unknown(Doubt::UnitFile), |unit| unit.0))
    }
}

/// Whether it may yet show a sign, once the scan that is due has read its descriptors.
pub(super) fn awaits_scan(view: WorkloadView<'_>, root: &Process) -> bool {
    let probed = &view.model.probed;
    (root.leads_session() || ran_nohup(root) == Answer::Yes)
        && probed.has_current_channels(view.workload.id)
        && !probed.channels.was_scanned(root.key)
}

/// As Gradle, Bazel and adb leave one, whether or not the client's own work succeeds.
pub(super) fn is_freed_server(view: WorkloadView<'_>, root: &Process, tree: &OrphanTree) -> bool {
    parent_ending(root).is_some_and(|ending| ending.signal().is_none())
        && root.leads_session()
        && view.processes(&tree.members).all(|member| !member.program.headless_browser)
        && view.model.probed.channels.listens(root.key) == Answer::Yes
}

fn parent_ending(root: &Process) -> Option<&Ending> {
    root.orphaning()?.parent_ending.as_ref()
}

/// All that a job under `nohup` starts ignores SIGHUP too, so that counts only if an exec went
/// unseen. Its absence shows nothing: Node, for one, undoes it.
fn ran_nohup(root: &Process) -> Answer {
    let was_seen = root.birth_was_witnessed() && !root.marks.contains(Marks::MISSED_EXEC);
    let is_sign = root.marks.contains(Marks::RAN_NOHUP)
        || (!was_seen && root.was_seen(Flags::IGNORES_HANGUP));
    Answer::known(is_sign).unless_missed((!was_seen).then_some(Doubt::Exec))
}
