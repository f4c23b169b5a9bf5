//! Where the table's events go: into counters, and out to whoever listens.

use std::collections::HashSet;
use std::time::Duration;

use super::feed::Feed;
use super::ledger::Ledger;
use crate::bounds::Overflows;
use crate::clock::Moment;
use crate::diagnose::Census;
use crate::kernel::Viewpoint;
use crate::lineage::{AdopterClass, Cause, Event, Place, Process, Surroundings, Table, WorkloadId};
use crate::report::{Death, Happening, ProcessRef};
use crate::workload::Workloads;

/// A shorter life gets no series, unless something leaks.
const SERIES_AFTER: Duration = Duration::from_secs(30);
/// So that a scrape and an alert can still see the last values.
const SERIES_OUTLAST_BY: Duration = Duration::from_secs(300);
const OTHERS_OUTLAST_BY: Duration = Duration::from_secs(30);
/// Past this, workloads are forgotten as they end.
const MAX_ENDED: usize = 2048;

pub struct World {
    pub workloads: Workloads,
    pub ledger: Ledger,
    pub feed: Feed,
    /// Those of the probes.
    pub overflows: Overflows,
}

impl World {
    pub fn new(viewpoint: &Viewpoint, is_logged: bool) -> Self {
        Self {
            workloads: Workloads::new(viewpoint),
            ledger: Ledger::default(),
            feed: Feed::new(is_logged),
            overflows: Overflows::default(),
        }
    }

    /// Gives the workloads that it has forgotten, with their cgroups.
    pub fn expire_workloads(
        &mut self,
        census: &Census,
        troubled: &HashSet<WorkloadId>,
        now: Moment,
    ) -> Vec<(WorkloadId, String)> {
        for workload in self.workloads.iter_mut() {
            let tally = census.of(workload.id);
            workload.ended = tally.is_none().then(|| workload.ended.unwrap_or(now));
            let deserves_series = tally.is_some_and(|tally| {
                let is_old = tally
                    .oldest_process
                    .is_some_and(|oldest| now - Moment(oldest.started) >= SERIES_AFTER);
                is_old
                    || now - self.ledger.opened(workload.id, now) >= SERIES_AFTER
                    || tally.zombie_count() + tally.orphans.len() > 0
            });
            if workload.nested_id.is_some() {
                self.ledger.note_nested(workload.id);
            }
            if deserves_series || troubled.contains(&workload.id) {
                self.ledger.export(workload.id);
            }
        }
        let (mut forgotten, mut kept) = (Vec::new(), 0);
        self.workloads.retain(|workload| {
            let Some(ended) = workload.ended else { return true };
            let has_own_series = self.ledger.has_own_series(workload.id);
            kept += usize::from(!has_own_series);
            let is_kept = match has_own_series {
                true => now - ended < SERIES_OUTLAST_BY,
                false => now - ended < OTHERS_OUTLAST_BY && kept <= MAX_ENDED,
            };
            if !is_kept {
                self.ledger.close(workload.id);
                forgotten.push((workload.id, workload.cgroup.clone()));
            }
            is_kept
        });
        forgotten
    }
}

impl Surroundings for World {
    fn place(&mut self, cgroups: [u64; 2]) -> Option<Place> {
        self.workloads.place(cgroups)
    }

    fn notify(&mut self, table: &Table, process: &Process, at: Moment, event: Event<'_>) {
        let is_orphaning = matches!(&event, Event::Reparent(reparent) if reparent.adoption.cause != Cause::Handover);
        if let Some(workload) = process.workload() {
            if is_orphaning && self.workloads.get(workload).is_some_and(|it| it.nested_id.is_some())
            {
                self.ledger.note_nested(workload);
            }
            self.ledger.count(workload, &event);
        }
        if is_orphaning || self.feed.wants_all() {
            let workload = process.workload().and_then(|id| self.workloads.get(id));
            let about = workload.map(|workload| (workload.cgroup.clone(), workload.label()));
            self.feed.publish(at, about, describe(table, process, &event));
        }
    }
}

fn describe(table: &Table, subject: &Process, event: &Event<'_>) -> Happening {
    let process = ProcessRef::from(subject);
    match event {
        Event::Fork => {
            Happening::Fork { process, parent: table.origin_of(subject).map(Into::into) }
        }
        Event::Exec(arguments) => {
            Happening::Exec { process, args: Some(crate::text::arguments(arguments)) }
        }
        Event::Exit => Happening::Exit {
            process,
            death: subject.ending.as_ref().map(Death::from).unwrap_or_default(),
        },
        Event::Reap => {
            Happening::Reap { process, parent: table.parent_of(subject).map(Into::into) }
        }
        Event::Reparent(reparent) => Happening::Reparent {
            process,
            from: reparent.from.map(Into::into),
            to: reparent.to.map(Into::into),
            adopter: reparent.to.map(AdopterClass::of),
            cause: reparent.adoption.cause,
            confirmed: reparent.to.is_some(),
            death: reparent.adoption.parent_ending.as_ref().map(Death::from).unwrap_or_default(),
        },
    }
}
