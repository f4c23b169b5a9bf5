//! Where leaked processes came from.

use std::collections::BTreeMap;

use super::{Census, Model};
use crate::lineage::{Adoption, Cause, Process, Table};
use crate::report::{Death, Origin};

const MAX_ORIGINS: usize = 20;

/// Groups processes that leaked in the same way, the commonest lineage first. Each comes with how many
/// it stands for.
pub(super) fn group<'a>(
    model: &Model,
    leaked: impl Iterator<Item = (&'a Process, usize)>,
) -> Vec<Origin> {
    let mut groups = BTreeMap::new();
    for (process, count) in leaked {
        let origin = origin_of(model, process, count);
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
    // What was witnessed comes first. Within a lineage a kill leads, since the orderly exits tend to be its echo.
    origins.sort_by_key(|origin| {
        let is_kill = origin.cause == Some(Cause::ParentKilled);
        let is_known = origin.cause != Some(Cause::Unknown);
        std::cmp::Reverse((is_known, of_lineage[&origin.lineage], is_kill, origin.count))
    });
    origins.truncate(MAX_ORIGINS);
    origins
}

pub fn origin_of(model: &Model, process: &Process, count: usize) -> Origin {
    describe(&model.table, &model.census, process, process.adoption.as_deref(), count)
}

pub(super) fn describe(
    table: &Table,
    census: &Census,
    process: &Process,
    adoption: Option<&Adoption>,
    count: usize,
) -> Origin {
    let death = adoption.and_then(|adoption| adoption.parent_ending.as_ref()).map(Death::from);
    let Death { signal, sender, oom, exit_code, parent_death, .. } = death.unwrap_or_default();
    let is_doubtful = process.parentage() == crate::lineage::Parentage::Unknown;
    Origin {
        lineage: table.lineage_in_workload(process).iter().map(ToString::to_string).collect(),
        count,
        cause: adoption.map(|adoption| adoption.cause).or(is_doubtful.then_some(Cause::Unknown)),
        signal,
        sender,
        oom,
        exit_code,
        parent_death,
        entered: table.comes_from_entered(process, census.oldest_beside(process)),
    }
}

impl Model {
    /// Whether it was started inside a running container from outside, as probes are.
    pub fn is_entered(&self, process: &Process) -> bool {
        self.table.is_entered(process, self.census.oldest_beside(process))
    }
}
