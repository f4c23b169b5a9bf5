//! Turns what happens to processes into counts, and into events for whoever listens.

use std::collections::VecDeque;
use std::time::Duration;

use super::Core;
use crate::counters::Counters;
use crate::diagnose::{Census, Deaths, Probed, Reparents, Scene};
use crate::ids::{Key, Place, ProcessRef, WorkloadId};
use crate::input::Audience;
use crate::lineage::{AdopterClass, Cause, Ends, Listener, Process, Table, Transition};
use crate::report::{Death, Event, EventKind, GapPlace};
use crate::time::{Calendar, Moment};
use crate::workload::Workloads;

/// One snapshot can confirm any number of adoptions. No reader has room for more than these.
const MAX_FOR_WATCHERS: usize = 16_384;
const MAX_FOR_LOG: usize = 32;

#[derive(Default)]
pub struct Events {
    queue: VecDeque<Event>,
    dropped: u64,
    pub audience: Audience,
    #[cfg(test)]
    pub transitions: Transitions,
}

/// For the simulation, which must tell apart processes that had the same PID.
#[cfg(test)]
#[derive(Default)]
pub struct Transitions {
    pub forks: usize,
    pub exits: usize,
    pub reparents: Vec<Reported>,
}

#[cfg(test)]
#[derive(Clone, Copy, Debug)]
pub struct Reported {
    pub child: Key,
    pub from: Option<Key>,
    pub to: Option<Key>,
    pub cause: Cause,
    pub sender: Option<Key>,
}

#[cfg(test)]
impl Transitions {
    fn note(&mut self, process: &Process, transition: &Transition<'_>) {
        match transition {
            Transition::Fork => self.forks += 1,
            Transition::Exit => self.exits += 1,
            Transition::Reparent(reparent) => {
                let ending = reparent.adoption.parent_ending.as_ref();
                self.reparents.push(Reported {
                    child: process.key,
                    from: reparent.from.map(|from| from.key),
                    to: reparent.to.map(|to| to.key),
                    cause: reparent.adoption.cause,
                    sender: ending.and_then(|one| Some(one.killer()?.key())),
                });
            }
            Transition::Exec(_) | Transition::Signal { .. } | Transition::Reap => {}
        }
    }
}

impl Events {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.dropped == 0
    }

    pub fn pop(&mut self, calendar: Calendar, now: Moment) -> Option<Event> {
        if let Some(event) = self.queue.pop_front() {
            if self.queue.is_empty() {
                self.queue.shrink_to(16);
            }
            return Some(event);
        }
        (self.dropped > 0).then(|| {
            let gap =
                EventKind::Gap { lost: std::mem::take(&mut self.dropped), at: GapPlace::Client };
            Event::new(calendar.rfc3339(now), None, gap)
        })
    }
}

impl Core {
    /// `about` is a workload's cgroup and its name.
    pub(super) fn publish(&mut self, about: Option<(String, String)>, kind: EventKind) {
        let time = self.model.calendar.rfc3339(self.model.now);
        self.events.queue.push_back(Event::new(time, about, kind));
    }
}

/// The parts of the core that the table tells of its changes.
pub struct Recorder<'a> {
    pub workloads: &'a mut Workloads,
    pub counters: &'a mut Counters,
    pub reparents: &'a mut Reparents,
    pub events: &'a mut Events,
    pub ends: &'a mut Ends,
    pub deaths: &'a mut Deaths,
    pub census: &'a Census,
    pub probed: &'a Probed,
    pub orphan_grace: Duration,
    pub calendar: &'a Calendar,
}

impl Listener for Recorder<'_> {
    fn place(&mut self, cgroups: [u64; 2]) -> Option<Place> {
        self.workloads.place(cgroups)
    }

    fn oldest_process(&self, workload: WorkloadId) -> Option<Key> {
        self.census.of(workload)?.oldest_process
    }

    fn notify(&mut self, table: &Table, process: &Process, at: Moment, transition: Transition<'_>) {
        #[cfg(test)]
        self.events.transitions.note(process, &transition);
        // What reaper itself ends says nothing of how a lineage lives.
        if matches!(transition, Transition::Exit) && !table.is_followed(process.key) {
            self.ends.note(process, self.orphan_grace);
        }
        let (census, probed, calendar) = (self.census, self.probed, *self.calendar);
        let scene = Scene { table, workloads: self.workloads, census, probed, calendar };
        self.deaths.note(scene, process, &transition, at);
        let is_orphaning = matches!(&transition, Transition::Reparent(one) if one.adoption.cause != Cause::Handover);
        if is_orphaning && let Transition::Reparent(reparent) = &transition {
            self.reparents.note(table, census, process, reparent.adoption);
        }
        if let Some(id) = process.workload() {
            if is_orphaning && self.workloads.get(id).is_some_and(|one| one.nested_id.is_some()) {
                self.counters.note_nested(id);
            }
            self.counters.count(id, &transition);
        }
        if is_orphaning || self.events.audience == Audience::WatcherOfAll {
            self.events.push_transition(scene, process, at, &transition);
        }
    }
}

impl Events {
    #[cold]
    fn push_transition(
        &mut self,
        scene: Scene<'_>,
        process: &Process,
        at: Moment,
        transition: &Transition<'_>,
    ) {
        let most = if self.audience == Audience::Log { MAX_FOR_LOG } else { MAX_FOR_WATCHERS };
        if self.queue.len() >= most {
            self.dropped += 1;
            return;
        }
        let workload = process.workload().and_then(|id| scene.workloads.get(id));
        let about = workload.map(|workload| (workload.cgroup.clone(), workload.label()));
        let kind = describe(scene, process, transition);
        self.queue.push_back(Event::new(scene.calendar.rfc3339(at), about, kind));
    }
}

fn describe(scene: Scene<'_>, subject: &Process, transition: &Transition<'_>) -> EventKind {
    let Scene { table, calendar, .. } = scene;
    let process = ProcessRef::from(subject);
    let death =
        |ending: Option<_>| ending.map(|one| Death::dated(one, calendar)).unwrap_or_default();
    match transition {
        Transition::Fork => {
            EventKind::Fork { process, parent: table.birth_parent_of(subject).map(Into::into) }
        }
        Transition::Exec(arguments) => {
            EventKind::Exec { process, args: Some(crate::text::arguments(arguments)) }
        }
        Transition::Signal { sent, .. } => {
            EventKind::Signal { process, signal: Box::new(scene.signal(sent, 1)) }
        }
        Transition::Exit => EventKind::Exit { process, death: death(subject.ending.as_ref()) },
        Transition::Reap => {
            EventKind::Reap { process, parent: table.parent_of(subject).map(Into::into) }
        }
        Transition::Reparent(reparent) => EventKind::Reparent {
            process,
            from: reparent.from.map(Into::into),
            to: reparent.to.map(Into::into),
            adopter: reparent.to.map(AdopterClass::of),
            cause: reparent.adoption.cause,
            confirmed: reparent.to.is_some(),
            death: death(reparent.adoption.parent_ending.as_ref()),
        },
    }
}
