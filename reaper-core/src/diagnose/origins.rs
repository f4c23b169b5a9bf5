//! Where leaked processes came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Census, Model};
use crate::lineage::{Adoption, Cause, Ending, Parentage, Process, Table};
use crate::report::{Death, Origin};

const MAX_ORIGINS: usize = 20;

/// What the processes of one origin have in common.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    cause: Option<Cause>,
    lineage: Vec<Arc<str>>,
    runs: Option<&'a str>,
    signal: Option<u32>,
    sender: Option<&'a str>,
    oom: bool,
    entered: bool,
}

impl<'a> Likeness<'a> {
    fn of(model: &'a Model, process: &'a Process) -> Self {
        let adoption = process.adoption.as_deref();
        let ending = adoption.and_then(|adoption| adoption.parent_ending.as_ref());
        Self {
            cause: cause_of(process, adoption),
            lineage: model.table.lineage_in_workload(process),
            runs: model.table.program_below_launcher(process).map(Process::name),
            signal: ending.and_then(Ending::signal),
            sender: ending.and_then(Ending::killer).map(|killer| &*killer.process.name),
            oom: ending.is_some_and(|ending| ending.oom),
            entered: model.table.comes_from_entered(process, model.census.oldest_beside(process)),
        }
    }
}

fn cause_of(process: &Process, adoption: Option<&Adoption>) -> Option<Cause> {
    let is_doubtful = process.parentage() == Parentage::Unknown;
    adoption.map(|adoption| adoption.cause).or(is_doubtful.then_some(Cause::Unknown))
}

/// Groups processes that leaked in the same way, the commonest lineage first. Each comes with how many
/// it stands for.
pub(super) fn group<'a>(
    model: &'a Model,
    leaked: impl Iterator<Item = (&'a Process, usize)>,
) -> Vec<Origin> {
    // There can be 100,000, so each is compared by what it shares, and only a group gets its text.
    let mut groups: FxHashMap<_, (&Process, usize)> = FxHashMap::default();
    for (process, count) in leaked {
        let group = groups.entry(Likeness::of(model, process)).or_insert((process, 0));
        // The newest stands for all, since its sender is the likeliest to be alive.
        *group = (process, group.1 + count);
    }
    let origins = groups.into_values().map(|(process, count)| origin_of(model, process, count));
    let mut origins: Vec<_> = origins.collect();
    origins.sort_by_cached_key(|origin| {
        let sender = origin.sender.as_ref().map(|sender| sender.name.clone());
        let Origin { cause, oom, entered, .. } = *origin;
        (
            cause,
            origin.lineage.clone(),
            origin.runs.clone(),
            origin.signal.clone(),
            sender,
            oom,
            entered,
        )
    });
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
    Origin {
        lineage: table.lineage_in_workload(process).iter().map(ToString::to_string).collect(),
        runs: table.program_below_launcher(process).map(|program| program.name().into()),
        count,
        cause: cause_of(process, adoption),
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
