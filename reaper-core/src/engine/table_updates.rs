//! Keeps the table current: drains the ring in batches, and takes snapshots.

use std::collections::VecDeque;
use std::time::Duration;

use super::Core;
use super::events::Recorder;
use super::schedule::Timer;
use crate::diagnose::Coverage;
use crate::lineage::{Snapshot, Table, Unnamed};
use crate::output::Output;
use crate::program::Program;
use crate::record::Record;
use crate::report::{EventKind, GapPlace};
use crate::time::Moment;

/// Waking for each record would cost eight times as much.
const BATCH: Duration = Duration::from_millis(100);
const BATCH_IN_A_STORM: Duration = Duration::from_millis(10);
/// About a quarter of the ring.
const STORM_RECORDS: u64 = 5000;

#[derive(Default)]
pub struct TableUpdates {
    steps: VecDeque<Step>,
    /// While its records come in.
    walk: Option<Snapshot>,
    cpu_before_walk: Duration,
    pub snapshot_cost: Duration,
    pub snapshot_tried_at: Moment,
    /// When the pauses that wanted snapshots have earned would be over.
    pub snapshots_paid_until: Moment,
    /// Why the latest snapshot failed.
    pub failure: Option<String>,
    /// A process that the table has as surely alive was so at this moment or later, with the name
    /// and the cgroups that the table gives it.
    pub current_as_of: Moment,
    batch: Duration,
}

enum Step {
    Drain,
    /// Two if there is a gap: a process whose exit was lost passes for alive until both miss it.
    Snapshots,
    SnapshotsIfWanted,
    SnapshotsUnlessCurrentAsOf(Moment),
    Walk,
    Conclude(Snapshot),
    Name(Vec<(Unnamed, Program)>),
    /// With the count of records before the batch.
    EndBatch(u64),
}

impl Core {
    /// One from a drain or a snapshot. For a healthy process's records this allocates only its entry.
    pub fn handle_record(&mut self, record: &Record<'_>) {
        self.totals.events += u64::from(self.updates.walk.is_none());
        match (record, &mut self.updates.walk) {
            (Record::Cgroup(cgroup), _) => self.model.workloads.cgroups.learn(cgroup),
            (Record::Outsider(outsider), Some(walk)) => walk.outsiders.push(*outsider),
            (Record::Sighting(sighting), Some(walk)) => walk.sightings.push(*sighting),
            (Record::Refusals(one), Some(walk)) => walk.limits.push(Record::Refusals(*one)),
            (Record::UserLimit(one), Some(walk)) => walk.limits.push(Record::UserLimit(*one)),
            (Record::NamespaceLimit(one), Some(walk)) => {
                walk.limits.push(Record::NamespaceLimit(*one))
            }
            (_, Some(_)) => {}
            (Record::Refusals(refusals), None) => self.on_refusals_at_exit(refusals),
            (_, None) => {
                if let Record::Free(reap) = record {
                    self.reparents.settle(
                        &self.model,
                        &mut self.counters,
                        Moment(reap.header.time),
                    );
                }
                let (table, mut recorder) = self.table_and_recorder();
                table.apply(record, &mut recorder);
            }
        }
    }

    pub(super) fn take_snapshot(&mut self) {
        self.updates.steps.extend([Step::Drain, Step::Snapshots]);
    }

    /// With a snapshot, if an adoption or a gap is waiting for one.
    pub(super) fn drain(&mut self) {
        self.updates.steps.extend([Step::Drain, Step::SnapshotsIfWanted]);
    }

    pub(super) fn drain_only(&mut self) {
        self.updates.steps.push_back(Step::Drain);
    }

    /// Makes the table current as of now, by the ring if that can show it.
    pub(super) fn catch_up(&mut self) {
        self.updates.steps.extend([Step::Drain, Step::SnapshotsUnlessCurrentAsOf(self.model.now)]);
    }

    /// After a drain, which shows the end of a process whose PID was reused during the read.
    pub(super) fn apply_names(&mut self, names: Vec<(Unnamed, Program)>) {
        self.updates.steps.extend([Step::Drain, Step::Name(names)]);
    }

    /// Whether the events show each fork, exec, exit and move, as far as they have been applied.
    pub(super) fn has_events(&self) -> bool {
        self.model.coverage != Coverage::Unprivileged && !self.model.table.is_in_gap()
    }

    /// Says whether there was a step to take.
    pub(super) fn advance_table(&mut self) -> bool {
        let Some(step) = self.updates.steps.pop_front() else { return false };
        match step {
            Step::Drain => self.outputs.push_back(Output::Drain),
            Step::SnapshotsIfWanted if !self.is_snapshot_wanted() => {}
            Step::SnapshotsIfWanted => {
                self.pay_for_wanted_snapshot();
                self.updates.steps.push_front(Step::Snapshots);
            }
            Step::SnapshotsUnlessCurrentAsOf(moment)
                if self.updates.current_as_of >= moment && self.has_events() => {}
            Step::Snapshots | Step::SnapshotsUnlessCurrentAsOf(_) => {
                self.updates.steps.push_front(Step::Walk);
                if self.model.table.is_in_gap() {
                    self.updates.steps.push_front(Step::Walk);
                    self.totals.resyncs += u64::from(self.totals.lost > 0);
                }
            }
            Step::Walk => self.begin_walk(),
            Step::Conclude(snapshot) => self.conclude_snapshot(&snapshot),
            Step::Name(names) => self.model.table.name_all(names),
            Step::EndBatch(before) => self.end_batch(self.totals.events - before),
        }
        true
    }

    fn begin_walk(&mut self) {
        let began = self.model.now;
        self.updates.walk = Some(Snapshot { began, ..Snapshot::default() });
        self.updates.snapshot_tried_at = began;
        self.updates.cpu_before_walk = self.cpu;
        self.model.workloads.cgroups.mark();
        self.outputs.push_back(Output::Snapshot);
    }

    pub(super) fn on_snapshot_ended(&mut self, outcome: Result<(), String>) {
        let Some(mut snapshot) = self.updates.walk.take() else { return };
        if let Err(error) = outcome {
            if self.updates.failure.as_ref() != Some(&error) {
                log::error!("{error}");
            }
            self.updates.failure = Some(error);
            // The second of a pair could not repair a gap alone.
            self.updates.steps.pop_front_if(|step| matches!(step, Step::Walk));
            return;
        }
        self.updates.failure = None;
        let (table, mut recorder) = self.table_and_recorder();
        table.sight(&mut snapshot, &mut recorder);
        // This drain explains whatever changed during the walk.
        self.updates.steps.push_front(Step::Conclude(snapshot));
        self.updates.steps.push_front(Step::Drain);
    }

    fn conclude_snapshot(&mut self, snapshot: &Snapshot) {
        let now = self.model.now;
        let (table, mut recorder) = self.table_and_recorder();
        table.conclude(snapshot, now, &mut recorder);
        self.take_limits_of_snapshot(&snapshot.limits);
        self.model.workloads.cgroups.sweep();
        self.model.snapshot_at = snapshot.began;
        self.updates.current_as_of = self.updates.current_as_of.max(snapshot.began);
        self.updates.snapshot_cost = self.cpu.saturating_sub(self.updates.cpu_before_walk);
    }

    /// Also before a drain: records from after a loss must not be judged as if nothing were missing.
    pub(super) fn note_losses(&mut self, total: u64) {
        let lost = total.saturating_sub(self.totals.lost);
        if lost > 0 {
            self.totals.lost = total;
            self.model.table.note_gap(self.model.now);
            self.deaths.note_gap();
            self.publish(None, EventKind::Gap { lost, at: GapPlace::Kernel });
        }
    }

    pub(super) fn on_drained(&mut self, lost: u64, complete_until: Option<Moment>) {
        self.note_losses(lost);
        if let Some(moment) = complete_until.filter(|_| self.has_events()) {
            self.updates.current_as_of = self.updates.current_as_of.max(moment);
        }
    }

    pub(super) fn start_draining(&mut self) {
        self.updates.batch = BATCH;
        if self.model.coverage != Coverage::Unprivileged {
            self.timers.set(Timer::Drain, self.model.now + BATCH);
        }
    }

    /// Whether the next record must bring [`Input::RingWoke`](crate::Input::RingWoke). While
    /// records keep coming, a timer drains them, and only a ring that fills up need wake anybody.
    pub fn awaits_ring(&self) -> bool {
        !self.timers.is_set(Timer::Drain)
    }

    pub(super) fn on_ring_woke(&mut self) {
        let wait = if self.awaits_ring() { self.updates.batch } else { Duration::ZERO };
        self.timers.set(Timer::Drain, self.model.now + wait);
    }

    pub(super) fn on_drain_timer(&mut self) {
        self.drain();
        self.updates.steps.push_back(Step::EndBatch(self.totals.events));
    }

    fn end_batch(&mut self, records: u64) {
        self.updates.batch = if records > STORM_RECORDS { BATCH_IN_A_STORM } else { BATCH };
        if records > 0 || self.model.table.wants_snapshot_since().is_some() {
            self.timers.set(Timer::Drain, self.model.now + self.updates.batch);
        }
    }

    fn table_and_recorder(&mut self) -> (&mut Table, Recorder<'_>) {
        let recorder = Recorder {
            workloads: &mut self.model.workloads,
            counters: &mut self.counters,
            reparents: &mut self.reparents,
            events: &mut self.events,
            ends: &mut self.model.ends,
            deaths: &mut self.deaths,
            census: &self.model.census,
            probed: &self.model.probed,
            orphan_grace: self.model.config.observe.orphan_grace,
            calendar: &self.model.calendar,
        };
        (&mut self.model.table, recorder)
    }
}
