//! `reaper status`

use std::cmp::Reverse;

use super::Within;
use crate::diagnose::{Scene, Sight, Tally, origin_of, orphaned_at};
use crate::duration::brief;
use crate::engine::{State, overflow_log};
use crate::report::{self, Orphan, SCHEMA, Status, Tasks};
use crate::workload::Workload;

const MAX_WORKLOADS_NOTED: usize = 20;

pub fn status(state: &State, within: Within<'_>, with_orphans: bool) -> Status {
    let scene = state.model.scene();
    let workloads = scene.workloads.iter().filter(|workload| within.holds(&workload.cgroup));
    let mut workloads: Vec<_> =
        workloads.filter_map(|one| Some((one, scene.census.of(one.id)?))).collect();
    workloads.sort_by_key(|(workload, _)| &workload.cgroup);
    let is_shown = |finding: &&report::Finding| within.holds(&finding.cgroup);
    let mut findings: Vec<_> =
        state.tracker.holding().map(|finding| &finding.report).filter(is_shown).cloned().collect();
    findings.sort_by_key(|finding| (Reverse((finding.severity, finding.count)), finding.kind));
    let resolved = state.tracker.resolved().map(|finding| &finding.report).filter(is_shown);
    let orphans = || {
        workloads.iter().flat_map(|(workload, tally)| orphans(&scene, workload, tally)).collect()
    };
    Status {
        schema: SCHEMA,
        source: state.role,
        workloads: workloads.iter().map(|(workload, tally)| row(state, workload, tally)).collect(),
        findings,
        resolved: resolved.cloned().collect(),
        orphans: with_orphans.then(orphans),
        notes: [notes(state, &scene), limits_reached(state, &scene, within)].concat(),
    }
}

fn row(state: &State, workload: &Workload, tally: &Tally) -> report::Workload {
    let counts = state.model.world.ledger.counts(workload.id).filter(|_| !state.is_first_look());
    let tasks = state.pressure.of(workload.id).map(|gauge| {
        let limit = &gauge.reading.limit;
        // The host's limit is worth a word only when the workload is heading for it.
        let limit =
            Some(limit).filter(|limit| limit.cgroup.is_some() || gauge.time_to_refusal.is_some());
        Tasks {
            current: Some(
                limit.map_or(gauge.reading.tasks.unwrap_or(tally.tasks()), |limit| limit.current),
            ),
            max: limit.map(|limit| limit.max),
            refused: Some(gauge.refused),
            seconds_to_refusal: gauge.time_to_refusal.map(|time| time.as_secs_f64().round() as u64),
            limit: limit.map(|limit| limit.name.into()),
            limit_cgroup: limit.and_then(|limit| limit.cgroup.clone()),
        }
    });
    report::Workload {
        cgroup: workload.cgroup.clone(),
        container_id: workload.container_id.clone(),
        namespace: workload.namespace().map(Into::into),
        pod: workload.pod().map(Into::into),
        container: workload.container().map(Into::into),
        unit: workload.unit.clone(),
        name: workload.label(),
        processes: tally.live.len(),
        zombies: tally.zombie_count(),
        orphans: tally.orphans.len(),
        forks: counts.map(|counts| counts.forks),
        reparents: counts.map(|counts| counts.reparents.iter().sum()),
        tasks: tasks.unwrap_or_default(),
    }
}

fn orphans(scene: &Scene<'_>, workload: &Workload, tally: &Tally) -> Vec<Orphan> {
    let describe = |tree: crate::diagnose::OrphanTree| {
        let root = scene.table.get(tree.root)?;
        let was_seen = root.orphaning()?.parent_ending.is_some();
        Some(Orphan {
            process: root.into(),
            cgroup: workload.cgroup.clone(),
            workload: workload.label(),
            origin: origin_of(scene, root, tree.members.len()),
            orphaned_seconds: was_seen.then(|| (scene.now - orphaned_at(root)).as_secs()),
            memory_bytes: tree.memory(scene.facts),
        })
    };
    scene.trees(&tally.orphans).into_iter().filter_map(describe).collect()
}

fn notes(state: &State, scene: &Scene<'_>) -> Vec<String> {
    let (age, observe) = (scene.now - state.started, scene.observe);
    let mut notes = vec![];
    if scene.sight != Sight::History {
        notes.push("With no daemon to ask, this is one look: causes, and the ages of zombies, are unknown.".into());
        let orphans = scene
            .census
            .tallies()
            .flat_map(|tally| &tally.orphans)
            .filter_map(|&key| scene.table.get(key));
        let young =
            orphans.filter(|orphan| scene.now - orphaned_at(orphan) < observe.orphan_grace).count();
        if young > 0 {
            notes.push(format!(
                "Not judged, for being younger than --orphan-grace ({}): {}.",
                brief(observe.orphan_grace),
                crate::text::counted(young, "live orphan")
            ));
        }
    } else if age < observe.zombie_grace {
        notes.push(format!(
            "reaper has watched for {}, and a zombie counts after {}.",
            brief(age),
            brief(observe.zombie_grace)
        ));
    }
    if scene.sight == Sight::Unprivileged {
        notes.push(
            "Read from /proc, without eBPF. It cannot see subreapers, most proofs of adoption, Unix sockets, or \
             other users' pipes and memory. Run as root to see those."
                .into(),
        );
    }
    if state.totals.lost > 0 {
        notes.push(format!(
            "{} events were lost. Snapshots have mended the table, but some causes are unknown.",
            state.totals.lost
        ));
    }
    notes
}

/// What reaper could not read or keep, and of whom.
fn limits_reached(state: &State, scene: &Scene<'_>, within: Within<'_>) -> Vec<String> {
    let shown = |id| scene.workloads.get(id).filter(|workload| within.holds(&workload.cgroup));
    let overflows = state.overflow_log.recent().filter_map(|(id, bound)| {
        let workload = id.map_or(Some(None), |id| shown(id).map(Some))?;
        Some(overflow_log::describe(workload, bound) + ".")
    });
    let stuck = scene.facts.stuck.iter().filter_map(|&id| shown(id)).map(|workload| {
        format!(
            "{} has a process whose command line does not answer, so some names there are unknown.",
            workload.label()
        )
    });
    let mut notes: Vec<_> = overflows.chain(stuck).collect();
    if notes.len() > MAX_WORKLOADS_NOTED {
        let more = notes.split_off(MAX_WORKLOADS_NOTED).len();
        notes.push(format!("There are {more} more such notes."));
    }
    notes.extend(scene.facts.scan_failure.iter().map(|failure| {
        format!(
            "Pipes and sockets could not be listed ({failure}). Findings that rest on them stay as they were, and new held output goes unseen."
        )
    }));
    notes
}
