//! Where leaked processes came from.

use std::collections::BTreeMap;

use super::{Case, Scene};
use crate::lineage::{Cause, Process, WorkloadKind};
use crate::report::{Death, Origin};

const MAX_ORIGINS: usize = 20;
const MAX_LINEAGE: usize = 8;

/// Groups processes that leaked in the same way, the commonest lineage first. Each comes with how many
/// it stands for.
pub(super) fn group<'a>(
    case: Case<'_>,
    leaked: impl Iterator<Item = (&'a Process, usize)>,
) -> Vec<Origin> {
    let mut groups = BTreeMap::new();
    for (process, count) in leaked {
        let origin = origin_of(case.scene, process, count);
        let sender = origin.sender.as_ref().map(|sender| sender.name.clone());
        let Origin { cause, oom, entered, .. } = origin;
        let likeness = (cause, origin.lineage.clone(), origin.signal.clone(), sender, oom, entered);
        // The newest stands for all, since its sender is the likeliest to be alive.
        let earlier = groups.remove(&likeness).map_or(0, |earlier: Origin| earlier.count);
        groups.insert(likeness, Origin { count: earlier + count, ..origin });
    }
    let mut origins: Vec<_> = groups.into_values().collect();
    let mut of_lineage: BTreeMap<_, usize> = BTreeMap::new();
    for origin in &origins {
        *of_lineage.entry(origin.lineage.clone()).or_default() += origin.count;
    }
    // Within a lineage a kill leads, since the orderly exits tend to be its echo.
    origins.sort_by_key(|origin| {
        let is_kill = origin.cause == Some(Cause::ParentKilled);
        std::cmp::Reverse((of_lineage[&origin.lineage], is_kill, origin.count))
    });
    origins.truncate(MAX_ORIGINS);
    origins
}

pub fn origin_of(scene: &Scene<'_>, process: &Process, count: usize) -> Origin {
    let ancestors = scene.table.ancestors(process);
    let inside: Vec<_> = ancestors.take_while(|ancestor| ancestor.place == process.place).collect();
    let mut lineage: Vec<_> = inside.iter().rev().map(|ancestor| ancestor.name()).collect();
    // Subshells and other forks that never ran a program of their own say nothing.
    lineage.dedup();
    lineage.push(process.name());
    if lineage.len() > MAX_LINEAGE {
        lineage.splice(2..lineage.len() - (MAX_LINEAGE - 3), ["..."]);
    }
    let adoption = process.adoption.as_deref();
    let death = adoption.and_then(|adoption| adoption.parent_ending.as_ref()).map(Death::from);
    let Death { signal, sender, oom, exit_code, .. } = death.unwrap_or_default();
    let is_doubtful = process.parentage() == crate::lineage::Parentage::Unknown;
    Origin {
        lineage: lineage.into_iter().map(Into::into).collect(),
        count,
        cause: adoption.map(|adoption| adoption.cause).or(is_doubtful.then_some(Cause::Unknown)),
        signal,
        sender,
        oom,
        exit_code,
        entered: std::iter::once(process).chain(inside).any(|one| scene.is_entered(one)),
    }
}

impl Scene<'_> {
    /// Whether it was started inside a running container from outside, as probes are.
    pub fn is_entered(&self, process: &Process) -> bool {
        let starter = self.table.origin_of(process).or_else(|| self.table.parent_of(process));
        if process.is_init() || !starter.is_some_and(|starter| process.came_from_outside(starter)) {
            return false;
        }
        // In a shared PID namespace a container's own first process comes from outside too.
        let oldest =
            process.workload().and_then(|workload| self.census.of(workload)?.oldest_process);
        !process.is_in(WorkloadKind::Container) || oldest.is_some_and(|oldest| oldest < process.key)
    }
}

impl Origin {
    /// `parent killed by monitor.js (SIGKILL)`, `detached`.
    pub fn describe(&self) -> String {
        let Self { exit_code, signal, sender, oom, .. } = self.clone();
        let death = Death { time: None, exit_code, signal, sender, oom };
        let how = match self.cause {
            None => "never orphaned".into(),
            Some(Cause::Unknown) => "cause unknown".into(),
            Some(Cause::Detached) => "detached".into(),
            Some(Cause::Handover) => "handed over".into(),
            Some(_) => format!("parent {death}"),
        };
        if self.entered { format!("{how}, from a probe or exec command") } else { how }
    }

    /// The name of the parent that it lost, or of itself if that is unknown.
    pub fn parent_name(&self) -> &str {
        self.lineage.iter().rev().nth(1).or(self.lineage.last()).map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        self.lineage.last().map_or("", String::as_str)
    }
}
