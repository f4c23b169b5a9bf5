//! The values of one workload's series.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use reaper_core::Core;
use reaper_core::config::Exported;
use reaper_core::counters::{Counts, Series};
use reaper_core::diagnose::{Excuse, Finding, Tally};
use reaper_core::finding::Facts;
use reaper_core::lineage::{Cause, Parentage};
use reaper_core::report::{Kind, ProcessRef, ReparentSource, Severity};
use reaper_core::views::top_sources;
use reaper_core::workload::Workload;

pub const INFO_LABELS: [&str; 6] =
    ["owner_kind", "owner_name", "image", "user", "unit", "template"];
/// No cgroup's path can be this, since each starts with a slash.
const OVERFLOW: &str = "overflow";
/// A finding can come and go between two scrapes, and its alert must still name a culprit.
const BLAME_OUTLASTS_FINDING_BY: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Row {
    /// Cgroup, namespace, pod and container.
    pub labels: [String; 4],
    /// The values of [`INFO_LABELS`]. `None` for the overflow series.
    pub info: Option<[String; INFO_LABELS.len()]>,
    pub has_ended: bool,
    pub is_pod_gone: bool,
    pub counts: Counts,
    pub zombies: [u64; Parentage::ALL.len()],
    /// Those that are in a warning, or worse.
    pub zombies_at_fault: u64,
    pub oldest_zombie: Duration,
    pub orphans: u64,
    pub memory: BTreeMap<Cause, u64>,
    pub limit: Option<Limit>,
    pub time_to_refusal: Option<Duration>,
    pub excuse: Option<Excuse>,
    /// The one with the most lasting reparents.
    pub source: Option<ReparentSource>,
    pub findings: BTreeMap<(Kind, Severity), u64>,
    /// Of the worst finding of each kind, so that an alert joins exactly one.
    pub blame: BTreeMap<Kind, Blame>,
}

#[derive(Debug)]
pub struct Limit {
    /// Empty unless it is a `pids.max`.
    pub cgroup: String,
    pub current: u64,
    pub max: u64,
}

#[derive(Debug)]
pub struct Blame {
    pub id: String,
    pub culprit: String,
    pub at_fault: String,
    pub origin: String,
    /// `None` for one that was resolved.
    rank: Option<(Severity, usize)>,
}

pub fn all(core: &Core) -> Vec<Row> {
    let (model, counters) = (&core.model, &core.counters);
    let mut findings: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for finding in core.tracker.in_metrics(model.now) {
        findings.entry(finding.workload).or_default().push(finding);
    }
    let mut resolved: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for finding in core.tracker.still_blamed(model.now, BLAME_OUTLASTS_FINDING_BY) {
        resolved.entry(finding.workload).or_default().push(&finding.facts);
    }
    let labelled = |labels: [&str; 4]| Row { labels: labels.map(Into::into), ..Row::default() };
    let new_overflow = || labelled([OVERFLOW, "", "", ""]);
    let mut overflow =
        counters.closed_overflow().map(|counts| Row { counts: counts.clone(), ..new_overflow() });
    let mut rows = Vec::new();
    let is_exported = |workload: &&Workload| {
        model.config.metrics.series == Exported::All || counters.has_had_trouble(workload.id)
    };
    for workload in model.workloads.iter().filter(is_exported) {
        let tally = model.census.of(workload.id);
        let row = match counters.series(workload.id) {
            None => continue,
            Some(Series::Overflow) => overflow.get_or_insert_with(new_overflow),
            Some(Series::Own) => {
                let [namespace, pod, container] =
                    [workload.namespace(), workload.pod(), workload.container()]
                        .map(Option::unwrap_or_default);
                let mut row = labelled([&workload.cgroup, namespace, pod, container]);
                row.info = Some(info_of(workload));
                (row.has_ended, row.is_pod_gone) = (workload.ended.is_some(), workload.is_pod_gone);
                row.excuse = core.pressure.excuse_of(workload.id);
                let lasting = core.reparents.of(workload.id).filter(|recent| recent.lasting() > 0);
                row.source = top_sources(lasting.into_iter()).into_iter().next();
                if let Some(gauge) = core.pressure.of(workload.id).filter(|_| tally.is_some()) {
                    row.time_to_refusal =
                        if gauge.is_hidden { None } else { gauge.time_to_refusal };
                    row.limit = gauge.notable_limit().map(|limit| Limit {
                        cgroup: limit.cgroup.as_deref().unwrap_or_default().into(),
                        current: limit.current,
                        max: limit.max,
                    });
                }
                rows.push_mut(row)
            }
        };
        counters.counts(workload.id).inspect(|counts| row.counts.add(counts));
        tally.inspect(|tally| row.add_tally(tally));
        for (&cause, bytes) in core.orphan_memory.get(&workload.id).into_iter().flatten() {
            *row.memory.entry(cause).or_default() += bytes;
        }
        findings
            .get(&workload.id)
            .into_iter()
            .flatten()
            .for_each(|finding| row.add_finding(finding));
        for facts in resolved.get(&workload.id).into_iter().flatten() {
            row.blame
                .entry(facts.kind())
                .or_insert_with(|| Blame { rank: None, ..Blame::of(facts) });
        }
    }
    rows.extend(overflow);
    rows
}

fn info_of(workload: &Workload) -> [String; INFO_LABELS.len()] {
    let (kind, name) = workload.alert_owner().map(|owner| (owner.kind, owner.name)).unzip();
    let user = workload.user.as_ref().map(ToString::to_string);
    [
        kind,
        name,
        workload.image().map(Into::into),
        user,
        workload.unit.clone(),
        workload.template().map(Into::into),
    ]
    .map(Option::unwrap_or_default)
}

impl Row {
    fn add_tally(&mut self, tally: &Tally) {
        self.zombies = std::array::from_fn(|parentage| {
            self.zombies[parentage] + tally.counted_zombies[parentage] as u64
        });
        self.oldest_zombie = self.oldest_zombie.max(tally.oldest_zombie);
        self.orphans += tally.orphans.len() as u64;
    }

    fn add_finding(&mut self, finding: &Finding) {
        let facts = &finding.facts;
        *self.findings.entry((facts.kind(), facts.severity)).or_default() += facts.count as u64;
        if facts.leak.is_of_zombies() && facts.severity > Severity::Info {
            self.zombies_at_fault += facts.count as u64;
        }
        if self.blame.get(&facts.kind()).is_none_or(|blame| blame.rank < Some(rank(facts))) {
            self.blame.insert(facts.kind(), Blame::of(facts));
        }
    }
}

impl Blame {
    fn of(facts: &Facts) -> Self {
        let name = |who: &Option<ProcessRef>| who.as_ref().map_or("unknown", |it| &it.name).into();
        let (culprit, at_fault) = (name(&facts.culprit), name(&facts.at_fault));
        let origin =
            facts.origins.first().map_or("unknown".into(), |origin| origin.lineage.join(" > "));
        Self { id: facts.id.clone(), culprit, at_fault, origin, rank: Some(rank(facts)) }
    }
}

fn rank(facts: &Facts) -> (Severity, usize) {
    (facts.severity, facts.count)
}
