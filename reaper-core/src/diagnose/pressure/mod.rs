//! `pid-pressure`: forks are being refused, or will be within a day. There is one for each limit.
//!
//! This file takes in what is read. `growth` says who grows towards which limit, `holders` what
//! fills one, `sharing` who does among several tenants, and `verdict` makes the findings.

mod gauge;
mod growth;
mod holders;
mod limit;
mod refusal_counts;
mod samples;
mod setting;
mod sharing;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub use gauge::Gauge;
use limit::{LimitState, REFUSALS_COUNT_FOR};
use reaper_common::record::{Allowance, Refusals};
use refusal_counts::{News, RefusalCounts};
use rustc_hash::{FxHashMap, FxHashSet};
use samples::Samples;
use serde::{Deserialize, Serialize};
pub use sharing::Excuse;
use sharing::{Refused, Signs};

use super::{Coverage, Model};
use crate::ids::WorkloadId;
use crate::lineage::Process;
use crate::time::Moment;
use crate::workload::Workload;
use crate::workload::limits::{
    HostLimits, Limit, LimitKey, LimitName, LimitReadings, PidsCgroup, RESERVED_PIDS,
};

/// Programs set a lower `RLIMIT_NPROC` on themselves to make sure that they cannot fork.
const SMALLEST_USER_LIMIT: u64 = 9;

#[derive(Default)]
pub struct Pressure {
    gauges: FxHashMap<WorkloadId, Gauge>,
    limits: BTreeMap<LimitKey, LimitState>,
    counts: RefusalCounts,
    /// What the cgroups' files last said of refusals, where that was not 0.
    file_counts: FxHashMap<u64, u64>,
    /// A file shows a refusal. Only a snapshot says whose fork that was.
    pub wants_snapshot: bool,
    host: HostLimits,
    refused: FxHashMap<WorkloadId, Refused>,
    /// They are under a shared limit that refuses forks, and so cannot grow towards their own.
    pub held_back: FxHashSet<WorkloadId>,
    /// From a checkpoint, until the workload is first read.
    restored: FxHashMap<WorkloadId, Samples>,
}

/// What forecasts and refusals need to carry on after a restart.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPressure(Stored);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Stored {
    Counts { at: Moment, by_cgroup: Vec<(u64, u64)> },
    Samples(WorkloadId, Samples),
    Limit(Box<LimitState>),
}

impl StoredPressure {
    pub fn workload(&self) -> Option<WorkloadId> {
        match &self.0 {
            Stored::Samples(workload, _) => Some(*workload),
            Stored::Limit(state) => state.blamed.as_ref().map(|holders| holders.workload),
            Stored::Counts { .. } => None,
        }
    }
}

impl Pressure {
    pub fn of(&self, workload: WorkloadId) -> Option<&Gauge> {
        self.gauges.get(&workload)
    }

    pub fn is_shared(&self, limit: &LimitKey) -> bool {
        self.limits.get(limit).is_some_and(|state| state.is_shared)
    }

    pub fn is_under(&self, workload: WorkloadId, limit: &LimitKey) -> bool {
        self.of(workload).is_some_and(|gauge| gauge.limits.contains(limit))
            || self.limits.get(limit).is_some_and(|state| state.sighted_members.contains(&workload))
    }

    pub fn excuse_of(&self, workload: WorkloadId) -> Option<Excuse> {
        self.refused.get(&workload)?.excuse
    }

    pub fn forget(&mut self, workload: WorkloadId) {
        self.refused.remove(&workload);
        self.restored.remove(&workload);
        self.gauges.remove(&workload);
        self.gauges.shrink_to(self.gauges.len() * 4);
    }

    /// Whether some workload has grown for long enough that its samples are worth keeping.
    pub fn is_forecasting(&self) -> bool {
        self.gauges.values().any(|gauge| gauge.time_to_refusal.is_some())
    }

    /// Whether a limit is near enough that its samples must not be spaced out.
    pub fn is_pressing(&self) -> bool {
        self.wants_snapshot || self.gauges.values().any(Gauge::is_pressing)
    }

    /// Only snapshots count threads, and a user's or a namespace's tasks.
    pub fn needs_frequent_snapshots(&self) -> bool {
        let is_sighted_and_used =
            |state: &LimitState| !state.sighted_members.is_empty() && !state.samples.is_flat();
        self.is_forecasting() || self.limits.values().any(is_sighted_and_used)
    }

    pub fn has_baseline(&self) -> bool {
        self.counts.is_complete
    }

    pub fn unreadable_limits(&self) -> impl Iterator<Item = &str> {
        let unreadable = self.limits.values().filter(|state| state.is_unreadable);
        unreadable.filter_map(|state| state.limit.cgroup.as_deref())
    }

    pub fn to_stored(&self, now: Moment) -> impl Iterator<Item = StoredPressure> {
        let gauges = self.gauges.iter().filter(|(_, gauge)| !gauge.samples.is_flat());
        let has_a_past = |state: &&LimitState| state.refusals.is_some() || !state.samples.is_flat();
        let counts = Stored::Counts { at: now, by_cgroup: self.counts.to_stored() };
        (self.counts.is_complete.then_some(counts).into_iter())
            .chain(
                self.limits.values().filter(has_a_past).map(|it| Stored::Limit(it.clone().into())),
            )
            .chain(
                gauges.map(|(&workload, gauge)| Stored::Samples(workload, gauge.samples.clone())),
            )
            .map(StoredPressure)
    }

    pub fn restore(&mut self, StoredPressure(stored): StoredPressure, now: Moment) {
        match stored {
            // After a longer gap, the refusals in it may be long past.
            Stored::Counts { at, .. } if now - at >= REFUSALS_COUNT_FOR => {}
            Stored::Counts { by_cgroup, .. } => self.counts.restore(by_cgroup),
            Stored::Samples(workload, samples) => {
                self.restored.insert(workload, samples.within_bounds(now));
            }
            Stored::Limit(mut state) => {
                state.samples = state.samples.within_bounds(now);
                self.limits.insert(state.limit.key(), *state);
            }
        }
    }

    /// `asked` has the cgroups below each workload's own. Gives refusals for their counters.
    pub fn take_readings(
        &mut self,
        model: &Model,
        asked: &[(WorkloadId, Vec<PidsCgroup>)],
        readings: &LimitReadings,
    ) -> Vec<(WorkloadId, u64)> {
        self.host = readings.host;
        let (host, now, mut refused) = (readings.host.tightest(), model.now, Vec::new());
        self.state(&host).record(host.clone(), None, now);
        for (id, below) in asked {
            let Some((workload, tally)) = model.workloads.get(*id).zip(model.census.of(*id)) else {
                continue;
            };
            let cgroups = || below.iter().chain(workload.pids.upwards.iter());
            let mut limits: Vec<_> =
                cgroups().filter_map(|it| self.record(it, readings, now)).collect();
            limits.push(LimitKey::Host);
            let own = workload.pids.upwards.first().filter(|_| workload.pids.is_own);
            let counted = own.and_then(|own| readings.cgroups.get(&own.id));
            let tasks = counted.map_or(tally.tasks(), |reading| reading.current);
            let gauge = self.gauges.entry(*id).or_insert_with(|| {
                let is_new =
                    tally.oldest_process.is_some_and(|it| Moment(it.started) > model.started);
                let samples = self.restored.remove(id).unwrap_or_default();
                Gauge::new(host.clone(), tasks, samples, if is_new { now } else { Moment(0) })
            });
            gauge.record(tasks, now);
            gauge.limits = limits;
            for (depth, cgroup) in cgroups().enumerate() {
                let count = readings.cgroups.get(&cgroup.id).map_or(0, |reading| reading.refused);
                let uncounted = self.take_file_count(model, workload, cgroup, count);
                refused.extend((uncounted > 0 && depth <= below.len()).then_some((*id, uncounted)));
            }
        }
        if self.file_counts.len() > 4 * self.gauges.len() + 1024 {
            self.file_counts.retain(|id, _| readings.cgroups.contains_key(id));
        }
        self.counts.is_complete = true;
        refused
    }

    /// Gives the cgroup's limit, if it has one.
    fn record(
        &mut self,
        cgroup: &PidsCgroup,
        all: &LimitReadings,
        now: Moment,
    ) -> Option<LimitKey> {
        let key = LimitKey::Cgroup(cgroup.path.clone());
        let Some(reading) = all.cgroups.get(&cgroup.id) else {
            // What was known stays.
            self.limits.get_mut(&key)?.is_unreadable = true;
            return Some(key);
        };
        let limit = Limit::of_cgroup(cgroup.path.clone(), reading.max?, reading.current);
        self.state(&limit).record(limit, reading.peak, now);
        Some(key)
    }

    /// Kernels differ in what a file counts, so it is believed only where no record can say.
    fn take_file_count(
        &mut self,
        model: &Model,
        workload: &Workload,
        cgroup: &PidsCgroup,
        count: u64,
    ) -> u64 {
        if count == 0 || self.file_counts.insert(cgroup.id, count) == Some(count) {
            return 0;
        }
        let own = LimitKey::Cgroup(cgroup.path.clone());
        if model.coverage == Coverage::Unprivileged {
            let news = self.counts.take_in(cgroup.id, count, model.now);
            let is_above = workload.pids.upwards.iter().skip(1).any(|one| one.id == cgroup.id);
            let limits = self.gauges.get(&workload.id).into_iter().flat_map(|gauge| &gauge.limits);
            let limits = limits.filter(|&key| *key != LimitKey::Host && (!is_above || *key == own));
            let tightest = limits.min_by_key(|&key| self.limits.get(key).map(|it| it.limit.free()));
            if let Some(state) = tightest.and_then(|key| self.limits.get_mut(key)) {
                take_news(state, news, None, model.now);
            }
            return news.uncounted;
        }
        if !self.counts.is_complete && !self.counts.has(cgroup.id) {
            // Those who were refused may have gone, with their cgroups.
            if let Some(state) = self.limits.get_mut(&own).filter(|it| it.refusals.is_none()) {
                state.old_refusals = state.old_refusals.max(count);
                self.counts.note_from_file(cgroup.id, count);
            }
        }
        self.wants_snapshot = true;
        if let Some(gauge) = self.gauges.get_mut(&workload.id) {
            gauge.changed_at = model.now;
        }
        0
    }

    /// Gives the workload that was refused, how many refusals its counter lacks, and the limit if
    /// it has refused just now.
    pub fn take_refusals(
        &mut self,
        model: &Model,
        record: &Refusals,
    ) -> Option<(WorkloadId, u64, Option<Limit>)> {
        let process = model.table.get(record.process)?;
        let workload = process.workload()?;
        let news = self.counts.take_in(record.cgroup, record.count, model.now);
        let has_news = news.recent + news.old > 0;
        let is_new_to_counter = has_news || news.uncounted > 0;
        let path =
            is_new_to_counter.then(|| model.workloads.pids_path(process.cgroups, record.tightest));
        let tightest =
            path.flatten().map(|path| Limit::of_cgroup(path.into(), record.max, record.current));
        let limit = tightest.map(|tightest| self.refuser(model, workload, tightest));
        if let Some(limit) = limit.as_ref().map(Limit::key)
            && self.refused.get(&workload).is_none_or(|known| known.limit != limit)
        {
            self.refused.insert(workload, Refused { limit, excuse: Some(Excuse::Pending) });
        }
        if has_news && let Some(limit) = &limit {
            let was_watched =
                model.coverage == Coverage::Continuous && model.snapshot_at > model.started;
            let since = was_watched.then_some(Moment(record.header.time));
            let state = self.state(limit);
            state.limit = limit.clone();
            take_news(state, news, since, model.now);
        }
        Some((workload, news.uncounted, limit.filter(|_| news.recent > 0)))
    }

    /// A record comes late. By then a burst under a shared limit can be over, and a victim's own
    /// limit be the tightest again.
    fn refuser(&self, model: &Model, workload: WorkloadId, tightest: Limit) -> Limit {
        let own = self.limits.get(&tightest.key());
        if tightest.free() == 0 || own.is_some_and(|own| own.samples.has_reached(tightest.max)) {
            return tightest;
        }
        let above =
            model.workloads.get(workload).into_iter().flat_map(|own| own.pids.upwards.iter());
        let mut above =
            above.filter_map(|cgroup| self.limits.get(&LimitKey::Cgroup(cgroup.path.clone())));
        match above.find(|state| state.is_shared && state.has_just_refused(model.now)) {
            Some(shared) if shared.limit.key() != tightest.key() => shared.limit.clone(),
            _ => tightest,
        }
    }

    /// Whether [`Self::note_holders`] could add to what is known of this limit.
    pub fn lacks_holders(&self, limit: &Limit, now: Moment) -> bool {
        let known = self.limits.get(&limit.key()).and_then(|state| state.holders.as_ref());
        known.is_none_or(|known| {
            (now - known.at).as_secs() >= 1 || limit.current > known.limit.current + limit.max / 10
        })
    }

    /// With a census from the time of a refusal. `refused` is the workload of the fork.
    pub fn note_holders(&mut self, model: &Model, limit: &Limit, refused: WorkloadId) {
        let is_under = |workload: &&Workload| {
            let mut upwards = workload.pids.upwards.iter();
            workload.id == refused || upwards.any(|one| Some(&one.path) == limit.cgroup.as_ref())
        };
        let members: Vec<_> = model.workloads.iter().filter(is_under).map(|one| one.id).collect();
        let Some(state) = self.limits.get_mut(&limit.key()) else { return };
        state.note_tenants(
            model,
            &members,
            Signs { gauges: &self.gauges, leaks: &[], growers: &[] },
        );
        if let Some(holders) = state.holders_among(model, &members) {
            state.offer(holders);
        }
    }

    /// All that one snapshot had of the limits of users and of PID namespaces.
    pub fn take_allowances(
        &mut self,
        model: &Model,
        users: &[Allowance],
        namespaces: &[Allowance],
    ) {
        let mut found: BTreeMap<_, (Option<Limit>, BTreeSet<_>)> = BTreeMap::new();
        let limit_of = |name, one: &Allowance, max| Limit {
            name,
            cgroup: None,
            owner: Some(one.header.value),
            max,
            current: one.current,
        };
        for one in users {
            let Some(process) = model.table.get(one.process) else { continue };
            let (limit, members) = found.entry(LimitKey::User(one.header.value)).or_default();
            members.extend(process.workload());
            // Each process has its own value, and only that of one which forks matters.
            let forks = process.child_count() > 0 || process.threads() > 1;
            if forks
                && one.max >= SMALLEST_USER_LIMIT
                && limit.as_ref().is_none_or(|it| one.max < it.max)
            {
                *limit = Some(limit_of(LimitName::User, one, one.max));
            }
        }
        let mut inside: FxHashMap<_, Vec<_>> =
            namespaces.iter().map(|it| (it.header.value, Vec::new())).collect();
        for process in model.table.all().take(if namespaces.is_empty() { 0 } else { usize::MAX }) {
            let members = process.seen.and_then(|seen| inside.get_mut(&seen.pid_namespace));
            members.into_iter().for_each(|members| members.push(process));
        }
        for one in namespaces {
            let members = inside.remove(&one.header.value).unwrap_or_default();
            let limit = limit_of(LimitName::Pids, one, usable_pids(one.max, &members));
            found.insert(
                limit.key(),
                (Some(limit), members.iter().filter_map(|it| it.workload()).collect()),
            );
        }
        self.limits.values_mut().for_each(|state| state.sighted_members.clear());
        for (limit, members) in found.into_values() {
            let Some(limit) = limit else { continue };
            let state = self.state(&limit);
            state.record(limit, None, model.now);
            state.sighted_members = members.into_iter().collect();
        }
        self.counts.forget_those_unseen_since(model.snapshot_at);
        self.wants_snapshot = false;
    }

    fn state(&mut self, limit: &Limit) -> &mut LimitState {
        self.limits.entry(limit.key()).or_insert_with(|| LimitState::new(limit.clone()))
    }
}

fn take_news(state: &mut LimitState, news: News, since: Option<Moment>, now: Moment) {
    state.old_refusals = state.old_refusals.saturating_add(news.old);
    if news.recent > 0 {
        state.add_refusals(news.recent, since, now);
    }
}

/// A low PID that has been passed is never handed out again, so it counts only while it is in use.
fn usable_pids(pid_max: u64, members: &[&Process]) -> u64 {
    let newest = members.iter().max_by_key(|process| process.key).map_or(0, |it| it.ns_pid);
    let passed = RESERVED_PIDS.min(u64::from(newest) + 1);
    let low = members.iter().filter(|process| u64::from(process.ns_pid) < passed);
    pid_max.saturating_sub(passed) + low.map(|process| u64::from(process.threads())).sum::<u64>()
}
