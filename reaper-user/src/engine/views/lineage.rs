//! `reaper tree` and `reaper explain`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use reaper_common::record::flag;
use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};

use super::{Within, no_such_finding};
use crate::diagnose::{Finding, Scene, evidence_of_adoption};
use crate::engine::State;
use crate::lineage::{Key, Process};
use crate::report::{self, Action, Death, Node, Orphaning, SCHEMA, Story, Tree};
use crate::text::printable;
use crate::workload::Workload;

const MAX_NODES: usize = 50_000;
/// Each node repeats its workload's path and label, which the workload can make long.
const MAX_LABEL_BYTES: usize = 16 << 20;

/// The nodes of a tree, each made only as it is written.
pub struct Nodes<'a> {
    scene: Scene<'a>,
    /// With their depths.
    processes: Vec<(&'a Process, usize)>,
}

impl Serialize for Nodes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nodes = self.processes.iter().map(|&(one, depth)| node(&self.scene, one, depth));
        serializer.collect_seq(nodes)
    }
}

pub fn tree<'a>(
    state: &'a State,
    within: Within<'_>,
    target: Option<&str>,
) -> Result<Tree<Nodes<'a>>> {
    let scene = state.model.scene();
    let mut shown: BTreeSet<Key> = BTreeSet::new();
    for process in select(&scene, within, target)? {
        let mut upwards = std::iter::successors(Some(process), |one| above(&scene, one));
        upwards.find(|one| !shown.insert(one.key));
    }
    let mut below: BTreeMap<Option<Key>, Vec<&Process>> = BTreeMap::new();
    for process in shown.iter().rev().filter_map(|&key| scene.table.get(key)) {
        below.entry(above(&scene, process).map(|above| above.key)).or_default().push(process);
    }
    let mut pending: Vec<_> =
        below.remove(&None).into_iter().flatten().map(|root| (root, 0)).collect();
    let (mut processes, mut label_bytes) = (Vec::new(), 0);
    while processes.len() < MAX_NODES
        && label_bytes < MAX_LABEL_BYTES
        && let Some((process, depth)) = pending.pop()
    {
        processes.push((process, depth));
        label_bytes += workload_of(&scene, process).map_or(0, |one| 2 * one.cgroup.len());
        pending.extend(
            below.remove(&Some(process.key)).into_iter().flatten().map(|child| (child, depth + 1)),
        );
    }
    Ok(Tree {
        schema: SCHEMA,
        source: state.role,
        omitted: shown.len() - processes.len(),
        processes: Nodes { scene, processes },
    })
}

/// Who forked it or, where that is unknown, who has it now.
fn above<'a>(scene: &Scene<'a>, process: &Process) -> Option<&'a Process> {
    let present = || scene.table.parent_of(process).filter(|_| process.is_watched());
    scene.table.origin_of(process).or_else(present).filter(|above| above.key != process.key)
}

fn select<'a>(
    scene: &Scene<'a>,
    within: Within<'_>,
    target: Option<&str>,
) -> Result<Vec<&'a Process>> {
    let watched =
        scene.table.all().filter(|one| one.is_watched() && within.shows(workload_of(scene, one)));
    let Some(target) = target else { return Ok(watched.collect()) };
    if let Some(top) = target.parse().ok().and_then(|pid| by_pid(scene, within, pid)) {
        let descendants = descendants(scene, top);
        return Ok(watched.filter(|one| descendants.contains(&one.key)).chain([top]).collect());
    }
    let named: BTreeSet<_> =
        scene.workloads.iter().filter(|one| one.answers_to(target)).map(|one| one.id).collect();
    let selected: Vec<_> =
        watched.filter(|one| one.workload().is_some_and(|id| named.contains(&id))).collect();
    ensure!(
        !selected.is_empty(),
        "no watched process, pod, container or cgroup is called {}; `reaper status --all` lists the workloads, and `reaper explain` takes a finding",
        printable(target.as_bytes())
    );
    Ok(selected)
}

fn descendants(scene: &Scene<'_>, top: &Process) -> FxHashSet<Key> {
    let mut younger: Vec<_> =
        scene.table.all().filter(|one| one.key.started >= top.key.started).collect();
    // Whoever is above a process is older.
    younger.sort_unstable_by_key(|process| process.key);
    let mut found = FxHashSet::from_iter([top.key]);
    for process in younger {
        if above(scene, process).is_some_and(|above| found.contains(&above.key)) {
            found.insert(process.key);
        }
    }
    found
}

/// The latest process to have that number.
fn by_pid<'a>(scene: &Scene<'a>, within: Within<'_>, pid: u32) -> Option<&'a Process> {
    let holders = scene
        .table
        .all()
        .filter(|one| one.pid == pid && pid != 0 && within.shows(workload_of(scene, one)));
    holders.max_by_key(|one| one.key)
}

fn workload_of<'a>(scene: &Scene<'a>, process: &Process) -> Option<&'a Workload> {
    scene.workloads.get(process.workload()?)
}

/// `actions` are those from the audit log that concern the target.
pub fn story(
    state: &State,
    within: Within<'_>,
    target: &str,
    actions: &Result<Vec<Action>>,
) -> Result<Story> {
    let scene = state.model.scene();
    let note =
        actions.as_ref().err().map(|error| format!("Past actions are not shown: {error:#}."));
    let with_note = |text: String| note.iter().fold(text, |text, note| format!("{text}. {note}"));
    let actions = actions.iter().flatten().filter(|action| within.holds(&action.plan.cgroup));
    let actions: Vec<_> = actions.cloned().collect();
    let findings = state
        .tracker
        .open()
        .chain(state.tracker.resolved())
        .filter(|one| within.holds(&one.report.cgroup));
    let (process, findings): (_, Vec<&Finding>) = match target.parse() {
        Ok(pid) => {
            let process = by_pid(&scene, within, pid);
            let known = process.is_some() || !actions.is_empty();
            known.then_some(()).with_context(|| {
                with_note(format!("reaper knows nothing of PID {pid}. It goes by the host's PIDs and, within --cgroup, remembers live processes, their ancestors, and the latest orphans and killed processes"))
            })?;
            let concerns = |finding: &&Finding| {
                process.is_some_and(|process| finding.involves(process.key))
                    || actions.iter().any(|action| action.plan.finding == finding.report.id)
            };
            (process, findings.filter(concerns).collect())
        }
        Err(_) => {
            let found: Vec<_> = findings.filter(|finding| finding.report.id == target).collect();
            ensure!(!found.is_empty() || !actions.is_empty(), with_note(no_such_finding(target)));
            let example = |one: &&Finding| {
                one.zombies
                    .last()
                    .copied()
                    .or(one.trees.last().map(|tree| tree.root))
                    .or(one.culprit)
            };
            (found.first().and_then(example).and_then(|key| scene.table.get(key)), found)
        }
    };
    let mut ancestors: Vec<_> =
        process.iter().flat_map(|process| scene.table.ancestors(process)).collect();
    ancestors.reverse();
    Ok(Story {
        schema: SCHEMA,
        source: state.role,
        process: process.map(|process| node(&scene, process, ancestors.len())),
        ancestors: ancestors
            .iter()
            .enumerate()
            .map(|(depth, ancestor)| node(&scene, ancestor, depth))
            .collect(),
        findings: findings.into_iter().map(|finding| finding.report.clone()).collect(),
        actions,
        notes: note.into_iter().collect(),
    })
}

fn node(scene: &Scene<'_>, process: &Process, depth: usize) -> Node {
    let workload = workload_of(scene, process);
    let state = match () {
        () if process.is_outside() => report::State::Outside,
        () if !process.is_watched() => report::State::Reaped,
        () if process.was_seen(flag::ZOMBIE) => report::State::Zombie,
        () if process.was_seen(flag::EXITING) => report::State::Exiting,
        () if process.ending.is_some() && process.may_be_zombie() => report::State::Exiting,
        () if process.ending.is_some() => report::State::Reaped,
        () if process.was_seen(flag::STOPPED) => report::State::Stopped,
        () => report::State::Alive,
    };
    Node {
        process: process.into(),
        depth,
        state,
        cgroup: workload.map(|workload| workload.cgroup.clone()),
        workload: workload.map(Workload::label),
        started: process.started().rfc3339(),
        start_ticks: process.started().ticks(),
        birth_parent: scene.table.origin_of(process).map(Into::into),
        ancestors_omitted: process.origin_is_distant,
        parent: scene.table.parent_of(process).map(Into::into),
        parentage: process.parentage().label().into(),
        orphaned: process.adoption.as_deref().map(|adoption| Orphaning {
            time: adoption
                .parent_ending
                .as_ref()
                .filter(|ending| ending.witnessed)
                .map(|ending| ending.at.rfc3339()),
            cause: adoption.cause,
            evidence: evidence_of_adoption(process),
            parent_ended: adoption.parent_ending.as_ref().map(Death::from),
        }),
        ended: process.ending.as_ref().map(Death::from),
        args: None,
    }
}
