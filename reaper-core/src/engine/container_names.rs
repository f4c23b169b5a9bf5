//! Asks for containers' names, ever less often for one that has none.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Core;
use super::review::Depth;
use crate::ids::WorkloadId;
use crate::output::Output;
use crate::time::Moment;
use crate::workload::Workload;
use crate::workload::names::Names;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct LookUps {
    next: FxHashMap<WorkloadId, NextLookUp>,
    /// The workloads that the look-up under way is for, with their containers' ids.
    asked: FxHashMap<WorkloadId, String>,
}

struct NextLookUp {
    due: Moment,
    pause: Duration,
}

impl Core {
    pub(super) fn look_up_containers_if_due(&mut self, depth: Depth) {
        let (model, LookUps { next, asked }) = (&self.model, &mut self.probes.containers);
        next.retain(|&id, _| model.workloads.get(id).is_some_and(|one| one.names.is_none()));
        next.shrink_to(next.len() * 4);
        let mut taken = FxHashSet::default();
        // One that crashed before its first review still gets one try.
        let is_worth_it = |one: &&Workload| {
            model.census.of(one.id).is_some()
                || (one.ended.is_none() && self.counters.has_had_trouble(one.id))
        };
        for workload in model.workloads.iter().filter(is_worth_it) {
            let Some(id) = &workload.container_id else { continue };
            // A container's id is known only once it runs, so a cgroup that copies it comes later.
            let is_a_copy = workload.nested_id.is_none() && !taken.insert(id);
            if workload.names.is_some() || is_a_copy {
                continue;
            }
            let first = NextLookUp { due: model.now, pause: FIRST_PAUSE };
            let look_up = next.entry(workload.id).or_insert(first);
            if look_up.due <= model.now {
                look_up.due = model.now + look_up.pause;
                look_up.pause = (look_up.pause * 2).min(LONGEST_PAUSE);
            } else if depth == Depth::Routine {
                continue;
            }
            asked.insert(workload.id, id.clone());
        }
        if !asked.is_empty() {
            self.outputs.push_back(Output::LookUpContainers(asked.values().cloned().collect()));
        }
    }

    pub(super) fn on_container_names(&mut self, found: Vec<(String, Names)>) {
        let asked = std::mem::take(&mut self.probes.containers.asked);
        let found: FxHashMap<_, _> = found.into_iter().collect();
        for workload in self.model.workloads.iter_mut() {
            let Some(names) = asked.get(&workload.id).and_then(|id| found.get(id)) else {
                continue;
            };
            // No pod's container is among a user's cgroups.
            if !workload.is_delegated || names.pod.is_none() {
                workload.names = Some(names.clone());
            }
        }
        self.reviews.note_probe_answered();
    }
}
