//! The core's requests that can block, each on a pool and with a timeout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reaper_common::record::class;
use reaper_core::Input;
use reaper_core::answer::{Answer, Doubt};
use reaper_core::diagnose::{ChannelScan, Channels, Coverage};
use reaper_core::ids::{Identity, Key, WorkloadId};
use reaper_core::input::{Collection, Readings};
use reaper_core::lineage::Unnamed;
use reaper_core::output::Unit;
use reaper_core::program::Program;
use reaper_core::report::Action;
use reaper_core::text::shown_path;
use reaper_core::workload::names::Names;
use rustc_hash::FxHashSet;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::worker::Lane;
use super::{Engine, Message, as_text};
use crate::host::ancestors::with_ancestors;
use crate::host::clock::{self, cpu_time};
use crate::host::collect::{self, Left};
use crate::host::command_line::program_of;
use crate::host::kernel::{Pass, Record};
use crate::host::memory::proportional_size;
use crate::host::{audit, names, units, users};

const READ_TIMEOUT: Duration = Duration::from_secs(3);
const SCAN_TIMEOUT: Duration = Duration::from_secs(6);
/// For one configured path. Only a hung filesystem comes near it.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const FILE_TIMEOUT: Duration = Duration::from_secs(10);
const COLLECT_TIMEOUT: Duration = Duration::from_secs(600);

impl Engine {
    pub(super) async fn read_names(&self, unnamed: Vec<Unnamed>) -> Readings<Unnamed, Program> {
        let wanted = unnamed.into_iter().map(|one| (one.workload, one, one.pid));
        self.read_each(wanted, |one, pid| program_of(pid, &one.comm, one.is_named_after_file)).await
    }

    pub(super) async fn measure_memory(
        &self,
        processes: Vec<(Option<WorkloadId>, Key, u32)>,
    ) -> Readings<Key, u64> {
        self.read_each(processes, |_, pid| proportional_size(pid)).await
    }

    /// Each workload's processes in turn on one thread, so that a stuck one delays no others'.
    async fn read_each<I: Send + 'static, T: Send + 'static>(
        &self,
        wanted: impl IntoIterator<Item = (Option<WorkloadId>, I, u32)>,
        read: fn(&I, u32) -> Option<T>,
    ) -> Readings<I, T> {
        let mut lanes: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (id, item, pid) in wanted {
            let container =
                id.and_then(|id| self.core().model.workloads.get(id)?.container_id.clone());
            let (ids, items) =
                lanes.entry(container.map_or(Lane::Workload(id), Lane::Container)).or_default();
            ids.extend(id.filter(|id| ids.last() != Some(id)));
            items.push((item, pid));
        }
        let submit = |(lane, (ids, items)): (Lane, (Vec<WorkloadId>, Vec<_>))| {
            let job = move |results: &UnboundedSender<_>| {
                for (item, pid) in items {
                    let before = cpu_time();
                    let found = read(&item, pid);
                    if results.send((item, found, cpu_time() - before)).is_err() {
                        return;
                    }
                }
            };
            (ids, self.readers.submit(lane, job))
        };
        let jobs: Vec<_> = lanes.into_iter().map(submit).collect();
        let deadline = Instant::now() + READ_TIMEOUT;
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

    pub(super) async fn look_up_containers(
        &self,
        mut wanted: BTreeSet<String>,
    ) -> Vec<(String, Names)> {
        let searches: Vec<_> = names::searches(&self.core().model.config.names).collect();
        let mut found = Vec::new();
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
        found
    }

    pub(super) async fn read_units(
        &self,
        wanted: Vec<(WorkloadId, Unit)>,
    ) -> Vec<(WorkloadId, Answer)> {
        let unread = wanted.iter().map(|&(id, _)| (id, Answer::Unknown(Doubt::UnitFile))).collect();
        let job = move || {
            let root = units::host_root();
            wanted.iter().map(|(id, unit)| (*id, units::spares_children(root, unit))).collect()
        };
        self.readers.run(Lane::Units, SEARCH_TIMEOUT, job).await.unwrap_or(unread)
    }

    pub(super) async fn read_users(&self) -> Option<Vec<(u32, String)>> {
        // Without privilege, PID 1's files cannot be reached.
        let job = || users::read(units::host_root()).or_else(|_| users::read("/".as_ref()));
        self.readers.run(Lane::Users, SEARCH_TIMEOUT, job).await?.ok()
    }

    /// The processes that listen on this port, in any network namespace.
    pub async fn listeners(&self, port: u16) -> Result<FxHashSet<Key>> {
        ensure!(
            self.core().model.coverage != Coverage::Unprivileged,
            "only root can see who listens on a port"
        );
        let pass = self.ask(Message::Descriptors).await?;
        let deadline = clock::now() + SCAN_TIMEOUT;
        let read = move || -> Result<_> {
            let mut listeners = FxHashSet::default();
            pass(deadline, &mut |record| {
                if let Record::Descriptor(held) = record
                    && (held.class, held.port) == (class::LISTENER, port)
                {
                    listeners.insert(held.holder);
                }
            })?;
            Ok(listeners)
        };
        let found = self.readers.run(Lane::Descriptors, SCAN_TIMEOUT + READ_TIMEOUT, read).await;
        found.context("it does not respond").flatten().context("cannot list the sockets")
    }

    pub(super) async fn scan(
        &self,
        mut scan: ChannelScan,
        [first, second, threads]: [Result<Pass>; 3],
        earlier: Arc<Channels>,
    ) -> Input {
        let deadline = clock::now() + SCAN_TIMEOUT;
        let read = move || -> Result<_> {
            first?(deadline, &mut |record| scan.take_in(record))?;
            if scan.end_first_pass() {
                second?(deadline, &mut |record| scan.take_in(record))?;
            }
            threads?(deadline, &mut |record| scan.take_in(record))?;
            Ok(scan.finish(&earlier))
        };
        let costed = move || {
            let before = cpu_time();
            (read(), cpu_time() - before)
        };
        let outcome =
            self.readers.run(Lane::Descriptors, SCAN_TIMEOUT + READ_TIMEOUT, costed).await;
        let (scanned, cost) =
            outcome.unwrap_or_else(|| (Err(anyhow!("it does not respond")), Duration::ZERO));
        Input::Scanned { scanned: as_text(scanned), cost }
    }

    pub(super) async fn own_pids(&self, caller: u32) -> Result<FxHashSet<u32>> {
        let read = move || with_ancestors(&[std::process::id(), caller]);
        let own = self.control.run(Lane::Ancestors, FILE_TIMEOUT, read).await;
        own.context("cannot list reaper's own ancestors, so nothing is signalled")?
    }

    pub(super) async fn check_adopter(&self, adopter: Identity) -> Result<(), String> {
        let check = move || collect::check(adopter).map_err(|refusal| refusal.to_string());
        let checked = self.readers.run(Lane::Adopter(adopter.pid), FILE_TIMEOUT, check).await;
        checked.ok_or("the adopter is stuck: its files in /proc do not answer")?
    }

    pub(super) async fn audit(&self, action: Box<Action>) -> Result<()> {
        let path = self.core().model.config.enforce.audit_log.clone();
        let append = move || audit::append(&path, &action);
        let written = self.control.run(Lane::AuditWrite, FILE_TIMEOUT, append).await;
        written.context("the audit log does not respond")?
    }

    pub(super) async fn collect(
        &self,
        adopter: Identity,
        zombies: Vec<Identity>,
        must_stop: Arc<AtomicBool>,
    ) -> Result<Collection, String> {
        let with_reason =
            |(pid, why): (u32, Left)| (pid, (why != Left::Gone).then(|| why.to_string()));
        let work = move || match collect::collect(adopter, &zombies, || {
            must_stop.load(Ordering::SeqCst)
        }) {
            Ok(outcome) => Collection {
                left: outcome.left.into_iter().map(with_reason).collect(),
                longest_pause: Some(outcome.longest_pause),
                error: outcome.cut_short.map(|refusal| refusal.to_string()),
            },
            Err(refusal) => Collection {
                left: zombies
                    .iter()
                    .map(|zombie| with_reason((zombie.pid, Left::NotReached)))
                    .collect(),
                longest_pause: None,
                error: Some(refusal.to_string()),
            },
        };
        let collection = self.control.run(Lane::Adopter(adopter.pid), COLLECT_TIMEOUT, work).await;
        collection.ok_or("the helper has not finished".into())
    }
}
