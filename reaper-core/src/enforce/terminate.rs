//! Ends a plan's trees: SIGTERM, then SIGKILL, until no member or child of one is left.
//!
//! `engine/signalling.rs` goes round these steps, each of which costs what has changed:
//! [`Termination::take_due`], open those PIDs, bring the table up to date,
//! [`Termination::take_in`], and then [`Termination::signal_after_guards`] for each.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::guards::MOVED;
use super::member::{Member, why_it_survives};
use super::permit::{Permit, SHELTERED};
use super::plan::Planned;
use super::traits::Scene;
use crate::answer::Answer;
use crate::diagnose::Model;
use crate::lineage::{Key, Process, Table, WorkloadId};
use crate::report::{Action, Kind, ProcessRef, Spared};
use crate::time::Moment;

/// From the last SIGKILL that was owed until whatever is left counts as a survivor.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// A tree that forks for the whole grace can end any number of processes.
const MAX_LISTED: usize = 65_536;

pub struct Termination {
    workload: WorkloadId,
    kind: Option<Kind>,
    own: FxHashSet<u32>,
    began: Moment,
    grace: Duration,
    members: BTreeMap<Key, Member>,
    /// Those that are owed a SIGTERM and a whole grace. The planned ones come first.
    owed: VecDeque<Key>,
    /// Those that are due any other signal.
    due: VecDeque<Key>,
    /// Those that have ended or are missing. They can still hold memory and descriptors.
    ending: VecDeque<Key>,
    /// When the last planned member got its SIGTERM.
    warned_at: Option<Moment>,
    /// A whole grace after the last SIGTERM that was owed.
    kill_at: Option<Moment>,
    killing: Option<Killing>,
    /// Left alone, and so is what they start.
    spared: FxHashSet<Key>,
    /// Namespace inits: left alone, but their descendants are not.
    passed_over: FxHashSet<Key>,
    spared_late: Vec<Spared>,
    unreachable: Vec<Spared>,
    freed: Vec<ProcessRef>,
    freed_bytes: Option<u64>,
    has_signalled: bool,
}

#[derive(Clone, Copy)]
struct Killing {
    since: Moment,
    give_up_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// SIGTERM, then SIGCONT: a stopped process handles the first only once it runs.
    Terminate,
    Kill,
}

/// Why a member is let go of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Excuse {
    Moved,
    /// It is still a leak, and so a survivor.
    Frozen,
    Other,
}

impl Termination {
    /// From here on the table follows the members, until [`Self::end`].
    pub fn begin(
        permits: Vec<Permit>,
        Model { table, probed, now, .. }: &mut Model,
        planned: &Planned,
        own: FxHashSet<u32>,
        grace: Duration,
    ) -> Self {
        let targets: Vec<_> = permits.iter().flat_map(Permit::members).copied().collect();
        let passed_over: FxHashSet<_> =
            permits.iter().flat_map(Permit::passed_over).copied().collect();
        let spared = planned.spared.iter().copied().filter(|key| !passed_over.contains(key));
        let spared: FxHashSet<_> = spared.collect();
        let mut members = BTreeMap::new();
        for process in targets.iter().filter_map(|&key| table.get(key)) {
            let memory = probed.memory_of([process.key].into_iter());
            let member =
                Member { memory, is_planned: true, is_queued: true, ..Member::new(process, true) };
            members.insert(process.key, member);
        }
        // With any children that came after the diagnosis.
        let mut pending = targets.clone();
        while let Some(key) = pending.pop() {
            let children = table.get(key).into_iter().flat_map(|one| table.children(one));
            pending.extend(children.map(|child| child.key).filter(|child| {
                !(members.contains_key(child)
                    || spared.contains(child)
                    || passed_over.contains(child))
            }));
            table.follow(key);
        }
        Self {
            workload: planned.workload,
            kind: planned.kind,
            own,
            began: *now,
            grace,
            members,
            owed: targets.into(),
            due: VecDeque::new(),
            ending: VecDeque::new(),
            warned_at: None,
            kill_at: None,
            killing: None,
            spared,
            passed_over,
            spared_late: Vec::new(),
            unreachable: Vec::new(),
            freed: Vec::new(),
            freed_bytes: None,
            has_signalled: false,
        }
    }

    /// Admits new children, and lets go of whoever is protected by now. `changed` is oldest first.
    pub fn take_in(&mut self, model: &Model, changed: &[Key]) {
        for &key in changed {
            let process = model.table.get(key);
            if let Some(process) = process.filter(|process| process.ending.is_none()) {
                self.judge(model, process);
            }
            let Some(member) = self.members.get_mut(&key) else { continue };
            if process.is_some_and(Process::is_surely_alive) {
                self.enqueue(&model.table, key);
            } else if !std::mem::replace(&mut member.is_ending, true) {
                self.ending.push_back(key);
                let children = process.into_iter().flat_map(|one| model.table.children(one));
                children.for_each(|child| self.enqueue(&model.table, child.key));
            }
        }
    }

    fn judge(&mut self, model: &Model, process: &Process) {
        let (key, table) = (process.key, &model.table);
        if self.spared.contains(&key) || self.passed_over.contains(&key) {
            return;
        }
        if !self.members.contains_key(&key) {
            let mut ancestors = table.ancestors(process).map(|ancestor| ancestor.key);
            let is_known = |key: &Key| self.members.contains_key(key) || self.spared.contains(key);
            if ancestors.find(is_known).is_some_and(|nearest| self.spared.contains(&nearest)) {
                self.spared.insert(key);
                return;
            }
        }
        let Some(workload) = model.workloads.get(self.workload) else {
            return self.spare(table, process, MOVED.into(), Excuse::Moved);
        };
        let scene = Scene { model, workload, kind: self.kind, own: &self.own };
        if !self.members.contains_key(&key) && self.has_spared_starter(scene, process) {
            return self.spare(table, process, SHELTERED.into(), Excuse::Other);
        }
        let mut traits = scene.traits_of(process);
        if self.members.get(&key).is_some_and(|member| member.was_killed) {
            traits.is_frozen = Answer::No;
        }
        if let Some(objection) = traits.objection() {
            let excuse = match (traits.has_moved, traits.is_frozen) {
                (Answer::Yes, _) => Excuse::Moved,
                (_, Answer::Yes | Answer::Unknown(_)) => Excuse::Frozen,
                _ => Excuse::Other,
            };
            return self.spare(table, process, objection.to_string(), excuse);
        }
        let has_own_grace = self.deserves_own_grace(table, process);
        let member = self.members.entry(key).or_insert_with(|| Member::new(process, has_own_grace));
        member.process.name = process.program.name.clone();
    }

    /// A launcher can start it and end between two rounds, and so never be judged itself.
    fn has_spared_starter(&self, scene: Scene<'_>, newcomer: &Process) -> bool {
        let has_just_ended =
            |one: &&Process| one.ending.as_ref().is_some_and(|ending| ending.at >= self.began);
        scene.model.table.ancestors(newcomer).take_while(has_just_ended).any(|starter| {
            starter.has_runtimes_name() || scene.ignores(newcomer, [starter.names()]) != Answer::No
        })
    }

    /// With its descendants. One that has moved takes along only what it has started since the plan.
    fn spare(&mut self, table: &Table, process: &Process, reason: String, excuse: Excuse) {
        let mut pending = vec![(process, reason)];
        while let Some((process, reason)) = pending.pop() {
            if !self.spared.insert(process.key) {
                continue;
            }
            let list = if excuse == Excuse::Frozen {
                &mut self.unreachable
            } else {
                &mut self.spared_late
            };
            if let Some(member) =
                self.members.remove(&process.key).filter(|_| list.len() < MAX_LISTED)
            {
                list.push(Spared { process: member.process, reason });
            }
            let stays = |child: &Process| {
                let is_planned = self.members.get(&child.key).is_some_and(|one| one.is_planned);
                child.ending.is_some() || (is_planned && excuse == Excuse::Moved)
            };
            let sheltered = table.children(process).filter(|child| !stays(child));
            pending.extend(sheltered.map(|child| (child, SHELTERED.into())));
        }
    }

    /// Only until the planned members have had their SIGTERM, or a tree that forks would never end.
    fn deserves_own_grace(&self, table: &Table, newborn: &Process) -> bool {
        let is_before = |moment: Option<Moment>| moment.is_none_or(|at| newborn.started() < at);
        let parent = self.members.get(&newborn.parent);
        let termed_at = |member: &Member| member.sigterm_time(table.parent_of(newborn));
        is_before(self.warned_at)
            && parent.is_none_or(|parent| parent.has_own_grace && is_before(termed_at(parent)))
    }

    fn enqueue(&mut self, table: &Table, key: Key) {
        let is_due = self.signal_for(table, key).is_some();
        if let Some(member) = self.members.get_mut(&key).filter(|one| is_due && !one.is_queued) {
            member.is_queued = true;
            if member.is_owed() { &mut self.owed } else { &mut self.due }.push_back(key);
        }
    }

    /// What to send the member now. The guards go by more than the member's own records.
    pub fn signal_after_guards(&mut self, model: &Model, key: Key) -> Option<Signal> {
        self.signal_for(&model.table, key)?;
        self.judge(model, model.table.get(key)?);
        self.members.get_mut(&key)?.chosen_at = model.now;
        self.signal_for(&model.table, key)
    }

    fn signal_for(&self, table: &Table, key: Key) -> Option<Signal> {
        let member = self.members.get(&key)?;
        let process = table.get(key).filter(|process| process.is_surely_alive())?;
        if member.is_owed() {
            return Some(Signal::Terminate);
        }
        if self.killing.is_some() {
            return (!member.was_killed).then_some(Signal::Kill);
        }
        // What a member starts in answer to SIGTERM is its clean-up, for as long as it lives.
        let is_clean_up = self.members.contains_key(&process.parent)
            && table.parent_of(process).is_some_and(Process::is_surely_alive);
        (member.termed_at.is_none() && !member.was_killed && !is_clean_up)
            .then_some(Signal::Terminate)
    }

    /// The next members to signal, with their PIDs.
    pub fn take_due(&mut self, table: &Table, now: Moment, most: usize) -> Vec<(Key, u32)> {
        let is_planned = |key: &Key| self.members.get(key).is_none_or(|member| member.is_planned);
        if self.warned_at.is_none() && !self.owed.iter().any(is_planned) {
            self.warned_at = Some(now);
        }
        let kill_at = *self.kill_at.get_or_insert(now + self.grace);
        if self.killing.is_none() && self.owed.is_empty() && now >= kill_at {
            self.killing = Some(Killing { since: now, give_up_at: now + KILL_TIMEOUT });
            let keys: Vec<_> = self.members.keys().copied().collect();
            keys.into_iter().for_each(|key| self.enqueue(table, key));
        }
        let mut due = Vec::new();
        while due.len() < most
            && let Some(key) = self.owed.pop_front().or_else(|| self.due.pop_front())
        {
            if let Some(member) = self.members.get_mut(&key) {
                member.is_queued = false;
                due.push((key, member.process.pid));
            }
        }
        due
    }

    pub fn note_sent(&mut self, key: Key, signal: Signal, now: Moment) {
        self.has_signalled = true;
        let Some(member) = self.members.get_mut(&key) else { return };
        if signal == Signal::Kill {
            member.was_killed = true;
            if let Some(killing) =
                self.killing.as_mut().filter(|one| Moment(key.started) < one.since)
            {
                killing.give_up_at = now + KILL_TIMEOUT;
            }
            return;
        }
        member.termed_at = Some(now);
        if member.has_own_grace {
            self.kill_at = Some(now + self.grace);
            self.killing = None;
        }
    }

    /// It gets no further signal, least of all a SIGKILL with no SIGTERM before it.
    pub fn note_failure(&mut self, key: Key, error: &str) {
        if let Some(member) = self.members.remove(&key) {
            let reason = format!("it cannot be signalled: {error}");
            self.unreachable.push(Spared { process: member.process, reason });
            self.passed_over.insert(key);
        }
    }

    /// The members to ask the kernel about, with their PIDs. The record of an exit comes before
    /// the memory and the descriptors are released.
    pub fn ends_to_confirm(&mut self, table: &Table, most: usize) -> Vec<(Key, u32)> {
        let mut doubtful = Vec::new();
        for _ in 0..self.ending.len().min(most) {
            let Some(key) = self.ending.pop_front() else { break };
            let Some(member) = self.members.get_mut(&key) else { continue };
            let process = table.get(key);
            if process.is_some_and(Process::is_surely_alive) {
                member.is_ending = false;
            } else if process.is_none_or(was_reaped) {
                self.note_exit(key);
            } else {
                doubtful.push((key, member.process.pid));
                self.ending.push_back(key);
            }
        }
        doubtful
    }

    pub fn note_exit(&mut self, key: Key) {
        let Some(member) = self.members.remove(&key) else { return };
        // A planned member can end with its parent, before its own signal.
        let was_meant = (member.is_planned && self.has_signalled)
            || member.termed_at.is_some()
            || member.was_killed;
        if was_meant && self.freed.len() < MAX_LISTED {
            let sizes = self.freed_bytes.into_iter().chain(member.memory);
            self.freed_bytes = sizes.reduce(|sum, size| sum + size);
            self.freed.push(member.process);
        }
    }

    /// Since when the members that are left get SIGKILL.
    pub fn kills_since(&self) -> Option<Moment> {
        self.killing.map(|killing| killing.since)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Never while one that was there when the killing began waits for its signal.
    pub fn is_overdue(&self, now: Moment) -> bool {
        self.killing.is_some_and(|Killing { since, give_up_at }| {
            let is_new = |key: &Key| Moment(key.started) >= since;
            now >= give_up_at && self.owed.is_empty() && self.due.front().is_none_or(is_new)
        })
    }

    /// How long nothing but the kernel's records can be news.
    pub fn pause(&self) -> Duration {
        match self.killing {
            _ if !self.owed.is_empty() || !self.due.is_empty() => Duration::ZERO,
            Some(_) => Duration::from_millis(1),
            None => Duration::from_millis(10),
        }
    }

    /// The table must be from a snapshot that has just been taken in, for the survivors' sake.
    pub fn end(self, table: &mut Table, action: &mut Action) {
        table.unfollow_all();
        action.freed = self.freed;
        action.freed_bytes = self.freed_bytes;
        action.plan.spared.extend(self.spared_late);
        action.survivors.extend(self.unreachable);
        for (key, member) in self.members.into_iter().take(MAX_LISTED) {
            let reason = why_it_survives(&member, table.get(key)).into();
            action.survivors.push(Spared { process: member.process, reason });
        }
    }
}

/// Its PID may be another's by now. One that was only missed may have left `--cgroup` instead.
fn was_reaped(process: &Process) -> bool {
    !process.is_watched() && process.ending.as_ref().is_some_and(|ending| ending.status.is_some())
}
