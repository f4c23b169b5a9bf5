//! Tells of the bounds that were reached: in the log, in a counter and in the notes of `status`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bounds::{Bound, Overflows};
use crate::lineage::WorkloadId;
use crate::time::Moment;
use crate::workload::{Workload, Workloads};

/// It is logged again only after so long without it.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct OverflowLog {
    /// Those that no table counts for itself.
    pub pending: Overflows,
    latest: BTreeMap<(Option<WorkloadId>, Bound), Moment>,
}

impl OverflowLog {
    pub fn take_in(&mut self, overflows: Overflows, workloads: &Workloads, now: Moment) {
        self.latest.retain(|_, at| now - *at < REMEMBERED_FOR);
        for (id, bound) in overflows.0.into_keys() {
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
