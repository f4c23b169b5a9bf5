//! What a termination has done to one process.

use crate::lineage::Process;
use crate::record::Flags;
use crate::report::ProcessRef;
use crate::signal::SIGTERM;
use crate::time::Moment;

pub struct Member {
    pub process: ProcessRef,
    pub memory: Option<u64>,
    pub is_planned: bool,
    /// Otherwise it was forked in answer to SIGTERM, and shares the grace of the others.
    pub has_own_grace: bool,
    pub termed_at: Option<Moment>,
    /// Just before its latest signal was sent.
    pub chosen_at: Moment,
    pub was_killed: bool,
    pub is_queued: bool,
    pub is_ending: bool,
}

impl Member {
    pub fn new(process: &Process, has_own_grace: bool) -> Self {
        Self {
            process: process.into(),
            memory: None,
            is_planned: false,
            has_own_grace,
            termed_at: None,
            chosen_at: Moment(0),
            was_killed: false,
            is_queued: false,
            is_ending: false,
        }
    }

    /// By the kernel's record if there is one: a handler can fork before reaper reads its clock.
    pub fn sigterm_time(&self, process: Option<&Process>) -> Option<Moment> {
        let termed_at = self.termed_at?;
        let signals = process.into_iter().flat_map(Process::signals).map(|one| &one.latest);
        let mut sigterms = signals.filter(|one| one.number == SIGTERM).map(|one| one.at);
        Some(sigterms.find(|at| (self.chosen_at..termed_at).contains(at)).unwrap_or(termed_at))
    }

    pub fn is_owed(&self) -> bool {
        self.has_own_grace && self.termed_at.is_none()
    }
}

pub fn why_it_survives(member: &Member, process: Option<&Process>) -> &'static str {
    let was_seen = |flag| process.is_some_and(|process| process.was_seen(flag));
    if process.is_none_or(|process| !process.is_watched() || process.is_missing()) {
        return "reaper has lost sight of it, and its PID is still in use";
    }
    if member.was_killed && was_seen(Flags::BLOCKED) {
        return "it is in uninterruptible sleep (D state), and ends when that does";
    }
    if was_seen(Flags::EXITING) || process.is_some_and(|process| process.ending.is_some()) {
        return "it is still exiting";
    }
    match (member.was_killed, member.termed_at) {
        (true, _) => "it was sent SIGKILL, and has not ended yet",
        (false, Some(_)) => "it was sent SIGTERM, and the action ended before its SIGKILL",
        (false, None) => "the action ended before it was sent any signal",
    }
}
