//! What uses a workload's PIDs: a leak, one process's threads, or plain live processes.

use std::collections::BTreeMap;

use super::{Finding, WorkloadView, leaks, origins};
use crate::finding::PidUsers;
use crate::ids::ProcessRef;
use crate::lineage::Process;
use crate::report::Origin;

pub(super) struct Usage {
    pub users: PidUsers,
    pub tasks: u64,
    /// In processes.
    pub count: usize,
    pub pids: Vec<u32>,
    pub culprit: Option<ProcessRef>,
    pub origins: Vec<Origin>,
}

/// One stray zombie is not why a thousand threads do not fit.
pub(super) fn explains(leak: &Finding, all_tasks: u64, is_growing: bool) -> bool {
    leak.leaks.tasks() * 5 >= all_tasks.max(1) || (is_growing && leak.leaks.all().count() >= 3)
}

impl Usage {
    pub fn by_leak(cause: &Finding) -> Self {
        let facts = &cause.facts;
        Self {
            users: PidUsers::Leak {
                id: facts.id.clone(),
                evidence: facts.evidence,
                leak: Box::new(facts.leak.clone()),
                young: cause.leaks.young.len(),
            },
            tasks: cause.leaks.tasks(),
            count: facts.count,
            pids: facts.pids.clone(),
            culprit: facts.culprit.clone(),
            origins: facts.origins.clone(),
        }
    }

    pub fn without_a_leak(view: WorkloadView<'_>) -> Self {
        let mut live: Vec<_> = view.processes(&view.tally.live).collect();
        live.sort_unstable_by_key(|process| process.key);
        Self::by_zombies(view)
            .or_else(|| Self::by_orphans(view))
            .or_else(|| Self::by_threads(view, &live))
            .unwrap_or_else(|| Self::by_live_processes(view, &live))
    }

    fn new<'a>(users: PidUsers, tasks: u64, processes: impl Iterator<Item = &'a Process>) -> Self {
        let (count, pids) = super::finding::count_and_list(processes);
        Self { users, tasks, count, pids, culprit: None, origins: Vec::new() }
    }

    fn by_zombies(view: WorkloadView<'_>) -> Option<Self> {
        let (zombies, tasks) = (&view.tally.zombies, view.tally.zombies.len() as u64);
        if tasks <= view.tally.threads {
            return None;
        }
        let parent = view.processes(zombies).last().and_then(|one| view.model.table.parent_of(one));
        let usage = Self::new(PidUsers::Zombies, tasks, view.processes(zombies));
        Some(Self { culprit: parent.map(Into::into), ..usage })
    }

    /// Their adopter is their parent now, but it is not who starts them. So there is no culprit.
    fn by_orphans(view: WorkloadView<'_>) -> Option<Self> {
        let trees = view.model.trees(&view.tally.orphans);
        let leaks = trees.iter().filter_map(|tree| leaks::of_tree(view, tree));
        let tasks = leaks.map(|(_, tasks)| tasks).sum();
        // One tree is more likely a daemon that is the workload.
        if trees.len() < leaks::ENOUGH_STRAYS || tasks * 2 < view.tally.threads {
            return None;
        }
        let members = trees.iter().flat_map(|tree| view.processes(&tree.members));
        let table = &view.model.table;
        let roots =
            trees.iter().filter_map(|tree| Some((table.get(tree.root)?, tree.members.len())));
        let origins = origins::group(view, roots);
        Some(Self { origins, ..Self::new(PidUsers::Orphans, tasks, members) })
    }

    fn by_threads(view: WorkloadView<'_>, live: &[&Process]) -> Option<Self> {
        let busiest = live.iter().copied().max_by_key(|process| process.threads())?;
        let tasks = u64::from(busiest.threads());
        if tasks == 1 || tasks * 2 < view.tally.threads {
            return None;
        }
        Some(Self {
            culprit: Some(busiest.into()),
            origins: origins::group(view, [(busiest, 1)].into_iter()),
            ..Self::new(PidUsers::Threads, tasks, [busiest].into_iter())
        })
    }

    fn by_live_processes(view: WorkloadView<'_>, live: &[&Process]) -> Self {
        let mut children: BTreeMap<_, usize> = BTreeMap::new();
        for process in live {
            *children.entry(process.parent).or_default() += 1;
        }
        let parent = children.into_iter().max_by_key(|&(_, count)| count);
        Self {
            culprit: parent.and_then(|(key, _)| view.model.table.get(key)).map(Into::into),
            origins: origins::group(view, live.iter().map(|&process| (process, 1))),
            ..Self::new(PidUsers::LiveProcesses, view.tally.threads, live.iter().copied())
        }
    }
}
