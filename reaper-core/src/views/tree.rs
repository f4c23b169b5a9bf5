//! `reaper tree`

use std::collections::{BTreeMap, BTreeSet};

use crate::record::Flags;
use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};

use super::Within;
use crate::Core;
use crate::diagnose::{Model, evidence_of_adoption};
use crate::lineage::{Key, Process};
use crate::program::Role;
use crate::report::{self, Death, Node, Orphaning, ProcessRef, SCHEMA, Tree};
use crate::text::printable;
use crate::workload::Workload;

const MAX_NODES: usize = 50_000;
/// Each node repeats its workload's path and label, which the workload can make long.
const MAX_LABEL_BYTES: usize = 16 << 20;

/// The nodes of a tree, each made only as it is written.
pub struct Nodes<'a> {
    model: &'a Model,
    /// With their depths.
    processes: Vec<(&'a Process, usize)>,
}

impl Serialize for Nodes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nodes = self.processes.iter().map(|&(one, depth)| node(self.model, one, depth));
        serializer.collect_seq(nodes)
    }
}

pub fn tree<'a>(
    core: &'a Core,
    within: Within<'_>,
    target: Option<&str>,
) -> Result<Tree<Nodes<'a>>> {
    let model = &core.model;
    let mut shown: BTreeSet<Key> = BTreeSet::new();
    for process in select(model, within, target)? {
        let mut upwards = std::iter::successors(Some(process), |one| above(model, one));
        upwards.find(|one| !shown.insert(one.key));
    }
    let mut below: BTreeMap<Option<Key>, Vec<&Process>> = BTreeMap::new();
    for process in shown.iter().rev().filter_map(|&key| model.table.get(key)) {
        below.entry(above(model, process).map(|above| above.key)).or_default().push(process);
    }
    let mut pending: Vec<_> =
        below.remove(&None).into_iter().flatten().map(|root| (root, 0)).collect();
    let (mut processes, mut label_bytes) = (Vec::new(), 0);
    while processes.len() < MAX_NODES
        && label_bytes < MAX_LABEL_BYTES
        && let Some((process, depth)) = pending.pop()
    {
        processes.push((process, depth));
        label_bytes += workload_of(model, process).map_or(0, |one| 2 * one.cgroup.len());
        pending.extend(
            below.remove(&Some(process.key)).into_iter().flatten().map(|child| (child, depth + 1)),
        );
    }
    Ok(Tree {
        schema: SCHEMA,
        source: core.role,
        omitted: shown.len() - processes.len(),
        processes: Nodes { model, processes },
    })
}

/// Who forked it or, where that is unknown, who has it now.
fn above<'a>(model: &'a Model, process: &Process) -> Option<&'a Process> {
    let present = || model.table.parent_of(process).filter(|_| process.is_watched());
    model.table.birth_parent_of(process).or_else(present).filter(|above| above.key != process.key)
}

fn select<'a>(
    model: &'a Model,
    within: Within<'_>,
    target: Option<&str>,
) -> Result<Vec<&'a Process>> {
    let watched =
        model.table.all().filter(|one| one.is_watched() && within.shows(workload_of(model, one)));
    let Some(target) = target else { return Ok(watched.collect()) };
    if let Some(top) = target.parse().ok().and_then(|pid| by_pid(model, within, pid)) {
        let descendants = descendants(model, top);
        return Ok(watched.filter(|one| descendants.contains(&one.key)).chain([top]).collect());
    }
    let named: BTreeSet<_> =
        model.workloads.iter().filter(|one| one.answers_to(target)).map(|one| one.id).collect();
    let selected: Vec<_> =
        watched.filter(|one| one.workload().is_some_and(|id| named.contains(&id))).collect();
    ensure!(
        !selected.is_empty(),
        "no watched process, pod, container or cgroup is called {}; `reaper status --all` lists the workloads, and `reaper explain` takes a finding",
        printable(target.as_bytes())
    );
    Ok(selected)
}

fn descendants(model: &Model, top: &Process) -> FxHashSet<Key> {
    let mut younger: Vec<_> =
        model.table.all().filter(|one| one.key.started >= top.key.started).collect();
    // Whoever is above a process is older.
    younger.sort_unstable_by_key(|process| process.key);
    let mut found = FxHashSet::from_iter([top.key]);
    for process in younger {
        if above(model, process).is_some_and(|above| found.contains(&above.key)) {
            found.insert(process.key);
        }
    }
    found
}

/// The latest process to have that number.
pub(super) fn by_pid<'a>(model: &'a Model, within: Within<'_>, pid: u32) -> Option<&'a Process> {
    let holders = model
        .table
        .all()
        .filter(|one| one.pid == pid && pid != 0 && within.shows(workload_of(model, one)));
    holders.max_by_key(|one| one.key)
}

pub(super) fn workload_of<'a>(model: &'a Model, process: &Process) -> Option<&'a Workload> {
    model.workloads.get(process.workload()?)
}

pub(super) fn node(model: &Model, process: &Process, depth: usize) -> Node {
    let workload = workload_of(model, process);
    let dated = |ending| Death::dated(ending, model.calendar);
    Node {
        process: process.into(),
        depth,
        state: state_of(process),
        cgroup: workload.map(|workload| workload.cgroup.clone()),
        workload: workload.map(Workload::label),
        started: model.calendar.rfc3339(process.started()),
        start_ticks: model.identity_of(process).start_ticks,
        birth_parent: model
            .table
            .named_ancestors(process)
            .next()
            .map(|(parent, name)| ProcessRef { name: name.clone(), ..parent.into() }),
        later_name: None,
        ancestors_omitted: process.ancestors_omitted,
        parent: model.table.parent_of(process).map(Into::into),
        parentage: process.parentage(),
        orphaned: process.adoption.as_deref().map(|adoption| Orphaning {
            time: adoption
                .parent_ending
                .as_ref()
                .filter(|ending| ending.witnessed)
                .map(|ending| model.calendar.rfc3339(ending.at)),
            cause: adoption.cause,
            evidence: evidence_of_adoption(process),
            parent_ended: adoption.parent_ending.as_ref().map(dated),
        }),
        ended: process.ending.as_ref().map(dated),
        is_runtime: process.is_proven_runtime()
            || (process.role() == Role::ServiceManager && process.is_init_or_subreaper()),
        signals: Vec::new(),
        usage: None,
        use_seen: None,
        args: None,
    }
}

fn state_of(process: &Process) -> report::State {
    if process.is_outside() {
        return report::State::Outside;
    }
    if !process.is_watched() {
        return report::State::Reaped;
    }
    if process.was_seen(Flags::ZOMBIE) {
        return report::State::Zombie;
    }
    if process.was_seen(Flags::EXITING) || process.may_be_zombie() {
        return report::State::Exiting;
    }
    if process.ending.is_some() {
        return report::State::Reaped;
    }
    if process.was_seen(Flags::STOPPED) { report::State::Stopped } else { report::State::Alive }
}
