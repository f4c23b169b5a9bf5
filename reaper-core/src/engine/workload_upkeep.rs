//! What each review does for the workloads: their series, and forgetting them.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Core;
use crate::diagnose::Tally;
use crate::ids::{Key, WorkloadId};
use crate::lineage::Cause;
use crate::time::Moment;

/// A shorter life gets no series, unless something leaks.
const SERIES_AFTER: Duration = Duration::from_secs(30);
/// So that a scrape and an alert can still see the last values.
const SERIES_OUTLAST_BY: Duration = Duration::from_secs(300);
const OTHERS_OUTLAST_BY: Duration = Duration::from_secs(30);
/// Past this, workloads are forgotten as they end.
const MAX_ENDED: usize = 2048;

impl Core {
    pub(super) fn log_overflows(&mut self) {
        let all = [
            &mut self.model.table.overflows,
            &mut self.model.workloads.cgroups.overflows,
            &mut self.tracker.overflows,
            &mut self.deaths.overflows,
            &mut self.overflow_log.pending,
        ];
        for overflows in all.map(std::mem::take) {
            self.totals.overflows += overflows.0.values().sum::<u64>();
            self.overflow_log.take_in(overflows, &self.model.workloads, self.model.now);
        }
    }

    pub(super) fn expire_workloads(&mut self) {
        self.give_series();
        self.note_pods_gone();
        let (now, mut without_series) = (self.model.now, 0);
        // A finding needs its workload for as long as it is in the metrics.
        let troubled = self.troubled_workloads();
        self.model.workloads.retain(|workload| {
            let Some(ended) = workload.ended else { return true };
            let is_recent = if self.counters.has_own_series(workload.id) {
                now - ended < SERIES_OUTLAST_BY
            } else {
                without_series += 1;
                now - ended < OTHERS_OUTLAST_BY && without_series <= MAX_ENDED
            };
            if is_recent || troubled.contains(&workload.id) {
                return true;
            }
            self.counters.close(workload.id);
            self.pressure.forget(workload.id);
            false
        });
        let workloads = &self.model.workloads;
        self.model.ends.forget_the_past(now, |id| workloads.get(id).is_some());
    }

    fn troubled_workloads(&self) -> FxHashSet<WorkloadId> {
        self.tracker.in_metrics(self.model.now).map(|finding| finding.workload).collect()
    }

    fn give_series(&mut self) {
        let now = self.model.now;
        let troubled = self.troubled_workloads();
        for workload in self.model.workloads.iter_mut() {
            let tally = self.model.census.of(workload.id);
            workload.ended = tally.is_none().then(|| workload.ended.unwrap_or(now));
            let deserves_series = tally.is_some_and(|tally| {
                let is_old = |started| now - started >= SERIES_AFTER;
                tally.oldest_process.is_some_and(|oldest| is_old(Moment(oldest.started)))
                    || is_old(self.counters.opened(workload.id, now))
                    || tally.zombie_count() + tally.orphans.len() > 0
            });
            let has_not_detached = |&key: &Key| {
                let orphaning = self.model.table.get(key).and_then(|one| one.orphaning());
                orphaning.is_some_and(|one| one.cause != Cause::Detached)
            };
            let has_leaked = |tally: &Tally| {
                tally.zombie_count() > 0 || tally.orphans.iter().any(has_not_detached)
            };
            if troubled.contains(&workload.id) || tally.is_some_and(has_leaked) {
                self.counters.note_trouble(workload.id);
            }
            if workload.nested_id.is_some() {
                self.counters.note_nested(workload.id);
            }
            if deserves_series || troubled.contains(&workload.id) {
                self.counters.export(workload.id);
            }
        }
    }
}
