//! `stuck-exit`: a process that began to exit and cannot finish.

use std::collections::BTreeMap;

use crate::record::Flags;

use super::finding::Subject;
use super::{Coverage, Finding, WorkloadView, origins};
use crate::finding::{Blocker, Leak, StuckExit};
use crate::lineage::Process;
use crate::report::{Evidence, Kind};

pub(super) fn find(view: WorkloadView<'_>) -> Vec<Finding> {
    let model = view.model;
    // With no daemon ages are unknown, and being there in both looks has to do.
    let grace = if model.coverage == Coverage::Continuous {
        model.config.observe.orphan_grace
    } else {
        model.config.observe.zombie_grace
    };
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in view.processes(&view.tally.exiting) {
        let is_stuck = process
            .seen
            .zip(process.exiting_since())
            .is_some_and(|(seen, since)| seen.at - since >= grace);
        if is_stuck {
            let blocker = blocker(view, process).unwrap_or(process);
            if !view.ignores(Kind::StuckExit, process, Some(blocker)) {
                groups.entry(blocker.key).or_default().push(process);
            }
        }
    }
    groups
        .into_iter()
        .filter_map(|(blocker, stuck)| make(view, model.table.get(blocker)?, &stuck))
        .collect()
}

/// A namespace's init waits until every PID in it is free, and a process for its traced threads.
fn blocker<'a>(view: WorkloadView<'a>, stuck: &'a Process) -> Option<&'a Process> {
    let (table, seen) = (&view.model.table, stuck.seen?);
    if !stuck.is_init() {
        return table.get(stuck.tracer()?);
    }
    let members = view.model.census.dying_namespaces.get(&seen.pid_namespace)?;
    let holder = |member: &'a Process| match member.tracer() {
        _ if member.seen.is_none() => None,
        Some(tracer) => table.get(tracer),
        None if member.was_seen(Flags::ZOMBIE) => {
            table.parent_of(member).filter(|parent| parent.level < member.level)
        }
        None => Some(member),
    };
    view.processes(members).filter_map(holder).min_by_key(|holder| holder.key)
}

fn make(view: WorkloadView<'_>, blocker: &Process, stuck: &[&Process]) -> Option<Finding> {
    let first = *stuck.first()?;
    let is_witnessed = first.ending.as_ref().is_some_and(|ending| ending.witnessed);
    let evidence = if is_witnessed { Evidence::Witnessed } else { Evidence::Proven };
    // The members of a dying namespace have all been sent SIGKILL.
    let is_member = first.is_init() && blocker.level >= first.level;
    let why = if is_member || blocker.was_seen(Flags::EXITING) {
        Blocker::InKernel
    } else if blocker.was_seen(Flags::STOPPED) {
        Blocker::Stopped
    } else {
        Blocker::DoesNotCollect
    };
    let length = is_witnessed.then_some(view.model.now - first.exiting_since()?);
    let leak = Leak::StuckExit(StuckExit { first: first.into(), length, blocker: why });
    let mut finding = Finding::new(view, leak, Subject::Living(blocker), evidence);
    finding.set_processes(stuck.iter().copied());
    finding.facts.origins = origins::group(view.model, stuck.iter().map(|&process| (process, 1)));
    Some(finding)
}
