//! `stuck-exit`: a process that began to exit and cannot finish.

use std::collections::BTreeMap;

use reaper_common::record::flag;

use super::finding::Subject;
use super::{Case, Finding, Sight, advice, origins};
use crate::duration::brief;
use crate::lineage::Process;
use crate::report::{Evidence, Kind, ProcessRef};

pub(super) fn find(case: Case<'_>) -> Vec<Finding> {
    let scene = case.scene;
    // With no daemon ages are unknown, and being there in both looks has to do.
    let grace = if scene.sight == Sight::History {
        scene.observe.orphan_grace
    } else {
        scene.observe.zombie_grace
    };
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in case.processes(&case.tally.exiting) {
        let is_stuck = process
            .seen
            .zip(process.exiting_since)
            .is_some_and(|(seen, since)| seen.at - since >= grace);
        if is_stuck {
            let blocker = blocker(case, process).unwrap_or(process);
            if !case.ignores(Kind::StuckExit, process, blocker.name()) {
                groups.entry(blocker.key).or_default().push(process);
            }
        }
    }
    groups
        .into_iter()
        .filter_map(|(blocker, stuck)| make(case, scene.table.get(blocker)?, &stuck))
        .collect()
}

/// A namespace's init waits until every PID in it is free, and a process for its traced threads.
fn blocker<'a>(case: Case<'a>, stuck: &'a Process) -> Option<&'a Process> {
    let (table, seen) = (case.scene.table, stuck.seen?);
    if !stuck.is_init() {
        return table.get(seen.tracer?);
    }
    let members = case.scene.census.dying_namespaces.get(&seen.pid_namespace)?;
    let holder = |member: &'a Process| match member.seen?.tracer {
        Some(tracer) => table.get(tracer),
        None if member.was_seen(flag::ZOMBIE) => {
            table.parent_of(member).filter(|parent| parent.level < member.level)
        }
        None => Some(member),
    };
    case.processes(members).filter_map(holder).min_by_key(|holder| holder.key)
}

fn make(case: Case<'_>, blocker: &Process, stuck: &[&Process]) -> Option<Finding> {
    let first = *stuck.first()?;
    let is_witnessed = first.ending.as_ref().is_some_and(|ending| ending.witnessed);
    let evidence = if is_witnessed { Evidence::Witnessed } else { Evidence::Proven };
    let mut finding = Finding::new(case, Kind::StuckExit, Subject::Living(blocker), evidence);
    finding.set_processes(stuck.iter().copied());
    finding.report.origins = origins::group(case, stuck.iter().map(|&process| (process, 1)));
    let (who, name) = (ProcessRef::from(blocker), blocker.name());
    // The members of a dying namespace have all been sent SIGKILL.
    let is_member = first.is_init() && blocker.level >= first.level;
    let (is_in_kernel, waiter) = (is_member || blocker.was_seen(flag::EXITING), first.name());
    let (reason, fix) = match is_in_kernel {
        true => (
            format!("{who} waits in the kernel, for something that is unknown"),
            format!(
                "see /proc/{}/stack, and release the filesystem, device or freezer that it names",
                blocker.pid
            ),
        ),
        false if blocker.was_seen(flag::STOPPED) => (
            format!("{who} is stopped, and has not collected a zombie that {waiter} waits for"),
            advice::resume(blocker),
        ),
        false => (
            format!("{who} has not collected a zombie that {waiter} waits for"),
            format!("make {name} wait for that process, or end {name}"),
        ),
    };
    let length = match is_witnessed {
        true => format!(" for {}", brief(case.scene.now - first.exiting_since?)),
        false => String::new(),
    };
    finding.report.headline = format!("{} cannot finish exiting", first.name());
    finding.report.summary =
        format!("{} has been exiting{length}: {reason}.", ProcessRef::from(first));
    finding.report.fix = fix;
    finding.report.will_not_help = Some("SIGKILL (it is already dying)".into());
    Some(finding)
}
