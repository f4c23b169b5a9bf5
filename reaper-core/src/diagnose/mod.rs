//! Turns the process table and what probes have read into findings. Each kind has its own file.

mod abandoned;
mod census;
mod channel_scan;
mod channels;
mod finding;
mod forecast;
mod gauge;
mod helpers;
mod leaks;
mod model;
mod multiplying;
mod origins;
mod output_held;
mod pid_users;
mod pressure;
mod stuck_exit;
mod tracked;
mod tracker;
mod trees;
mod unreaped;

pub use census::{Census, Tally};
pub use channel_scan::ChannelScan;
pub use channels::Channels;
pub use finding::{Finding, evidence_of_adoption};
pub use gauge::{Gauge, StoredGauge};
pub use model::{Coverage, Model, Probed};
pub use origins::origin_of;
pub use pressure::Pressure;
use rustc_hash::FxHashMap;
pub use tracked::StoredFinding;
pub use tracker::{Change, Tracker};
pub use trees::{OrphanTree, orphaned_at};
pub use unreaped::CollectObstacle;

use crate::lineage::{Key, Process};
use crate::workload::Workload;

/// One workload within the model.
#[derive(Clone, Copy)]
struct WorkloadView<'a> {
    model: &'a Model,
    workload: &'a Workload,
    tally: &'a Tally,
}

impl<'a> WorkloadView<'a> {
    fn processes<'k>(&self, keys: &'k [Key]) -> impl Iterator<Item = &'a Process> + use<'a, 'k> {
        let table = &self.model.table;
        keys.iter().filter_map(|&key| table.get(key))
    }
}

/// Every finding that is true now.
pub fn diagnose(model: &Model, pressure: &mut Pressure) -> Vec<Finding> {
    let (mut findings, mut strays) = (Vec::new(), FxHashMap::default());
    for workload in model.workloads.iter() {
        let Some(tally) = model.census.of(workload.id) else { continue };
        let view = WorkloadView { model, workload, tally };
        let (old, young) = trees::by_grace(view);
        let held = output_held::find(view, &old);
        let mut own = unreaped::find(view, &held);
        own.extend(stuck_exit::find(view).into_iter().chain(held));
        let (abandoned, others) = abandoned::find(view, old);
        let (multiplying, ownerless) = multiplying::find(view, others);
        own.extend(abandoned.into_iter().chain(multiplying));
        let piled = leaks::assign_young(view, &mut own, &ownerless, &young);
        strays.extend((!piled.counted.is_empty()).then_some((workload.id, piled)));
        findings.extend(own);
    }
    pressure.find(model, &mut findings, &strays);
    findings
}
