//! `unreaped-orphans` and `unreaped-children`: zombies, by who fails to collect them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::record::Flags;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame::ancestors;
use super::finding::{Subject, evidence_of_adoption};
use super::{Coverage, Finding, WorkloadView, grace_starts_at, origins};
use crate::finding::{AdopterHabit, Leak, ParentHabit, UnreapedChildren, UnreapedOrphans};
use crate::lineage::{AdopterClass, Key, Marks, Parentage, Process};
use crate::program::Role;
use crate::report::{Evidence, Kind, ProcessRef, Severity};

/// `readers` has a process once for each command whose output it waits for in vain.
pub(super) fn find(view: WorkloadView<'_>, readers: &[Key]) -> Vec<Finding> {
    let model = view.model;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for zombie in view.processes(&view.tally.zombies) {
        let Some(seen) = zombie.seen else { continue };
        let (kind, culprit) = match zombie.tracer() {
            Some(tracer) => (Kind::UnreapedChildren, tracer),
            None if zombie.parentage() == Parentage::Own => (Kind::UnreapedChildren, zombie.parent),
            None => (Kind::UnreapedOrphans, zombie.parent),
        };
        // These are about to move on, or are part of a stuck exit.
        let is_in_passing = model.has_ended(culprit)
            || model.census.dying_namespaces.contains_key(&seen.pid_namespace);
        if !is_in_passing && !view.ignores(kind, zombie, model.table.get(culprit)) {
            groups.entry((kind, culprit)).or_default().push(zombie);
        }
    }
    if groups.keys().any(|(kind, _)| *kind == Kind::UnreapedChildren) {
        let unjudged = starters_of_unjudged_orphans(view);
        let mut commands_of = FxHashMap::default();
        for &reader in readers {
            *commands_of.entry(reader).or_default() += 1;
        }
        groups.retain(|&(kind, parent), zombies| {
            kind != Kind::UnreapedChildren
                || !model.table.get(parent).is_some_and(|parent| {
                    let commands = commands_of.get(&parent.key).copied().unwrap_or(0);
                    is_still_reading(parent, zombies, commands, &unjudged)
                })
        });
    }
    let (mut findings, mut pools) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for ((kind, culprit), zombies) in groups {
        let culprit = model.table.get(culprit);
        let grace = model.config.observe.zombie_grace;
        let is_counted = zombies.iter().any(|zombie| zombie.zombie_age() >= Some(grace));
        match culprit.filter(|_| kind == Kind::UnreapedChildren && is_counted) {
            Some(parent)
                if !parent.was_seen(Flags::STOPPED) && !zombies.iter().any(|it| is_traced(it)) =>
            {
                pools.entry(parent.name()).or_default().push((parent, zombies));
            }
            _ => findings.extend(make(view, kind, culprit, &zombies)),
        }
    }
    findings.extend(pools.into_values().filter_map(|pool| of_pool(view, pool)));
    findings
}

/// Parents of one name have one bug. The oldest stands for them.
fn of_pool(view: WorkloadView<'_>, pool: Vec<(&Process, Vec<&Process>)>) -> Option<Finding> {
    let (parent, parents) = (pool.first()?.0, pool.len());
    // A pager keeps one zombie for as long as a person reads. Watchman collects at its next event.
    let may_yet_collect = |parent: &Process, zombie: &Process| {
        let is_new = zombie.zombie_age() < Some(view.model.config.observe.orphan_grace);
        parent.has_terminal() || parent.collects_late || (is_new && witnessed_end(zombie))
    };
    let is_harmless = pool.iter().all(
        |(parent, zombies)| matches!(zombies[..], [zombie] if may_yet_collect(parent, zombie)),
    );
    let mut zombies: Vec<_> = pool.into_iter().flat_map(|(_, zombies)| zombies).collect();
    zombies.sort_unstable_by_key(|zombie| zombie.key);
    let mut finding = make(view, Kind::UnreapedChildren, Some(parent), &zombies)?;
    finding.set_subject(view, Subject::Named(parent.name()));
    let Leak::UnreapedChildren(leak) = &mut finding.facts.leak else { return None };
    leak.other_parents = parents - 1;
    let wrapper = zombies.first().and_then(|zombie| zombie.forked_by());
    match (leak.habit, wrapper) {
        (ParentHabit::InheritedMask, _) => finding.facts.at_fault = launcher_of(view, parent),
        (ParentHabit::InheritedByExec, Some(name)) => {
            finding.facts.at_fault = Some(ProcessRef { name: name.clone(), ..parent.into() });
        }
        _ => {}
    }
    if is_harmless {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}

/// The nearest ancestor that did not inherit a blocked SIGCHLD, and so blocked it itself.
fn launcher_of(view: WorkloadView<'_>, process: &Process) -> Option<ProcessRef> {
    let mut ancestors = ancestors(&view.model.table, process);
    let launcher =
        ancestors.find(|one| !one.process.marks.contains(Marks::INHERITED_BLOCKED_SIGCHLD));
    launcher.map(Into::into)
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
        && !parent.was_seen(Flags::STOPPED)
        && !zombies.iter().any(|zombie| is_traced(zombie))
}

/// The dead ancestors of the orphans that may yet turn out to hold output.
fn starters_of_unjudged_orphans(view: WorkloadView<'_>) -> FxHashSet<Key> {
    let (model, grace) = (view.model, view.model.config.observe.orphan_grace);
    let unjudged = view.processes(&view.tally.orphans).filter(|orphan| {
        model.now - grace_starts_at(orphan) < grace
            || !model.probed.channels.was_scanned(orphan.key)
    });
    let starters = unjudged
        .flat_map(|orphan| model.table.ancestors(orphan).take_while(|one| one.ending.is_some()));
    starters.map(|starter| starter.key).collect()
}

fn make(
    view: WorkloadView<'_>,
    kind: Kind,
    culprit: Option<&Process>,
    all: &[&Process],
) -> Option<Finding> {
    let grace = view.model.config.observe.zombie_grace;
    let (zombies, young): (Vec<&Process>, Vec<_>) =
        all.iter().partition(|zombie| zombie.zombie_age() >= Some(grace));
    let evidence = zombies.iter().map(|zombie| evidence(view, kind, zombie)).max()?;
    let is_witnessed = view.model.coverage == Coverage::Continuous
        && zombies.iter().all(|zombie| witnessed_end(zombie));
    let ages = zombies.iter().filter_map(|zombie| zombie.zombie_age());
    let oldest = if is_witnessed { ages.max() } else { None };
    let (leak, adopter) = match kind {
        Kind::UnreapedOrphans => (of_adopter(view, culprit, &zombies, oldest), culprit),
        _ => (of_parent(culprit, &zombies, oldest), None),
    };
    let mut finding =
        Finding::new(view, leak, culprit.map_or(Subject::Workload, Subject::Living), evidence);
    finding.set_processes(zombies.iter().copied());
    finding.zombies = zombies.iter().map(|zombie| zombie.key).collect();
    [finding.leaks.counted, finding.leaks.young] =
        [&zombies, &young].map(|some| some.iter().map(|zombie| (leaked_at(zombie), 1)).collect());
    finding.facts.origins = origins::group(view.model, zombies.iter().map(|&zombie| (zombie, 1)));
    finding.facts.adopter = adopter.map(AdopterClass::of);
    Some(finding)
}

fn witnessed_end(zombie: &Process) -> bool {
    zombie.ending.as_ref().is_some_and(|ending| ending.witnessed)
}

/// Its birth stands in for an exit that was not seen.
fn leaked_at(zombie: &Process) -> crate::time::Moment {
    zombie
        .ending
        .as_ref()
        .filter(|ending| ending.witnessed)
        .map_or(zombie.started(), |ending| ending.at)
}

fn evidence(view: WorkloadView<'_>, kind: Kind, zombie: &Process) -> Evidence {
    match kind {
        Kind::UnreapedOrphans => evidence_of_adoption(zombie),
        _ if zombie.birth_was_witnessed() => Evidence::Witnessed,
        // /proc does not show whether the parent is a subreaper.
        _ if view.model.coverage == Coverage::Unprivileged && !is_traced(zombie) => {
            Evidence::Guessed
        }
        _ => Evidence::Proven,
    }
}

fn is_traced(zombie: &Process) -> bool {
    zombie.tracer().is_some()
}

fn of_adopter(
    view: WorkloadView<'_>,
    adopter: Option<&Process>,
    zombies: &[&Process],
    oldest: Option<Duration>,
) -> Leak {
    let habit = match adopter {
        Some(adopter) if adopter.was_seen(Flags::STOPPED) => AdopterHabit::Stopped,
        Some(adopter) if adopter.collects_adopted => AdopterHabit::CollectsSome,
        Some(adopter) if adopter.birth_was_witnessed() && !adopter.is_restored => {
            AdopterHabit::NeverCollected
        }
        _ => AdopterHabit::Unknown,
    };
    let unknown = zombies.iter().filter(|zombie| zombie.parentage() == Parentage::Unknown);
    Leak::UnreapedOrphans(UnreapedOrphans {
        oldest,
        habit,
        adopter_is_subreaper: adopter.is_some_and(|adopter| !adopter.is_init()),
        adopter_is_application: adopter.is_none_or(|adopter| match adopter.role() {
            Role::Init | Role::ServiceManager => false,
            // A runtime's daemon is not made to be PID 1, although its shims are made to adopt.
            Role::Runtime | Role::RuntimeHelper => adopter.is_init() && !adopter.collects_adopted,
            Role::Login | Role::Application => true,
        }),
        unknown_parentage: unknown.count(),
        runtime: view.workload.runtime(),
        can_be_collected: zombies.iter().any(|zombie| zombie.orphaning().is_some())
            && adopter.is_some_and(can_be_made_to_collect),
    })
}

fn of_parent(parent: Option<&Process>, zombies: &[&Process], oldest: Option<Duration>) -> Leak {
    let habit = if parent.is_some_and(|parent| parent.was_seen(Flags::STOPPED)) {
        ParentHabit::Stopped
    } else if zombies.iter().any(|zombie| is_traced(zombie)) {
        ParentHabit::Tracer
    } else if parent.is_some_and(cannot_hear_of_exits) {
        ParentHabit::InheritedMask
    } else if zombies.iter().all(|zombie| zombie.was_seen(Flags::PREDATES_PARENT_EXEC)) {
        ParentHabit::InheritedByExec
    } else {
        ParentHabit::DoesNotWait
    };
    Leak::UnreapedChildren(UnreapedChildren { oldest, habit, other_parents: 0 })
}

fn cannot_hear_of_exits(parent: &Process) -> bool {
    parent.marks.contains(Marks::INHERITED_BLOCKED_SIGCHLD)
        && parent.was_seen(Flags::BLOCKS_SIGCHLD)
        && parent.was_seen(Flags::HANDLES_SIGCHLD)
}

pub fn can_be_made_to_collect(adopter: &Process) -> bool {
    cfg!(target_arch = "x86_64")
        && !adopter.was_seen(Flags::STOPPED | Flags::FROZEN)
        && CollectObstacle::of(adopter).is_none()
}

/// Why a process must not be made to wait for the zombies that it has adopted.
#[derive(Clone, Copy)]
pub enum CollectObstacle {
    HostInit,
    Outside,
    Missing,
    Runtime,
    Init,
    CollectsItself,
}

impl CollectObstacle {
    pub fn of(adopter: &Process) -> Option<Self> {
        if adopter.pid == 1 {
            return Some(Self::HostInit);
        }
        if !adopter.is_watched() {
            return Some(Self::Outside);
        }
        if adopter.is_missing() {
            return Some(Self::Missing);
        }
        match adopter.role() {
            Role::Runtime | Role::RuntimeHelper => Some(Self::Runtime),
            Role::ServiceManager | Role::Init => Some(Self::Init),
            Role::Login | Role::Application if adopter.collects_adopted => {
                Some(Self::CollectsItself)
            }
            Role::Login | Role::Application => None,
        }
    }
}
