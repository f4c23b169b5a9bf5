//! Reads what no record says: older processes' names, containers' names, and orphans' descriptors
//! and memory. Each probe paces itself by what it cost, and one that fails leaves what was known.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::state::Model;
use super::worker::Lane;
use super::{Depth, Engine};
use crate::bounds::Bound;
use crate::clock::{Moment, cpu_time};
use crate::diagnose::{ChannelScan, Channels, OrphanTree, orphaned_at};
use crate::lineage::{Key, Process, Unnamed, WorkloadId};
use crate::program::Program;
use crate::workload::memory::proportional_size;

const READ_TIMEOUT: Duration = Duration::from_secs(3);
const SCAN_TIMEOUT: Duration = Duration::from_secs(6);
/// A younger orphan is probably about to exit, and not worth a walk of its page tables.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
/// Shared out among the workloads, each of which gets at least [`MIN_MEASURED`].
const MAX_MEASURED_AT_ONCE: usize = 4096;
const MIN_MEASURED: usize = 64;

#[derive(Default)]
pub struct Probes {
    names: Pace,
    channels: Pace,
    /// Of the orphans that the latest scan was for.
    scanned: u64,
    memory: Pace,
}

#[derive(Default)]
struct Pace {
    at: Moment,
    cost: Duration,
}

impl Pace {
    /// News may cost 2% of a core, and renewing what is known 0.03%.
    fn is_due(&self, has_news: bool) -> bool {
        let pause = match has_news {
            true => self.cost * 50,
            false => (self.cost * 3000).max(Duration::from_secs(5)),
        };
        Moment::now() - self.at >= pause.min(Duration::from_secs(300))
    }
}

/// What came of reading a file of each of many processes.
struct Readings<I, T> {
    results: Vec<(I, T)>,
    /// The workloads whose reads did not finish.
    stuck: Vec<WorkloadId>,
    cost: Duration,
}

impl Engine {
    /// Whether there was anything to wait for.
    pub(super) async fn probe(&self, depth: Depth) -> bool {
        let (named, placed) = tokio::join!(self.name_processes(depth), self.name_containers(depth));
        if named {
            // Which processes are suspects depends on their command lines.
            self.state.borrow_mut().take_census();
        }
        let (scanned, measured) =
            tokio::join!(self.scan_descriptors(depth), self.measure_memory(depth));
        named || placed || scanned || measured
    }

    /// Each workload's processes in turn on one thread, so that a stuck one holds up no others'.
    async fn read_each<I: Send + 'static, T: Send + 'static>(
        &self,
        wanted: impl IntoIterator<Item = (Option<WorkloadId>, I)>,
        read: fn(&I) -> Option<T>,
    ) -> Readings<I, T> {
        let mut lanes: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (id, item) in wanted {
            let workloads = &self.state.borrow().model.world.workloads;
            let container = id.and_then(|id| workloads.get(id)?.container_id.clone());
            let (ids, items) =
                lanes.entry(container.map_or(Lane::Workload(id), Lane::Container)).or_default();
            ids.extend(id.filter(|id| ids.last() != Some(id)));
            items.push(item);
        }
        let submit = |(lane, (ids, items)): (Lane, (Vec<WorkloadId>, Vec<I>))| {
            let job = move |results: &UnboundedSender<_>| {
                for item in items {
                    let before = cpu_time();
                    let found = read(&item);
                    if results.send((item, found, cpu_time() - before)).is_err() {
                        return;
                    }
                }
            };
            (ids, self.readers.submit(lane, job))
        };
        let (jobs, deadline): (Vec<_>, _) =
            (lanes.into_iter().map(submit).collect(), Instant::now() + READ_TIMEOUT);
        let mut readings =
            Readings { results: Vec::new(), stuck: Vec::new(), cost: Duration::ZERO };
        for (ids, job) in jobs {
            let (results, is_whole) = match job {
                Some(job) => job.results_by(deadline).await,
                None => (Vec::new(), false),
            };
            for (item, found, cost) in results {
                readings.results.extend(found.map(|found| (item, found)));
                readings.cost += cost;
            }
            if !is_whole {
                readings.stuck.extend(ids);
            }
        }
        readings
    }

    async fn name_processes(&self, depth: Depth) -> bool {
        if depth == Depth::Routine && !self.probes.borrow().names.is_due(true) {
            return false;
        }
        let unnamed: Vec<_> = self.state.borrow().model.table.unnamed().collect();
        let is_any = !unnamed.is_empty();
        let (stuck, cost) = self.read_names(unnamed).await;
        self.probes.borrow_mut().names = Pace { at: Moment::now(), cost };
        self.state.borrow_mut().model.facts.stuck = stuck.into_iter().collect();
        is_any
    }

    /// One that cannot be read stays unread. Gives the workloads that are stuck, and the cost.
    pub(super) async fn read_names(
        &self,
        mut unnamed: Vec<Unnamed>,
    ) -> (Vec<WorkloadId>, Duration) {
        unnamed.sort_unstable_by_key(|one| (one.is_blocked, one.key));
        let wanted = unnamed.into_iter().map(|one| (one.workload, one));
        let readings = self.read_each(wanted, |one| Program::of_process(one.pid, &one.comm)).await;
        let mut state = self.state.borrow_mut();
        // If a PID was reused meanwhile, this shows that its first owner has ended.
        state.drain();
        for (asked, program) in readings.results {
            state.model.table.name(&asked, program);
        }
        (readings.stuck, readings.cost)
    }

    async fn scan_descriptors(&self, depth: Depth) -> bool {
        let began = Moment::now();
        let (mut scan, passes, earlier) = {
            let (state, probes) = (&mut *self.state.borrow_mut(), &mut *self.probes.borrow_mut());
            let model = &mut state.model;
            let roots = orphans_older_than(model, model.config.observe.orphan_grace);
            let signature = roots.iter().fold(0, |all, root| all ^ FxBuildHasher.hash_one(root));
            if roots.is_empty() {
                (model.facts.channels, model.facts.scan_failure) = <_>::default();
                probes.scanned = 0;
                return false;
            }
            let has_news = signature != probes.scanned || model.facts.scan_failure.is_some();
            if depth == Depth::Routine && !probes.channels.is_due(has_news) {
                return false;
            }
            (probes.scanned, probes.channels.at) = (signature, began);
            // Young orphans can be an old one's helpers.
            let roots = orphans_older_than(model, Duration::ZERO);
            let adopters = roots.iter().filter_map(|&root| Some(model.table.get(root)?.parent));
            let subjects =
                members(model, &roots).filter_map(|one| Some((one.key, one.workload()?)));
            let scan = ChannelScan::new(subjects.collect(), adopters.collect(), began);
            (scan, [(); 2].map(|()| state.source.descriptors()), model.facts.channels.clone())
        };
        let read = move || -> Result<Channels> {
            let ([first, second], deadline) = (passes, began + SCAN_TIMEOUT);
            first?(deadline, &mut |descriptor| scan.take_in_first_pass(descriptor))?;
            if scan.end_first_pass() {
                second?(deadline, &mut |descriptor| scan.take_in_second_pass(descriptor))?;
            }
            Ok(scan.finish(&earlier))
        };
        let costed = move || {
            let before = cpu_time();
            (read(), cpu_time() - before)
        };
        let outcome =
            self.readers.run(Lane::Descriptors, SCAN_TIMEOUT + READ_TIMEOUT, costed).await;
        let (channels, cost) =
            outcome.unwrap_or_else(|| (Err(anyhow!("it does not respond")), Duration::ZERO));
        self.probes.borrow_mut().channels.cost = cost;
        let Model { facts, world, .. } = &mut self.state.borrow_mut().model;
        match channels {
            Ok(channels) => {
                channels
                    .cut
                    .iter()
                    .for_each(|&id| world.overflows.count(Some(id), Bound::Descriptors));
                (facts.channels, facts.scan_failure) = (Arc::new(channels), None);
            }
            Err(error) => {
                if facts.scan_failure.replace(format!("{error:#}")).is_none() {
                    log::warn!(
                        "cannot list pipes and sockets, so new held output goes unseen: {error:#}"
                    );
                }
            }
        }
        true
    }

    async fn measure_memory(&self, depth: Depth) -> bool {
        let wanted = {
            let (model, pace) =
                (&mut self.state.borrow_mut().model, &mut self.probes.borrow_mut().memory);
            let age = match depth {
                Depth::Fresh => Duration::ZERO,
                Depth::Routine => model.config.observe.orphan_grace.min(MEASURE_AFTER),
            };
            let roots = orphans_older_than(model, age);
            let members = members(model, &roots).map(|one| (one.workload(), (one.key, one.pid)));
            let mut wanted: Vec<_> = members.collect();
            let Model { table, facts, .. } = model;
            facts.memory.retain(|&key, _| table.get(key).is_some_and(|process| process.is_alive()));
            facts.memory.shrink_to(facts.memory.len() * 4);
            if pace.is_due(depth == Depth::Fresh) {
                pace.at = Moment::now();
                wanted.sort_by_key(|(_, (key, _))| facts.memory.contains_key(key));
            } else {
                wanted.retain(|(_, (key, _))| !facts.memory.contains_key(key));
            }
            let mut counts: FxHashMap<_, usize> = wanted.iter().map(|&(id, _)| (id, 0)).collect();
            let share = (MAX_MEASURED_AT_ONCE / counts.len().max(1)).max(MIN_MEASURED);
            wanted.retain(|&(id, _)| {
                let count = counts.entry(id).or_default();
                *count += 1;
                *count <= share
            });
            // If the read hangs, they are not tried again at once.
            for &(_, (key, _)) in &wanted {
                facts.memory.entry(key).or_default();
            }
            wanted
        };
        if wanted.is_empty() {
            return false;
        }
        let readings = self.read_each(wanted, |&(_, pid)| proportional_size(pid)).await;
        let pace = &mut self.probes.borrow_mut().memory;
        pace.cost = readings.cost.max(pace.cost / 2);
        let sizes = readings.results.into_iter().map(|((key, _), size)| (key, Some(size)));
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

/// Each once.
fn members<'a>(model: &'a Model, roots: &[Key]) -> impl Iterator<Item = &'a Process> + use<'a> {
    let trees = OrphanTree::all_under(&model.table, roots.iter().copied());
    trees.into_iter().flat_map(|tree| tree.members).filter_map(|key| model.table.get(key))
}
