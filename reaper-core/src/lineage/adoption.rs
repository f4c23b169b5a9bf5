//! Notices that a process has another parent, and judges why.

use std::time::Duration;

use crate::record::Flags;
use reaper_common::record::{Key, Link};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Ending;
use super::process::{Birth, Marks, Process};
use super::{Listener, Table, Transition, WorkloadKind};
use crate::program::Role;
use crate::program::known::is_remote_login;
use crate::time::Moment;

/// A daemon calls setsid and exec within about 10 ms of its parent's exit.
const JUDGE_AFTER: Duration = Duration::from_millis(50);
/// How long to wait for the other half of an adoption: the parent's exit, or the new parent.
const OTHER_HALF_TIMEOUT: Duration = Duration::from_secs(1);
const SSH_DISCONNECT: u32 = 255 << 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    ParentKilled,
    ParentFailed,
    Detached,
    ParentExited,
    Unknown,
    Handover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdopterClass {
    HostInit,
    NamespaceInit,
    Subreaper,
}

#[derive(Clone, Debug)]
pub struct Adoption {
    /// When the parent ended, or else when the adoption was found.
    pub at: Moment,
    pub cause: Cause,
    /// `None` if the adoption was only proven afterwards.
    pub parent_ending: Option<Ending>,
    /// The parent was an interactive shell or in another workload, and so not its owner.
    pub parent_was_no_owner: bool,
    /// Only names say that it was a hand-over. So it counts as an orphan, but is never touched.
    pub may_be_handover: bool,
    /// When an init or a service manager last adopted it, or 0.
    pub by_init_at: Moment,
}

/// A dying parent's children, by the PIDs that its adopter knows them by.
#[derive(Default)]
pub(super) struct ChildrenByNumber {
    parent: Key,
    adopter: Key,
    children: FxHashMap<u32, Key>,
}

/// Why an adoption would be no orphaning.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Handover {
    No,
    /// By what a workload can choose for itself: its programs' and its cgroups' names.
    Claimed,
    Proven,
}

pub struct Reparent<'a> {
    pub from: Option<&'a Process>,
    /// `None` if the process was gone before its new parent could be read.
    pub to: Option<&'a Process>,
    pub adoption: &'a Adoption,
}

#[derive(Clone, Copy)]
pub(super) struct PendingAdoption {
    pub from: Key,
    /// False if `from` was not in the table. It may have joined since.
    pub has_reference: bool,
    pub since: Moment,
}

impl Cause {
    pub const OF_ORPHANS: [Self; 5] =
        [Self::ParentKilled, Self::ParentFailed, Self::Detached, Self::ParentExited, Self::Unknown];

    pub fn label(self) -> &'static str {
        match self {
            Self::ParentKilled => "parent-killed",
            Self::ParentFailed => "parent-failed",
            Self::Detached => "detached",
            Self::ParentExited => "parent-exited",
            Self::Unknown => "unknown",
            Self::Handover => "handover",
        }
    }
}

impl AdopterClass {
    /// The host is as far as reaper can see, which on a nested node is not the root namespace.
    pub fn of(adopter: &Process) -> Self {
        match (adopter.pid, adopter.ns_pid) {
            (1, _) => Self::HostInit,
            (_, 1) => Self::NamespaceInit,
            _ => Self::Subreaper,
        }
    }
}

impl Table {
    /// Only live children. A dead one may have been reaped just now, with its record yet to come.
    pub(super) fn mark_children_pending(&mut self, parent: Key, at: Moment) {
        let Some(process) = self.get(parent) else { return };
        if process.ending.as_ref().is_some_and(|ending| ending.teardown) {
            return;
        }
        let live = self.children(process).filter(|child| child.exiting_since.is_none());
        let live: Vec<_> = live.map(|child| child.key).collect();
        if let Some(process) = self.get_mut(parent).filter(|_| live.len() > 1) {
            process.marks |= Marks::LEFT_SEVERAL;
        }
        for child in live {
            self.mark_pending(child, parent, at);
        }
    }

    /// Every adopter is older than the parent before it, which exposes a read that came too late.
    pub(super) fn observe_parent(&mut self, key: Key, parent: Key, at: Moment) {
        let Some(former) = self.get(key).map(|process| process.parent) else { return };
        if parent != former && parent.started <= former.started {
            self.mark_pending(key, former, at);
            self.set_parent(key, parent);
        }
    }

    pub(super) fn zombie_adopted(&mut self, link: &Link, listener: &mut impl Listener) {
        let Some((parent, adopter)) = self.get(link.from).zip(self.get(link.to)) else { return };
        // One record comes for each of what can be thousands of zombies.
        let known = &self.children_by_number;
        if (known.parent, known.adopter) != (link.from, link.to) {
            let numbered = |child: &Process| Some((number_for(adopter, child)?, child.key));
            let children = self.children(parent).filter_map(numbered).collect();
            self.children_by_number =
                ChildrenByNumber { parent: link.from, adopter: link.to, children };
        }
        let child = self.children_by_number.children.get(&link.header.value);
        let is_its_zombie = |child: &&Process| {
            child.is_watched() && child.parent == link.from && child.exiting_since.is_some()
        };
        let zombie = child.and_then(|&key| self.get(key)).filter(is_its_zombie);
        if let Some(key) = zombie.map(|zombie| zombie.key) {
            self.observe_parent(key, link.to, Moment(link.header.time));
            self.confirm_adoption(key, Moment(link.header.time), listener);
        }
    }

    pub(super) fn mark_pending(&mut self, key: Key, from: Key, since: Moment) {
        if !self.pending.contains_key(&key) {
            let has_reference = self.add_reference(from);
            self.pending.insert(key, PendingAdoption { from, has_reference, since });
        }
    }

    pub(super) fn drop_pending(&mut self, key: Key) {
        if let Some(pending) = self.pending.remove(&key).filter(|one| one.has_reference) {
            self.drop_reference(pending.from);
        }
    }

    /// Reports the adoption if enough is known by now.
    pub(super) fn confirm_adoption(&mut self, key: Key, now: Moment, listener: &mut impl Listener) {
        let Some(&PendingAdoption { from, since, .. }) = self.pending.get(&key) else { return };
        let Some(process) = self.get(key) else { return self.drop_pending(key) };
        let has_ended = process.ending.is_some();
        if process.parent == from {
            // Should it move after all, the next record or snapshot will show that.
            if has_ended || process.read_at - since > OTHER_HALF_TIMEOUT {
                self.drop_pending(key);
            }
            return;
        }
        // A snapshot can show the parent dead before the records that say how are applied.
        let is_untold = |ending: &Ending| !ending.witnessed && ending.at > now;
        let awaits_exit = now - since < OTHER_HALF_TIMEOUT
            && self.get(from).is_some_and(|parent| {
                parent.is_watched() && parent.ending.as_ref().is_none_or(is_untold)
            });
        if !awaits_exit && (has_ended || process.read_at - since >= JUDGE_AFTER) {
            self.adopt(key, listener);
        }
    }

    /// For a process of which nothing more will be heard. If it was never read under another
    /// parent, its exit went unseen and may have come first.
    pub(super) fn confirm_last_adoption(&mut self, key: Key, listener: &mut impl Listener) {
        let Some(pending) = self.pending.get(&key) else { return };
        match self.get(key) {
            Some(process) if process.parent != pending.from => self.adopt(key, listener),
            _ => self.drop_pending(key),
        }
    }

    fn adopt(&mut self, key: Key, listener: &mut impl Listener) {
        let Some((&PendingAdoption { from, since, .. }, child)) =
            self.pending.get(&key).zip(self.get(key))
        else {
            return;
        };
        let to = self.parent_of(child).filter(|adopter| adopter.key != from);
        let from = self.get(from);
        let parent_ending = from.and_then(|parent| parent.ending.clone());
        if !parent_ending.as_ref().is_some_and(|ending| ending.teardown) {
            let handover = from.map_or(Handover::No, |parent| self.handover(child, parent, to));
            let cause = match from {
                _ if handover == Handover::Proven => Cause::Handover,
                Some(parent) => self.cause(child, parent),
                None => Cause::Unknown,
            };
            let is_init =
                to.is_some_and(|to| matches!(to.role(), Role::Init | Role::ServiceManager));
            let by_init_at = if is_init { since } else { Moment(0) };
            let adoption = Adoption {
                by_init_at,
                at: parent_ending.as_ref().map_or(since, |ending| ending.at),
                cause,
                may_be_handover: handover == Handover::Claimed,
                parent_was_no_owner: from
                    .is_some_and(|from| from.is_interactive_shell() || !from.has_same_owner(child)),
                parent_ending,
            };
            let reparent = Reparent { from, to, adoption: &adoption };
            listener.notify(self, child, adoption.at, Transition::Reparent(reparent));
            let is_in_gap = self.gap_at.is_some();
            if let Some(child) = self.get_mut(key) {
                child.has_gap |= is_in_gap && child.adoption.is_none();
                child.adoption.get_or_insert_with(|| Box::new(adoption)).by_init_at = by_init_at;
            }
        } else if let Some(child) = self.get_mut(key) {
            // No orphan, but not the own child of whoever has it now.
            child.birth = Birth::Doubtful;
        }
        self.drop_pending(key);
    }

    fn handover(&self, child: &Process, parent: &Process, adopter: Option<&Process>) -> Handover {
        let claim = |is_claimed: bool, is_proven: bool| match (is_claimed, is_proven) {
            (false, _) => Handover::No,
            (true, false) => Handover::Claimed,
            (true, true) => Handover::Proven,
        };
        let is_adopted_from_outside = adopter.is_none_or(|adopter| adopter.place != child.place);
        let is_top = child.is_init() || child.came_from_outside(parent);
        let has_crossed_a_border =
            child.is_init() || child.level > parent.level || !child.has_same_owner(parent);
        let has_exited_well = parent.ending.as_ref().is_some_and(|ending| ending.status == Some(0));
        let is_service_main =
            has_exited_well && adopter.is_some_and(|adopter| self.is_service_main(child, adopter));
        claim(is_top && is_adopted_from_outside, has_crossed_a_border)
            .max(claim(parent.role().is_runtime(), parent.is_privileged()))
            .max(claim(is_service_main, is_adopted_from_outside))
    }

    fn cause(&self, child: &Process, parent: &Process) -> Cause {
        match parent.ending.as_ref().and_then(|ending| ending.status) {
            None => Cause::Unknown,
            Some(status) if status & 0x7f != 0 => Cause::ParentKilled,
            // sshd ends so at an ordinary logout.
            Some(SSH_DISCONNECT) if is_remote_login(parent.name()) => Cause::ParentExited,
            Some(1..) => Cause::ParentFailed,
            _ if child.leads_session() || self.started_a_session(parent) => Cause::Detached,
            _ => Cause::ParentExited,
        }
    }

    /// Logins and exec commands lead a session because they were given one.
    fn started_a_session(&self, process: &Process) -> bool {
        process.leads_session()
            && !process.flags.contains(Flags::TERMINAL)
            && !self
                .birth_parent_of(process)
                .is_some_and(|birth_parent| process.came_from_outside(birth_parent))
    }

    /// A forking service: all that stands between it and its manager has gone, or is about to.
    fn is_service_main(&self, child: &Process, adopter: &Process) -> bool {
        child.is_in(WorkloadKind::Service)
            && adopter.role() == Role::ServiceManager
            && self.ancestors(child).take_while(|ancestor| ancestor.place == child.place).all(
                |starter| {
                    let is_brief = child.started() - starter.started() < OTHER_HALF_TIMEOUT * 10;
                    !starter.is_alive() || (is_brief && starter.name() == child.name())
                },
            )
    }
}

/// The child's PID in the adopter's namespace, if reaper knows it. An adopter is in the same
/// namespace as the parent before it.
fn number_for(adopter: &Process, child: &Process) -> Option<u32> {
    match adopter.level {
        0 => Some(child.key.tgid as u32),
        level if level == child.level => Some(child.ns_pid),
        _ if child.pid_for_parent != 0 => Some(child.pid_for_parent),
        _ => (adopter.pid == adopter.ns_pid).then_some(child.pid),
    }
}
