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
    // The folder can have entries from a daemon that had another --cgroup.
    query.within = within.0.map(Into::into).or_else(|| model.workloads.scope_filter());
    let keep = model.config.history.keep;
    query.since = model.calendar.timestamp(model.now).earlier_by(age.unwrap_or(keep).min(keep));
    let is_scope_unknown = query.within.as_deref() == Some(NO_CGROUP);
    let mut search = Search::new(query);
    if is_scope_unknown {
        search.notes.push("The path of --cgroup is unknown while it has no process, so nothing is shown. Give the cgroup as the target instead.".into());
    }
    if core.role == AnsweredBy::Daemon {
        for finding in core.tracker.open() {
            search.take_known(&finding.facts, model.workloads.get(finding.workload));
        }
        search.notes.extend(core.state_trouble().map(Into::into));
    }
    search
}
