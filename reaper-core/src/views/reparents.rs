//! Recent reparents, as `status` and the metrics give them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::Core;
use crate::diagnose::{Coverage, RECENT, Recent};
use crate::report::{RecentReparents, ReparentSource};
use crate::time::Moment;
use crate::workload::Workload;

const MAX_SOURCES: usize = 5;
/// Fewer are no habit, and whoever started them by hand knows of them.
const LASTING_FOR_ADVICE: u64 = 3;
/// A shorter time would make a high rate of a single one.
const SHORTEST_SPAN: Duration = Duration::from_secs(60);

/// The workloads that have ended count too.
pub(super) fn of<'a>(
    core: &Core,
    workloads: impl Iterator<Item = &'a Workload>,
) -> Vec<RecentReparents> {
    if core.model.coverage != Coverage::Continuous {
        return Vec::new();
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for workload in workloads {
        let Some(recent) = core.reparents.of(workload.id) else { continue };
        let name = match workload.alert_owner() {
            Some(owner) if workload.pod().is_none() => owner.name,
            _ => workload.label(),
        };
        groups.entry(name).or_default().push((workload, recent));
    }
    let sum = |(name, members): (String, Vec<(&Workload, &Recent)>)| {
        let (recents, &(newest, _)) = (members.iter().map(|&(_, recent)| recent), members.last()?);
        let span = span_since(core, recents.clone().map(|recent| recent.since).min()?);
        let (count, lasting) =
            (recents.clone().map(Recent::count).sum(), recents.clone().map(Recent::lasting).sum());
        let mut sources = top_sources(recents);
        for source in &mut sources {
            if lasting < LASTING_FOR_ADVICE || source.lasting == 0 {
                (source.at_fault, source.fix) = (None, None);
            }
        }
        Some(RecentReparents {
            workload: if members.len() > 1 { name } else { newest.label() },
            workloads: members.len(),
            cgroup: newest.cgroup.clone(),
            owner: newest.owner.clone(),
            seconds: span.as_secs(),
            count,
            per_minute: per_minute(count, span),
            lasting,
            grace_seconds: core.model.config.observe.zombie_grace.as_secs(),
            sources,
        })
    };
    let mut all: Vec<_> = groups.into_iter().filter_map(sum).collect();
    all.sort_by_key(|reparents| Reverse((reparents.lasting, reparents.count)));
    all
}

/// `None` with no daemon.
pub(super) fn rate_of(core: &Core, workload: &Workload) -> Option<f64> {
    let rate = |recent: &Recent| per_minute(recent.count(), span_since(core, recent.since));
    let rate = core.reparents.of(workload.id).map_or(0.0, rate);
    (core.model.coverage == Coverage::Continuous).then_some(rate)
}

pub fn top_sources<'a>(recents: impl Iterator<Item = &'a Recent>) -> Vec<ReparentSource> {
    let mut sums: BTreeMap<_, ReparentSource> = BTreeMap::new();
    for mut source in recents.flat_map(Recent::sources) {
        let likeness = (source.origin.lineage.clone(), source.origin.cause);
        if let Some(earlier) = sums.remove(&likeness) {
            source.origin.count += earlier.origin.count;
            source.lasting += earlier.lasting;
            source.at_fault = source.at_fault.or(earlier.at_fault);
            source.fix = source.fix.or(earlier.fix);
        }
        sums.insert(likeness, source);
    }
    let mut sources: Vec<_> = sums.into_values().collect();
    sources.sort_by_key(|source| Reverse((source.lasting, source.origin.count)));
    sources.truncate(MAX_SOURCES);
    sources
}

fn span_since(core: &Core, start: Moment) -> Duration {
    (core.model.now - start.max(core.model.started)).min(RECENT)
}

/// To a tenth.
fn per_minute(count: u64, span: Duration) -> f64 {
    (count as f64 * 600.0 / span.max(SHORTEST_SPAN).as_secs_f64()).round() / 10.0
}
