//! What holds the PIDs under a limit: zombies, orphans, threads or live processes. Each lineage is
//! summed across the workloads there, since every session or restart can add just one.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::super::blame::{Ancestry, starter_of};
use super::super::finding::count_and_list;
use super::super::piling_up::job_of;
use super::super::{Finding, Model, origins, orphaned_at};
use crate::finding::PidUsers;
use crate::ids::{Key, ProcessRef, WorkloadId};
use crate::lineage::{Parentage, Process};
use crate::program::known::{can_be_changed, starts_for_others};
use crate::report::{Holder, Origin};
use crate::time::Moment;
use crate::workload::limits::{Limit, LimitKey};

/// Fewer orphans or children of one name are more likely to be the workload than a leak.
const ENOUGH_ALIKE: usize = 3;
/// What holds less than one part in so many of what is used does not explain a limit.
const SMALLEST_PART: u64 = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Holders {
    pub at: Moment,
    /// As it was then.
    pub limit: Limit,
    /// The one that has the most of them.
    pub workload: WorkloadId,
    /// Over how many workloads they are spread.
    pub workloads: usize,
    pub users: PidUsers,
    pub tasks: u64,
    /// In processes.
    pub count: usize,
    pub pids: Vec<u32>,
    pub culprit: Option<ProcessRef>,
    pub at_fault: Option<ProcessRef>,
    pub origins: Vec<Origin>,
    pub ports: Vec<u16>,
    /// Of a shared limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub top: Vec<Holder>,
    /// Of orphans: when each lost its parent, and its tasks.
    #[serde(skip)]
    pub leaks: Vec<(Moment, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Threads,
    Children,
    Orphans,
    Zombies,
}

/// Each member comes with its tasks and its processes, descendants included.
type Members<'a> = Vec<(&'a Process, u64, usize)>;

impl Holders {
    /// `None` if there is no process under the limit.
    pub fn of(model: &Model, limit: &Limit, workloads: &[WorkloadId]) -> Option<Self> {
        let (live, zombies) = processes_under(model, limit, workloads);
        let mut groups = live_groups(model, &live);
        for &zombie in &zombies {
            let parent = model.table.parent_of(zombie).map_or("", Process::name);
            groups.entry((Class::Zombies, parent, "")).or_default().push((zombie, 1, 1));
        }
        let is_alike = |class, members: &Members<'_>| match class {
            Class::Threads => members.iter().all(|&(_, threads, _)| threads > members.len() as u64),
            _ => members.len() >= ENOUGH_ALIKE,
        };
        // Threads explain a parent's children too, if those are few and each has many.
        let weight = |class, members: &Members<'_>| {
            tasks_of(members) * if class == Class::Threads { 5 } else { 4 }
        };
        let largest = groups
            .into_iter()
            .filter(|((class, ..), members)| is_alike(*class, members))
            .max_by_key(|((class, ..), members)| (weight(*class, members), members.len(), *class))
            .filter(|(_, members)| tasks_of(members) * SMALLEST_PART >= limit.current);
        match largest {
            Some(((class, ..), members)) => Self::of_group(model, limit, Some(class), &members),
            None => {
                let live = live.iter().map(|&one| (one, one.threads().into(), 1));
                let all: Vec<_> = live.chain(zombies.iter().map(|&one| (one, 1, 1))).collect();
                Self::of_group(model, limit, None, &all)
            }
        }
    }

    /// What holds most of one workload's part of a limit.
    pub fn of_workload(model: &Model, limit: &Limit, workload: WorkloadId) -> Option<Self> {
        let tally = model.census.of(workload)?;
        let tasks = tally.tasks() + tally.ended.len() as u64;
        let own = Limit { current: tasks.min(limit.current), ..limit.clone() };
        Some(Self { limit: limit.clone(), ..Self::of(model, &own, &[workload])? })
    }

    pub fn has_grown(&self) -> bool {
        self.top.first().is_some_and(|holder| holder.has_grown)
    }

    pub fn of_leak(model: &Model, limit: &Limit, cause: &Finding) -> Self {
        let facts = cause.facts.clone();
        Self {
            at: model.now,
            limit: limit.clone(),
            workload: cause.workload,
            workloads: 1,
            users: PidUsers::Leak {
                id: facts.id,
                evidence: facts.evidence,
                leak: Box::new(facts.leak),
                young: cause.leaks.young.len(),
            },
            tasks: cause.leaks.tasks(),
            count: facts.count,
            pids: facts.pids,
            culprit: facts.culprit,
            at_fault: facts.at_fault,
            origins: facts.origins,
            ports: facts.ports,
            top: Vec::new(),
            leaks: Vec::new(),
        }
    }

    /// For refusals from before reaper looked, which these may have had nothing to do with.
    pub fn without_blame(self) -> Self {
        let (pids, origins, ports) = Default::default();
        let (users, culprit, at_fault) = (PidUsers::Unknown, None, None);
        Self { users, culprit, at_fault, count: 0, pids, origins, ports, ..self }
    }

    /// One stray zombie is not why a thousand threads do not fit.
    pub fn is_explained_by(&self, leak: &Finding) -> bool {
        let tasks = leak.leaks.tasks();
        let whole = match self.top.first() {
            Some(grower) if grower.has_grown && leak.workload == self.workload => grower.tasks,
            Some(grower) if grower.has_grown => return false,
            _ => self.limit.current,
        };
        tasks * SMALLEST_PART >= whole.max(1)
            && (self.users == PidUsers::Unknown || tasks * 3 >= self.tasks * 2)
    }

    fn of_group(
        model: &Model,
        limit: &Limit,
        class: Option<Class>,
        members: &Members<'_>,
    ) -> Option<Self> {
        let mut by_workload: BTreeMap<_, u64> = BTreeMap::new();
        for &(member, tasks, _) in members {
            *by_workload.entry(member.workload()?).or_default() += tasks;
        }
        let (&workload, _) = by_workload.iter().rev().max_by_key(|&(_, tasks)| tasks)?;
        let own = members.iter().filter(|(member, ..)| member.workload() == Some(workload));
        let &(example, ..) = own.rev().max_by_key(|&&(_, tasks, _)| tasks)?;
        let (users, culprit, at_fault) = blame(model, class, example);
        let keeper = model.table.parent_of(example).filter(|_| users == PidUsers::LiveProcesses);
        let processes = || keeper.into_iter().chain(members.iter().map(|&(member, ..)| member));
        let ports = processes().flat_map(|one| model.probed.channels.ports(one.key));
        let orphans = members.iter().filter(|_| class == Some(Class::Orphans));
        let jobs = members.iter().map(|&(member, _, count)| match class {
            Some(Class::Children) => (job_of(&model.table, member), count),
            _ => (member, count),
        });
        Some(Self {
            at: model.now,
            limit: limit.clone(),
            workload,
            workloads: by_workload.len(),
            users,
            tasks: tasks_of(members) + keeper.map_or(0, |keeper| keeper.threads().into()),
            count: members.iter().map(|&(_, _, count)| count).sum::<usize>()
                + keeper.iter().count(),
            pids: count_and_list(processes()).1,
            culprit,
            at_fault,
            origins: origins::group(model, jobs),
            ports: ports.collect::<BTreeSet<_>>().into_iter().take(20).collect(),
            top: Vec::new(),
            leaks: orphans.map(|&(orphan, tasks, _)| (orphaned_at(orphan), tasks)).collect(),
        })
    }
}

fn tasks_of(members: &Members<'_>) -> u64 {
    members.iter().map(|&(_, tasks, _)| tasks).sum()
}

/// With the culprit and who is at fault.
fn blame(
    model: &Model,
    class: Option<Class>,
    example: &Process,
) -> (PidUsers, Option<ProcessRef>, Option<ProcessRef>) {
    let (table, parent) = (&model.table, model.table.parent_of(example));
    let both = |users, culprit: Option<ProcessRef>| (users, culprit.clone(), culprit);
    match class {
        None => both(PidUsers::Unknown, None),
        Some(Class::Threads) => both(PidUsers::Threads, Some(example.into())),
        Some(Class::Zombies) if example.parentage() == Parentage::Own => {
            both(PidUsers::Zombies, parent.map(Into::into))
        }
        Some(Class::Zombies) => both(PidUsers::AdoptedZombies, parent.map(Into::into)),
        // Their adopter is their parent now, but it is not who starts them.
        Some(Class::Orphans) => {
            let program = Ancestry::of(table, example).programs().next_back().map(ProcessRef::from);
            (PidUsers::Orphans, program.clone(), program.or(Some(example.into())))
        }
        Some(Class::Children) => {
            let is_keeper =
                |one: &&Process| one.has_same_owner(example) && !starts_for_others(one.name());
            let Some(keeper) = parent.filter(is_keeper) else {
                return both(PidUsers::Jobs, Some(job_of(table, example).into()));
            };
            let starter = starter_of(table, keeper).filter(|_| !can_be_changed(keeper.name()));
            (
                PidUsers::LiveProcesses,
                Some(keeper.into()),
                Some(starter.map_or(keeper.into(), Into::into)),
            )
        }
    }
}

/// By class, the parent's name and their own. `live` is in order of birth.
fn live_groups<'a>(
    model: &'a Model,
    live: &[&'a Process],
) -> BTreeMap<(Class, &'a str, &'a str), Members<'a>> {
    let (table, mut groups) = (&model.table, BTreeMap::<_, Members<'_>>::new());
    let mut below: FxHashMap<Key, (u64, usize)> = FxHashMap::default();
    for &process in live.iter().rev() {
        let threads = u64::from(process.threads());
        let (tasks, count) = below.remove(&process.key).unwrap_or_default();
        let member = (process, tasks + threads, count + 1);
        if threads > 1 {
            groups
                .entry((Class::Threads, "", process.name()))
                .or_default()
                .push((process, threads, 1));
        }
        if process.orphaning().is_some() || table.has_pending_adoption(process.key) {
            groups.entry((Class::Orphans, "", process.name())).or_default().push(member);
            continue;
        }
        let parent = table.parent_of(process);
        // A container is no job of its runtime's, whatever runs in it.
        if parent.is_none_or(|parent| parent.has_same_owner(process)) {
            let of_parent = below.entry(process.parent).or_default();
            *of_parent = (of_parent.0 + member.1, of_parent.1 + member.2);
        }
        if !process.is_init() {
            let names = (parent.map_or("", Process::name), job_of(table, process).name());
            groups.entry((Class::Children, names.0, names.1)).or_default().push(member);
        }
    }
    for ((class, ..), members) in &mut groups {
        members.reverse();
        // Where a program forks copies of itself, members are below one another.
        let keys: BTreeSet<_> = members.iter().map(|(member, ..)| member.key).collect();
        let is_nested = |(member, ..): &(&Process, u64, usize)| {
            table.ancestors(member).take(4).any(|ancestor| keys.contains(&ancestor.key))
        };
        if *class == Class::Children && members.iter().any(is_nested) {
            members.iter_mut().for_each(|one| *one = (one.0, one.0.threads().into(), 1));
        }
    }
    groups
}

/// The live ones and the zombies, each in order of birth.
fn processes_under<'a>(
    model: &'a Model,
    limit: &Limit,
    workloads: &[WorkloadId],
) -> (Vec<&'a Process>, Vec<&'a Process>) {
    let (mut coverage, mut lists) = (Covers::new(model, limit), [const { Vec::new() }; 3]);
    for tally in workloads.iter().filter_map(|&id| model.census.of(id)) {
        for (list, keys) in lists.iter_mut().zip([&tally.live, &tally.zombies, &tally.ended]) {
            let processes = keys.iter().filter_map(|&key| model.table.get(key));
            list.extend(processes.filter(|process| coverage.covers(process)));
        }
    }
    lists.iter_mut().for_each(|list| list.sort_unstable_by_key(|process| process.key));
    let [live, mut zombies, ended] = lists;
    // The news of a reap is late, so only as many of these are zombies as the kernel's count allows.
    let known = live.iter().map(|one| u64::from(one.threads())).sum::<u64>() + zombies.len() as u64;
    zombies.extend(ended.into_iter().take(limit.current.saturating_sub(known) as usize));
    (live, zombies)
}

/// Tells whether a limit covers a process, in a workload that is under it in whole or in part.
pub(super) struct Covers<'a> {
    model: &'a Model,
    key: LimitKey,
    by_cgroups: FxHashMap<[u64; 2], bool>,
}

impl<'a> Covers<'a> {
    pub fn new(model: &'a Model, limit: &Limit) -> Self {
        Self { model, key: limit.key(), by_cgroups: FxHashMap::default() }
    }

    pub fn covers(&mut self, process: &Process) -> bool {
        let workloads = &self.model.workloads;
        match &self.key {
            LimitKey::Cgroup(path) => *self
                .by_cgroups
                .entry(process.cgroups)
                .or_insert_with(|| workloads.is_under_pids_cgroup(process.cgroups, path)),
            LimitKey::User(uid) => process.uid().is_none_or(|own| own == *uid),
            LimitKey::Namespace(id) => {
                process.seen.is_none_or(|seen| [0, *id].contains(&seen.pid_namespace))
            }
            LimitKey::Host => true,
        }
    }
}
