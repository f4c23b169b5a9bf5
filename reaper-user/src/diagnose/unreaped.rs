//! `unreaped-orphans` and `unreaped-children`: zombies, by who fails to collect them.

use std::collections::BTreeMap;

use reaper_common::record::flag;
use rustc_hash::{FxHashMap, FxHashSet};

use super::finding::{Subject, agree, evidence_of_adoption};
use super::{Case, Finding, Sight, advice, origins, orphaned_at};
use crate::duration::brief;
use crate::lineage::{AdopterClass, Key, Parentage, Process};
use crate::report::{Evidence, Kind, ProcessRef};
use crate::text::counted;

/// `held` are the workload's `output-held` findings.
pub(super) fn find(case: Case<'_>, held: &[Finding]) -> Vec<Finding> {
    let scene = case.scene;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for zombie in case.processes(&case.tally.zombies) {
        let Some(seen) = zombie.seen else { continue };
        let (kind, culprit) = match seen.tracer {
            Some(tracer) => (Kind::UnreapedChildren, tracer),
            None if zombie.parentage() == Parentage::Own => (Kind::UnreapedChildren, zombie.parent),
            None => (Kind::UnreapedOrphans, zombie.parent),
        };
        let culprit_name = scene.table.get(culprit).map_or("", Process::name);
        // These are about to move on, or are part of a stuck exit.
        let is_in_passing = scene.has_ended(culprit)
            || scene.census.dying_namespaces.contains_key(&seen.pid_namespace);
        if !is_in_passing && !case.ignores(kind, zombie, culprit_name) {
            groups.entry((kind, culprit)).or_default().push(zombie);
        }
    }
    if groups.keys().any(|(kind, _)| *kind == Kind::UnreapedChildren) {
        let unjudged = starters_of_unjudged_orphans(case);
        let mut commands_of = FxHashMap::default();
        for finding in held {
            let reader = finding.report.reader.as_ref().map(|reader| reader.pid);
            *commands_of.entry(reader).or_default() += finding.trees.len();
        }
        groups.retain(|&(kind, parent), zombies| {
            kind != Kind::UnreapedChildren
                || !scene.table.get(parent).is_some_and(|parent| {
                    let commands = commands_of.get(&Some(parent.pid)).copied().unwrap_or(0);
                    is_still_reading(parent, zombies, commands, &unjudged)
                })
        });
    }
    let findings = groups
        .into_iter()
        .map(|((kind, culprit), all)| make(case, kind, scene.table.get(culprit), &all));
    findings.flatten().collect()
}

/// A caller reads a command's output to its end before it waits. While an orphan holds that
/// output, the command's zombie is a symptom, and "wait for it" would be the wrong advice.
fn is_still_reading(
    parent: &Process,
    zombies: &[&Process],
    commands: usize,
    unjudged: &FxHashSet<Key>,
) -> bool {
    let judged = zombies.iter().filter(|zombie| !unjudged.contains(&zombie.key)).count();
    judged <= commands
        && !parent.was_seen(flag::STOPPED)
        && !zombies.iter().any(|zombie| is_traced(zombie))
}

/// The dead ancestors of the orphans that may yet turn out to hold output.
fn starters_of_unjudged_orphans(case: Case<'_>) -> FxHashSet<Key> {
    let (scene, grace) = (case.scene, case.scene.observe.orphan_grace);
    let unjudged = case.processes(&case.tally.orphans).filter(|orphan| {
        scene.now - orphaned_at(orphan) < grace || !scene.facts.channels.was_scanned(orphan.key)
    });
    let starters = unjudged
        .flat_map(|orphan| scene.table.ancestors(orphan).take_while(|one| one.ending.is_some()));
    starters.map(|starter| starter.key).collect()
}

fn make(
    case: Case<'_>,
    kind: Kind,
    culprit: Option<&Process>,
    all: &[&Process],
) -> Option<Finding> {
    let grace = case.scene.observe.zombie_grace;
    let (zombies, young): (Vec<&Process>, Vec<_>) =
        all.iter().partition(|zombie| zombie.zombie_age() >= Some(grace));
    let evidence = zombies.iter().map(|zombie| evidence(case, kind, zombie)).max()?;
    let mut finding =
        Finding::new(case, kind, culprit.map_or(Subject::Workload, Subject::Living), evidence);
    finding.set_processes(zombies.iter().copied());
    finding.zombies = zombies.iter().map(|zombie| zombie.key).collect();
    [finding.leaks.counted, finding.leaks.young] =
        [&zombies, &young].map(|some| some.iter().map(|zombie| (leaked_at(zombie), 1)).collect());
    finding.report.origins = origins::group(case, zombies.iter().map(|&zombie| (zombie, 1)));
    let count = counted(zombies.len(), "zombie");
    let who =
        finding.report.culprit.as_ref().map_or("an unknown process".into(), ProcessRef::to_string);
    let oldest = zombies.iter().filter_map(|zombie| zombie.zombie_age()).max().unwrap_or_default();
    let age = match case.scene.sight {
        Sight::History if zombies.iter().all(|zombie| witnessed_end(zombie)) => {
            format!(", the oldest for {}", brief(oldest))
        }
        _ => String::new(),
    };
    finding.report.headline =
        format!("{count} {} not collected", agree(zombies.len(), "is", "are"));
    finding.report.summary =
        format!("{count} {} for {who}{age}.", agree(zombies.len(), "waits", "wait"));
    match kind {
        Kind::UnreapedOrphans => of_adopter(case, &mut finding, culprit, &who, &zombies),
        _ => of_parent(&mut finding, culprit, &who, &zombies),
    }
    Some(finding)
}

fn witnessed_end(zombie: &Process) -> bool {
    zombie.ending.as_ref().is_some_and(|ending| ending.witnessed)
}

/// Its birth stands in for an exit that was not seen.
fn leaked_at(zombie: &Process) -> crate::clock::Moment {
    zombie
        .ending
        .as_ref()
        .filter(|ending| ending.witnessed)
        .map_or(zombie.started(), |ending| ending.at)
}

fn evidence(case: Case<'_>, kind: Kind, zombie: &Process) -> Evidence {
    match kind {
        Kind::UnreapedOrphans => evidence_of_adoption(zombie),
        _ if zombie.birth_was_witnessed() => Evidence::Witnessed,
        // /proc does not show whether the parent is a subreaper.
        _ if case.scene.sight == Sight::Unprivileged && !is_traced(zombie) => Evidence::Guessed,
        _ => Evidence::Proven,
    }
}

fn is_traced(zombie: &Process) -> bool {
    zombie.seen.is_some_and(|seen| seen.tracer.is_some())
}

fn of_adopter(
    case: Case<'_>,
    finding: &mut Finding,
    adopter: Option<&Process>,
    who: &str,
    zombies: &[&Process],
) {
    let doubtful = zombies.iter().filter(|zombie| zombie.parentage() == Parentage::Unknown).count();
    let is_stopped = adopter.is_some_and(|adopter| adopter.was_seen(flag::STOPPED));
    let subreaper =
        if adopter.is_some_and(|adopter| !adopter.is_init()) { ", a subreaper," } else { "" };
    let habit = match adopter {
        _ if is_stopped => "is stopped",
        Some(adopter) if adopter.collects_adopted => "collects only some of what it adopts",
        Some(adopter) if adopter.birth_was_witnessed() => "has never collected an adopted process",
        _ if doubtful == zombies.len() => "does not collect them",
        _ => "does not collect what it adopts",
    };
    finding.detail("not reaping", format!("{who}{subreaper} {habit}"));
    finding.report.adopter = adopter.map(AdopterClass::of);
    finding.report.fix = match adopter {
        Some(adopter) if is_stopped => advice::resume(adopter),
        _ => advice::for_adopter(case.workload, adopter),
    };
    if doubtful > 0 {
        let text =
            format!("unknown for {doubtful}: born before reaper looked, and adopted or its own");
        finding.detail("parentage", text);
        finding.report.fix +=
            "; if they are its own children, it must wait for them, and an init will not help";
    }
    if let Some(text) = advice::at_the_source(&finding.report.origins) {
        finding.detail("at the source", text);
    }
    finding.report.will_not_help = Some("signalling the zombies, killing the process group".into());
    let is_collectable =
        cfg!(target_arch = "x86_64") && zombies.iter().any(|zombie| zombie.orphaning().is_some());
    let willing = adopter.filter(|adopter| adopter.why_not_collect_for().is_none());
    if let Some(adopter) = willing.filter(|_| is_collectable && !is_stopped) {
        let force = if adopter.is_init() { "" } else { " --force" };
        finding.report.now = Some(format!("reaper clean {}{force}", finding.report.id));
    }
}

fn of_parent(finding: &mut Finding, culprit: Option<&Process>, who: &str, zombies: &[&Process]) {
    let name = culprit.map_or("the parent", Process::name);
    let predates_exec = zombies.iter().all(|zombie| zombie.was_seen(flag::PREDATES_PARENT_EXEC));
    let (habit, fix) = match culprit {
        Some(culprit) if culprit.was_seen(flag::STOPPED) => ("is stopped", advice::resume(culprit)),
        _ if zombies.iter().any(|zombie| is_traced(zombie)) => (
            "is their tracer, and has not waited for them",
            format!(
                "make {name} wait for every tracee that exits (waitpid with __WALL), or end it"
            ),
        ),
        _ if predates_exec => (
            "inherited them: they were forked before it was started by exec",
            format!(
                "fix the entrypoint or wrapper: wait for background jobs before it runs exec {name}, or start it without exec"
            ),
        ),
        _ => (
            "forked them and does not wait for them",
            format!(
                "make {name} wait for every child that it starts, on error and timeout paths too"
            ),
        ),
    };
    finding.detail("not waiting", format!("{who} {habit}"));
    finding.report.summary += &format!(" It {habit}. An init will not help.");
    finding.report.fix = fix;
    finding.report.will_not_help =
        Some("an init (these are not orphans), signalling the zombies".into());
}
