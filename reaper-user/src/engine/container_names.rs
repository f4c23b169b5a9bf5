//! Looks up containers' names in the runtimes' files, ever less often for one that has none.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::state::Model;
use super::worker::Lane;
use super::{Depth, Engine};
use crate::clock::Moment;
use crate::lineage::WorkloadId;
use crate::text::shown_path;
use crate::workload::Workload;
use crate::workload::names::Ids;

/// For one configured path. Only a hung filesystem comes near it.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct LookUps(FxHashMap<WorkloadId, LookUp>);

struct LookUp {
    due: Moment,
    pause: Duration,
}

impl LookUps {
    fn take_due(&mut self, model: &Model, depth: Depth) -> Vec<(WorkloadId, String)> {
        let (now, workloads) = (Moment::now(), &model.world.workloads);
        self.0.retain(|&id, _| workloads.get(id).is_some_and(|workload| workload.names.is_none()));
        self.0.shrink_to(self.0.len() * 4);
        let (mut due, mut taken) = (Vec::new(), FxHashSet::default());
        for workload in workloads.iter().filter(|one| model.census.of(one.id).is_some()) {
            let Some(id) = &workload.container_id else { continue };
            // A container's id is known only once it runs, so a cgroup that copies it comes later.
            let is_a_copy = workload.nested_id.is_none() && !taken.insert(id);
            if workload.names.is_some() || is_a_copy {
                continue;
            }
            let look_up =
                self.0.entry(workload.id).or_insert(LookUp { due: now, pause: FIRST_PAUSE });
            if look_up.due <= now {
                look_up.due = now + look_up.pause;
                look_up.pause = (look_up.pause * 2).min(LONGEST_PAUSE);
            } else if depth == Depth::Routine {
                continue;
            }
            due.push((workload.id, id.clone()));
        }
        due
    }
}

impl Engine {
    /// Whether there was anything to look up.
    pub(super) async fn name_containers(&self, depth: Depth) -> bool {
        let due = self.look_ups.borrow_mut().take_due(&self.state.borrow().model, depth);
        if due.is_empty() {
            return false;
        }
        let mut wanted: Ids = due.iter().map(|(_, id)| id.clone()).collect();
        let searches: Vec<_> = self.state.borrow().model.config.names.searches().collect();
        let mut found = FxHashMap::default();
        for search in searches {
            if wanted.is_empty() {
                break;
            }
            let (path, ids) = (search.pattern.clone(), wanted.clone());
            let job = move |names: &UnboundedSender<_>| drop(names.send(search.run(ids)));
            let Some(job) = self.readers.submit(Lane::RuntimeFiles(path.clone()), job) else {
                continue;
            };
            let (names, is_whole) = job.results_by(Instant::now() + SEARCH_TIMEOUT).await;
            if !is_whole {
                log::warn!("{} is slow to read, so names from it will be late", shown_path(&path));
            }
            found.extend(names.into_iter().flatten().filter(|(id, _)| wanted.remove(id)));
        }
        let due: FxHashMap<_, _> = due.into_iter().collect();
        let name = |workload: &mut Workload| {
            let names = due.get(&workload.id).and_then(|id| found.get(id));
            // No pod's container is among a user's cgroups.
            if let Some(names) = names.filter(|it| !workload.is_delegated || it.pod.is_none()) {
                workload.names = Some(names.clone());
            }
        };
        self.state.borrow_mut().model.world.workloads.iter_mut().for_each(name);
        true
    }
}
