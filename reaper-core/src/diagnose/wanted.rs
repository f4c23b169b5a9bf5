//! Whether a tree is meant to stay, although its parent was killed or failed.

use reaper_common::record::class;

use super::{Model, OrphanTree, WorkloadView, left_behind};
use crate::answer::{Answer, Doubt};
use crate::finding::Wanted;
use crate::lineage::{Ending, Marks, Process, WorkloadKind};
use crate::program::known::{is_remote_login, is_scheduler};
use crate::record::Flags;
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
            (Wanted::NewClient, self.was_asked_as_orphan(root)),
            (Wanted::KillMode, self.is_kept_by_unit(root)),
        ];
        let sign = signs.iter().find(|(_, answer)| *answer == Answer::Yes).map(|&(sign, _)| sign);
        // These two are worth a warning, but not a signal.
        let is_harmful = |sign| {
            left_behind::failing_supervisor(self, root, tree).is_some()
                || (sign == Wanted::NewClient && self.has_lost_its_master(root))
        };
        let sign = sign.filter(|&sign| !is_harmful(sign));
        Wish { answer: Answer::any(signs.map(|(_, answer)| answer)), sign }
    }

    /// For an orphan within a tree. What it is asked from now on, that tree is asked.
    pub fn is_wanted_by_itself(&self, member: &Process) -> Answer {
        let was_asked = Answer::known(member.last_asked_as_orphan().is_some());
        Answer::any([self.is_nohup_job(member), was_asked, self.is_kept_by_unit(member)])
    }

    /// A worker is a copy of its master, in that one's session, with that one's listener. A launcher
    /// that forks one server and then fails is no master.
    fn has_lost_its_master(&self, root: &Process) -> bool {
        let has_siblings = |parent: &Process| parent.marks.contains(Marks::LEFT_SEVERAL);
        let was_master = parent_ending(root).is_some_and(|ending| ending.signal().is_some())
            || self.table.birth_parent_of(root).is_some_and(has_siblings);
        was_master
            && root.was_seen(Flags::ONLY_FORKED)
            && !root.leads_session()
            && self.probed.channels.listens(root.key) == Answer::Yes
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
