//! Reads what no record says: older processes' names, containers' names, and orphans' descriptors
//! and memory. Each probe paces itself by what it cost.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::state::Model;
use super::{Depth, Engine};
use crate::clock::{Moment, cpu_time};
use crate::diagnose::{Channels, OrphanTree, orphaned_at};
use crate::lineage::{Key, WorkloadId};
use crate::program::Program;
use crate::workload::memory::proportional_size;
use crate::workload::names;

const PATIENCE: Duration = Duration::from_secs(3);
/// A younger orphan is probably about to exit, and not worth a walk of its page tables.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
const MAX_MEASURED_AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct Probes {
    channels: Pace,
    /// Of the orphans that the latest scan was for.
    scanned: u64,
    memory: Pace,
    look_ups: FxHashMap<WorkloadId, LookUp>,
}

#[derive(Default)]
struct Pace {
    at: Moment,
    cost: Duration,
}

struct LookUp {
    due: Moment,
    pause: Duration,
}

impl Pace {
    /// News may cost 2% of a core, and renewing what is known 0.03%.
    fn is_due(&self, has_news: bool) -> bool {
        let pause = match has_news {
            true => (self.cost * 50).min(Duration::from_secs(30)),
            false => (self.cost * 3000).clamp(Duration::from_secs(5), Duration::from_secs(300)),
        };
        Moment::now() - self.at >= pause
    }
}

fn costed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let before = cpu_time();
    (work(), cpu_time() - before)
}

impl Engine {
    /// Whether there was anything to wait for.
    pub(super) async fn probe(&self, depth: Depth) -> bool {
        let (named, placed) = tokio::join!(self.name_processes(), self.name_containers(depth));
        if named {
            // Which processes are suspects depends on their command lines.
            self.state.borrow_mut().take_census();
        }
        let (scanned, measured) =
            tokio::join!(self.scan_descriptors(depth), self.measure_memory(depth));
        named || placed || scanned || measured
    }

    async fn name_processes(&self) -> bool {
        let unnamed: Vec<_> = self.state.borrow().model.table.unnamed().collect();
        if unnamed.is_empty() {
            return false;
        }
        let by_comm: Vec<_> =
            unnamed.iter().map(|(key, _, comm)| (*key, Program::named(comm))).collect();
        let read = move || {
            unnamed
                .into_iter()
                .map(|(key, pid, comm)| (key, Program::of_process(pid, &comm)))
                .collect()
        };
        let programs = self.workers.memory.run(PATIENCE, read).await.unwrap_or(by_comm);
        let mut state = self.state.borrow_mut();
        // If a PID was reused meanwhile, this shows that its first owner has ended.
        state.drain();
        for (key, program) in programs {
            state.model.table.name(key, program);
        }
        true
    }

    async fn name_containers(&self, depth: Depth) -> bool {
        let (now, mut ids) = (Moment::now(), Vec::new());
        let sources = {
            let (model, look_ups) =
                (&self.state.borrow().model, &mut self.probes.borrow_mut().look_ups);
            let workloads = &model.world.workloads;
            look_ups.retain(|&id, _| {
                workloads.get(id).is_some_and(|workload| workload.names.is_none())
            });
            look_ups.shrink_to(look_ups.len() * 4);
            for workload in
                workloads.iter().filter(|one| one.names.is_none() && one.ended.is_none())
            {
                let Some(id) = &workload.container_id else { continue };
                let look_up = look_ups
                    .entry(workload.id)
                    .or_insert(LookUp { due: now, pause: Duration::from_millis(500) });
                if look_up.due <= now {
                    *look_up = LookUp {
                        due: now + look_up.pause,
                        pause: (look_up.pause * 2).min(Duration::from_secs(120)),
                    };
                } else if depth == Depth::Routine {
                    continue;
                }
                ids.push(id.clone());
            }
            if ids.is_empty() {
                return false;
            }
            model.config.names.clone()
        };
        let look_up =
            move || names::look_up(&sources, &ids.iter().map(String::as_str).collect::<Vec<_>>());
        let found = self.workers.names.run(PATIENCE, look_up).await.unwrap_or_default();
        for workload in self
            .state
            .borrow_mut()
            .model
            .world
            .workloads
            .iter_mut()
            .filter(|one| one.names.is_none())
        {
            workload.names = workload.container_id.as_ref().and_then(|id| found.get(id)).cloned();
        }
        true
    }

    async fn scan_descriptors(&self, depth: Depth) -> bool {
        let began = Moment::now();
        let (subjects, scan) = {
            let (state, probes) = (&mut *self.state.borrow_mut(), &mut *self.probes.borrow_mut());
            let grace = state.model.config.observe.orphan_grace;
            let roots = orphans_older_than(&state.model, grace);
            let signature = roots.iter().fold(0, |all, root| all ^ FxBuildHasher.hash_one(root));
            if roots.is_empty() {
                (state.model.facts.channels, probes.scanned) = (Channels::default(), 0);
                return false;
            }
            if depth == Depth::Routine && !probes.channels.is_due(signature != probes.scanned) {
                return false;
            }
            (probes.scanned, probes.channels.at) = (signature, began);
            // Young orphans can be an old one's helpers, and adopters show what was inherited.
            let roots = orphans_older_than(&state.model, Duration::ZERO);
            let adopters =
                roots.iter().filter_map(|&root| Some(state.model.table.get(root)?.parent));
            let subjects: FxHashSet<_> =
                members(&state.model, &roots).map(|(key, _)| key).chain(adopters).collect();
            (subjects, state.source.descriptors())
        };
        let read = move || costed(|| anyhow::Ok(Channels::around(subjects, scan?()?, began)));
        let timed_out = || (Err(anyhow::anyhow!("it took too long")), PATIENCE);
        let (channels, cost) =
            self.workers.descriptors.run(PATIENCE * 2, read).await.unwrap_or_else(timed_out);
        self.probes.borrow_mut().channels.cost = cost;
        self.state.borrow_mut().model.facts.channels = channels.unwrap_or_else(|error| {
            log::warn!("cannot list pipes and sockets, so held output goes unseen: {error:#}");
            Channels::default()
        });
        true
    }

    async fn measure_memory(&self, depth: Depth) -> bool {
        let wanted = {
            let (model, pace) =
                (&mut self.state.borrow_mut().model, &mut self.probes.borrow_mut().memory);
            let age = if depth == Depth::Fresh {
                Duration::ZERO
            } else {
                model.config.observe.orphan_grace.min(MEASURE_AFTER)
            };
            let mut wanted: Vec<_> = members(model, &orphans_older_than(model, age)).collect();
            let Model { table, facts, .. } = model;
            facts.memory.retain(|&key, _| table.get(key).is_some_and(|process| process.is_alive()));
            facts.memory.shrink_to(facts.memory.len() * 4);
            if pace.is_due(depth == Depth::Fresh) {
                pace.at = Moment::now();
                wanted.sort_by_key(|(key, _)| facts.memory.contains_key(key));
            } else {
                wanted.retain(|(key, _)| !facts.memory.contains_key(key));
            }
            wanted.truncate(MAX_MEASURED_AT_ONCE);
            // If the read hangs, they are not tried again at once.
            for &(key, _) in &wanted {
                facts.memory.entry(key).or_default();
            }
            wanted
        };
        if wanted.is_empty() {
            return false;
        }
        let read = move || {
            costed(|| {
                wanted
                    .into_iter()
                    .map(|(key, pid)| (key, proportional_size(pid)))
                    .collect::<Vec<_>>()
            })
        };
        let (sizes, cost) =
            self.workers.memory.run(PATIENCE, read).await.unwrap_or((Vec::new(), PATIENCE));
        let pace = &mut self.probes.borrow_mut().memory;
        pace.cost = cost.max(pace.cost / 2);
        self.state.borrow_mut().model.facts.memory.extend(sizes);
        true
    }
}

/// Suspects included.
fn orphans_older_than(model: &Model, age: Duration) -> Vec<Key> {
    let now = Moment::now();
    let all = model.census.tallies().flat_map(|tally| tally.orphans.iter().chain(&tally.suspects));
    all.copied()
        .filter(|&key| model.table.get(key).is_some_and(|root| now - orphaned_at(root) >= age))
        .collect()
}

/// With their PIDs.
fn members<'a>(model: &'a Model, roots: &'a [Key]) -> impl Iterator<Item = (Key, u32)> {
    let trees = roots
        .iter()
        .filter_map(|&root| Some(OrphanTree::under(&model.table, model.table.get(root)?)));
    trees.flat_map(|tree| tree.members).filter_map(|key| Some((key, model.table.get(key)?.pid)))
}
