//! Asks for the PID limits that are due, and takes in what files and records say of them.

use std::time::Duration;

use reaper_common::record::Refusals;
use rustc_hash::FxHashMap;

use super::Core;
use super::review::Depth;
use crate::ids::WorkloadId;
use crate::output::Output;
use crate::record::Record;
use crate::time::Moment;
use crate::workload::limits::{Limit, LimitReadings, PidsCgroup};

const LIMITS_WHEN_QUIET: Duration = Duration::from_secs(10);
/// Looking at a limit's holders takes a census. This pause for each process keeps that near 2% of a core.
const PAUSE_PER_PROCESS: Duration = Duration::from_micros(5);

#[derive(Default)]
pub struct LimitReads {
    /// With the cgroups below each one's own.
    asked: Vec<(WorkloadId, Vec<PidsCgroup>)>,
    holders_noted_at: Moment,
}

impl Core {
    pub(super) fn read_limits_if_due(&mut self, depth: Depth) {
        let (model, mut cgroups) = (&self.model, FxHashMap::default());
        for workload in model.workloads.iter() {
            let Some(tally) = model.census.of(workload.id) else { continue };
            let was_active = self.counters.take_activity(workload.id);
            let is_steady = self.pressure.of(workload.id).is_some_and(|gauge| {
                gauge.is_steady() && model.now - gauge.read_at < LIMITS_WHEN_QUIET
            });
            if depth == Depth::Fresh || was_active || !is_steady {
                let below = model.workloads.pids_cgroups_below(workload, &tally.cgroups);
                let all = below.iter().chain(workload.pids.upwards.iter());
                cgroups.extend(all.map(|cgroup| (cgroup.id, cgroup.clone())));
                self.limit_reads.asked.push((workload.id, below));
            }
        }
        // The first reading ends the time in which refusals are taken for old ones.
        if !self.limit_reads.asked.is_empty() || !self.pressure.has_baseline() {
            self.outputs.push_back(Output::ReadLimits(cgroups.into_values().collect()));
        }
    }

    pub(super) fn on_limits(&mut self, readings: &LimitReadings) {
        let asked = std::mem::take(&mut self.limit_reads.asked);
        for (workload, refused) in self.pressure.take_readings(&self.model, &asked, readings) {
            self.counters.count_refusals(workload, refused);
        }
    }

    /// The table is as it was at that exit, so what filled the limit is still in it.
    pub(super) fn on_refusals_at_exit(&mut self, record: &Refusals) {
        let (at, now) = (Moment(record.header.time), self.model.now);
        self.model.table.set_threads(record.process, record.header.value, at);
        let Some((workload, limit)) = self.count_refusals(record) else { return };
        let pause = PAUSE_PER_PROCESS * self.model.table.size() as u32;
        if at - self.limit_reads.holders_noted_at >= pause
            && self.pressure.lacks_holders(&limit, now)
        {
            self.limit_reads.holders_noted_at = at;
            self.take_census();
            self.pressure.note_holders(&self.model, &limit, workload);
        }
    }

    pub(super) fn take_limits_of_snapshot(&mut self, records: &[Record<'_>]) {
        let (mut users, mut namespaces) = (Vec::new(), Vec::new());
        for record in records {
            match record {
                Record::Refusals(refusals) => drop(self.count_refusals(refusals)),
                Record::UserLimit(allowance) => users.push(*allowance),
                Record::NamespaceLimit(allowance) => namespaces.push(*allowance),
                _ => {}
            }
        }
        self.pressure.take_allowances(&self.model, &users, &namespaces);
    }

    /// Gives the workload and the limit, if that has refused a fork just now.
    fn count_refusals(&mut self, record: &Refusals) -> Option<(WorkloadId, Limit)> {
        let (workload, uncounted, limit) = self.pressure.take_refusals(&self.model, record)?;
        self.counters.count_refusals(workload, uncounted);
        Some((workload, limit?))
    }
}
