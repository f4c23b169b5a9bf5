//! `misread-exit`: an application takes the failure of a process that it adopted for that of one of
//! its own.
//!
//! Only the timing shows this. So any other reason to react excuses the adopter, and one that
//! signals its children at other times too must react several times in a row.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Incident, Scene};
use crate::diagnose::Model;
use crate::finding::{Leak, MisreadExit, Reaction};
use crate::ids::{Key, ProcessRef, WorkloadId};
use crate::lineage::{Adoption, Ending, Process, Reparent, Signalled, Table};
use crate::program::known::can_be_changed;
use crate::report::{Death, Evidence, Origin, Severity};
use crate::signal::{self, SIGHUP, means_stop};
use crate::time::Moment;

/// From the failure, or from the wait for it. A CPU limit can hold a process back for 100 ms.
const AT_ONCE: Duration = Duration::from_millis(250);
/// Some programs look for dead children only now and then.
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// The news of a wait can be this late.
const WAIT_IS_KNOWN_AFTER: Duration = Duration::from_secs(15);
/// Signals with shorter pauses between them are one reaction.
const BURST_PAUSE: Duration = Duration::from_millis(500);
/// For how long another event explains a reaction.
const EXPLAINS_FOR: Duration = Duration::from_secs(2);
const STOP_EXPLAINS_FOR: Duration = Duration::from_secs(3600);
const HABITS_LAST_FOR: Duration = Duration::from_secs(3600);
const IN_A_ROW_DESPITE_HABITS: u32 = 3;
const MAX_ADOPTERS: usize = 4096;
/// Of one adopter: failures that are not judged yet, and habits.
const MAX_LISTED: usize = 32;
const MAX_CHILDREN: usize = 256;

#[derive(Default)]
pub(super) struct Adopters(FxHashMap<Key, Adopter>);

#[derive(Default)]
struct Adopter {
    /// The oldest first.
    failures: Vec<Failure>,
    signalled_at: Moment,
    own_child_failed_at: Moment,
    own_child_ended_at: Moment,
    habits: Vec<Habit>,
    habit_shown_at: Moment,
    in_a_row: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Habit {
    /// It has sent this to its children with no adopted process failing.
    Sends(u32),
    /// It has collected this wait status, and done nothing.
    Tolerates(u32),
}

struct Failure {
    key: Key,
    adopted: ProcessRef,
    status: u32,
    death: Death,
    origin: Origin,
    workload: WorkloadId,
    adopter: (Key, ProcessRef),
    /// When the adopter could first wait for it.
    at: Moment,
    collected_at: Option<Moment>,
    burst: Option<Burst>,
}

struct Burst {
    at: Moment,
    number: u32,
    children: usize,
}

impl Adopters {
    pub fn note_adoption(&mut self, scene: Scene<'_>, process: &Process, reparent: &Reparent<'_>) {
        // It was dead already. Any other is met at its exit.
        if process.ending.as_ref().is_some_and(|ending| ending.at < reparent.adoption.at) {
            self.note_failure(scene, process, reparent.adoption);
        }
    }

    /// Gives all that is left to say of the process, if it was an adopter itself.
    pub fn note_exit(
        &mut self,
        scene: Scene<'_>,
        process: &Process,
        ending: &Ending,
    ) -> Vec<Incident> {
        match &process.adoption {
            Some(adoption) => _ = self.note_failure(scene, process, adoption),
            None if scene.table.has_pending_adoption(process.key) => {}
            None => self.note_end_of_own_child(scene.table, process, ending),
        }
        let adopter = self.0.remove(&process.key);
        adopter.map_or_else(Vec::new, |adopter| adopter.judge_all(scene.table, process, ending))
    }

    fn note_end_of_own_child(&mut self, table: &Table, child: &Process, ending: &Ending) {
        let adopter = match ending.is_failure() {
            true => table.parent_of(child).and_then(|parent| self.watch(parent)),
            false => self.0.get_mut(&child.parent),
        };
        if let Some(adopter) = adopter {
            adopter.own_child_ended_at = ending.at;
            if ending.is_failure() {
                adopter.own_child_failed_at = ending.at;
            }
        }
    }

    fn note_failure(
        &mut self,
        scene: Scene<'_>,
        process: &Process,
        adoption: &Adoption,
    ) -> Option<()> {
        let ending = process.ending.as_ref().filter(|one| one.is_failure() && !one.teardown)?;
        let parent = scene.table.parent_of(process).filter(|parent| parent.is_alive())?;
        let (at, workload) = (ending.at.max(adoption.at), parent.workload()?);
        let adopter = self.watch(parent)?;
        let is_adopters_doing = ending.killer().is_some_and(|killer| killer.key() == parent.key);
        // What is left of a child of its own tends to fail with that child.
        let branch =
            scene.table.ancestors(process).find(|one| one.birth_parent() == Some(parent.key));
        let is_aftermath = branch.is_some_and(|branch| {
            at - adopter.signalled_at < LONGEST_POLL
                || branch.ending.as_ref().is_some_and(|end| at - end.at < AT_ONCE)
        });
        if is_adopters_doing
            || is_aftermath
            || adopter.failures.iter().any(|one| one.key == process.key)
        {
            return None;
        }
        if adopter.failures.len() >= MAX_LISTED {
            let oldest = adopter.failures.iter().position(|one| one.burst.is_none())?;
            adopter.failures.remove(oldest);
        }
        adopter.failures.push(Failure {
            key: process.key,
            adopted: process.into(),
            status: ending.status?,
            death: ending.into(),
            origin: scene.origin(process, Some(adoption)),
            workload,
            adopter: (parent.key, parent.into()),
            at,
            collected_at: None,
            burst: None,
        });
        Some(())
    }

    pub fn note_signal(
        &mut self,
        scene: Scene<'_>,
        target: &Process,
        sent: &Signalled,
    ) -> Option<()> {
        let is_to_own_child =
            sent.caller()?.key() == target.parent && is_own_child(scene.table, target);
        let parent =
            scene.table.parent_of(target).filter(|_| is_to_own_child && sent.number != SIGHUP)?;
        let adopter = self.watch(parent)?;
        let pause = sent.at - std::mem::replace(&mut adopter.signalled_at, sent.at);
        if pause < BURST_PAUSE {
            let burst = adopter.failures.iter_mut().rev().find_map(|one| one.burst.as_mut())?;
            burst.children +=
                usize::from(burst.number == sent.number && sent.at - burst.at < AT_ONCE);
            return None;
        }
        if was_asked(parent, sent.at) || sent.at - adopter.own_child_failed_at < AT_ONCE {
            return None;
        }
        let last = adopter.failures.last_mut();
        match last.filter(|one| one.burst.is_none() && sent.at - one.at < LONGEST_POLL) {
            Some(last) => {
                last.burst = Some(Burst { at: sent.at, number: sent.number, children: 1 })
            }
            None => adopter.show(Habit::Sends(sent.number), sent.at),
        }
        Some(())
    }

    pub fn note_reap(&mut self, process: &Process, at: Moment) {
        let Some(adopter) = self.0.get_mut(&process.parent) else { return };
        let failures = adopter.failures.iter_mut();
        failures.filter(|one| one.key == process.key).for_each(|one| one.collected_at = Some(at));
    }

    pub fn note_gap(&mut self) {
        self.0.values_mut().for_each(|adopter| adopter.failures.clear());
    }

    pub fn is_waiting(&self) -> bool {
        self.0.values().any(|adopter| !adopter.failures.is_empty())
    }

    /// Judges the failures of which all is known by now.
    pub fn settle(&mut self, model: &Model) -> Vec<Incident> {
        let (now, mut found) = (model.now, Vec::new());
        self.0.retain(|&key, adopter| {
            let is_open = |one: &Failure| match one.collected_at {
                Some(at) => now - at.max(one.burst.as_ref().map_or(at, |it| it.at)) < AT_ONCE * 2,
                None => now - one.at < WAIT_IS_KNOWN_AFTER,
            };
            let settled: Vec<_> = adopter.failures.extract_if(.., |one| !is_open(one)).collect();
            found.extend(settled.into_iter().filter_map(|failure| adopter.judge(failure, now)));
            if now - adopter.habit_shown_at >= HABITS_LAST_FOR {
                adopter.habits.clear();
            }
            model.table.get(key).is_some_and(Process::is_alive)
        });
        found
    }

    /// `None` unless it is an application that can adopt. Shells and supervisors know their own.
    fn watch(&mut self, process: &Process) -> Option<&mut Adopter> {
        let is_application = process.is_init_or_subreaper()
            && process.is_alive()
            && !process.program.runs_in_shell
            && can_be_changed(process.name());
        let has_room = self.0.len() < MAX_ADOPTERS || self.0.contains_key(&process.key);
        (is_application && has_room).then(|| self.0.entry(process.key).or_default())
    }
}

impl Adopter {
    fn show(&mut self, habit: Habit, at: Moment) {
        if !self.habits.contains(&habit) && self.habits.len() < MAX_LISTED {
            self.habits.push(habit);
        }
        self.habit_shown_at = at;
        self.in_a_row = 0;
    }

    fn judge(&mut self, mut failure: Failure, now: Moment) -> Option<Incident> {
        let collected_at = failure.collected_at?;
        let Some(burst) = failure.burst.take() else {
            self.show(Habit::Tolerates(failure.status), now);
            return None;
        };
        let since_wait = (burst.at - collected_at).max(collected_at - burst.at);
        if (burst.at - failure.at).min(since_wait) > AT_ONCE {
            self.show(Habit::Sends(burst.number), now);
            return None;
        }
        self.in_a_row += 1;
        let excuses = [Habit::Sends(burst.number), Habit::Tolerates(failure.status)];
        if self.in_a_row < IN_A_ROW_DESPITE_HABITS
            && excuses.iter().any(|one| self.habits.contains(one))
        {
            return None;
        }
        let reaction =
            Reaction::Signalled { signal: signal::name(burst.number), children: burst.children };
        Some(failure.into_incident(reaction, burst.at, Severity::Warning))
    }

    #[cold]
    fn judge_all(mut self, table: &Table, process: &Process, ending: &Ending) -> Vec<Incident> {
        let by_exit = self.judge_exit(table, process, ending);
        let failures = std::mem::take(&mut self.failures).into_iter();
        failures.filter_map(|failure| self.judge(failure, ending.at)).chain(by_exit).collect()
    }

    /// Whatever it has not collected goes with it, so no wait can be seen here.
    fn judge_exit(
        &mut self,
        table: &Table,
        process: &Process,
        ending: &Ending,
    ) -> Option<Incident> {
        let failure = self.failures.pop_if(|last| match &last.burst {
            Some(burst) => burst.at - last.at <= AT_ONCE && last.collected_at.is_none(),
            None => ending.at - last.at <= AT_ONCE,
        })?;
        let children = || table.children(process).take(MAX_CHILDREN);
        let leaves_zombies = children().any(|one| {
            one.key != failure.key && one.zombie_age().is_some_and(|age| age > EXPLAINS_FOR)
        });
        if leaves_zombies || self.habits.contains(&Habit::Tolerates(failure.status)) {
            return None;
        }
        if failure.burst.is_some() {
            return self.judge(Failure { collected_at: Some(ending.at), ..failure }, ending.at);
        }
        let is_own_choice =
            !ending.oom && ending.killer().is_none_or(|one| one.key() == process.key);
        let is_explained = was_asked(process, ending.at)
            || ending.at - self.own_child_ended_at < EXPLAINS_FOR
            || ending.at - self.signalled_at < EXPLAINS_FOR;
        // One that waits until it has no child left is right to end.
        let has_work_left = children().any(|one| one.is_alive() && is_own_child(table, one));
        let severity = if ending.is_failure() { Severity::Warning } else { Severity::Info };
        (is_own_choice && !is_explained && has_work_left)
            .then(|| failure.into_incident(Reaction::Ended(ending.into()), ending.at, severity))
    }
}

impl Failure {
    fn into_incident(self, reaction: Reaction, at: Moment, severity: Severity) -> Incident {
        Incident {
            workload: self.workload,
            severity,
            evidence: Evidence::Witnessed,
            at_fault: self.adopter.1.clone(),
            origin: self.origin,
            pid: self.adopted.pid,
            leak: Leak::MisreadExit(MisreadExit {
                adopted: self.adopted,
                death: self.death,
                delay: at - self.at,
                reaction,
                adopter_is_subreaper: self.adopter.1.ns_pid != 1,
                runtime: None,
            }),
            culprit: self.adopter,
        }
    }
}

/// Whether somebody else's signal is reason enough for what it does now.
fn was_asked(process: &Process, now: Moment) -> bool {
    let signals = process.signals().iter().map(|one| &one.latest);
    let mut from_others = signals
        .filter(|one| one.has_arrived() && one.caller().is_none_or(|it| it.key() != process.key));
    from_others.any(|one| {
        now - one.at < if means_stop(one.number) { STOP_EXPLAINS_FOR } else { EXPLAINS_FOR }
    })
}

fn is_own_child(table: &Table, child: &Process) -> bool {
    child.adoption.is_none() && !table.has_pending_adoption(child.key)
}
