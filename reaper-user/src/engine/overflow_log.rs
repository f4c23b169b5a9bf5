//! Tells of the bounds that were reached: in the log, in a counter and in the notes of `status`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bounds::{Bound, Overflows};
use crate::clock::Moment;
use crate::lineage::WorkloadId;
use crate::workload::{Workload, Workloads};

/// It is logged again only after so long without it.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct OverflowLog {
    pub total: u64,
    latest: BTreeMap<(Option<WorkloadId>, Bound), Moment>,
}

impl OverflowLog {
    pub fn take_in(&mut self, overflows: Overflows, workloads: &Workloads, now: Moment) {
        self.latest.retain(|_, at| now - *at < REMEMBERED_FOR);
        for ((id, bound), count) in overflows.0 {
            self.total += count;
            if self.latest.insert((id, bound), now).is_none() {
                log::warn!("{}", describe(id.and_then(|id| workloads.get(id)), bound));
            }
        }
    }

    pub fn recent(&self) -> impl Iterator<Item = (Option<WorkloadId>, Bound)> {
        self.latest.keys().copied()
    }
}

pub fn describe(workload: Option<&Workload>, bound: Bound) -> String {
    format!("{} {}", workload.map_or("The host".into(), Workload::label), bound.consequence())
}
