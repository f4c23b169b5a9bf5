//! `reaper history`, up to where the files are read.

use std::time::Duration;

use super::Within;
use crate::Core;
use crate::history::{Query, Search};
use crate::report::AnsweredBy;
use crate::workload::NO_CGROUP;

/// It has what the daemon knows. The history's files come next, the latest first.
pub fn begin_search(
    core: &Core,
    within: Within<'_>,
    mut query: Query,
    age: Option<Duration>,
) -> Search {
    let model = &core.model;
    query.within = within.or_scope_of(core);
    let keep = model.config.history.keep;
    query.since = model.calendar.timestamp(model.now).earlier_by(age.unwrap_or(keep).min(keep));
    let is_scope_unknown = query.within.as_deref() == Some(NO_CGROUP);
    let mut search = Search::new(query);
    if is_scope_unknown {
        search.notes.push("The path of --cgroup is unknown while it has no process, so nothing is shown. Give the cgroup as the target instead.".into());
    }
    if core.role == AnsweredBy::Daemon {
        let incidents = core.tracker.resolved().filter(|finding| finding.facts.is_incident());
        for finding in core.tracker.open().chain(incidents) {
            search.take_known(&finding.facts, model.workloads.get(finding.workload));
        }
        let mut groups: Vec<_> = core.deaths.kept.groups().collect();
        groups.sort_by(|(_, a), (_, b)| b.latest.time.cmp(&a.latest.time));
        for (workload, group) in groups {
            search.take_known_deaths(group, model.workloads.get(workload));
        }
        search.notes.extend(core.state_trouble().map(Into::into));
    }
    search
}
