//! Reads the history and the audit log, for `reaper history` and `reaper explain`.

use std::time::Duration;

use anyhow::{Context, Result};
use reaper_core::history::{MAX_ANSWERED, Query, Search};
use reaper_core::report::{Action, History};
use reaper_core::views::{self, Past, Within};
use reaper_core::workload::is_within;

use super::Engine;
use super::jobs::FILE_TIMEOUT;
use super::worker::Lane;
use crate::host::audit;
use crate::store;

const HISTORY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ACTIONS_EXPLAINED: usize = 20;

impl Engine {
    pub async fn history(
        &self,
        within: Within<'_>,
        target: Option<String>,
        age: Option<Duration>,
    ) -> Result<History> {
        let query = Query { target, ..Query::default() };
        let mut search = views::begin_search(&self.core(), within, query, age);
        let query = search.query().clone();
        let selected = move |action: Action| {
            let (plan, ids) = (&action.plan, [&*action.id, &action.plan.finding]);
            query.selects(&plan.cgroup, &plan.workload, None, &ids).then(|| action.shortened())
        };
        match self.search_audit_log(MAX_ANSWERED, selected).await {
            Ok(actions) => actions.into_iter().rev().for_each(|action| search.take_audited(action)),
            Err(error) => search.notes.push(format!("Some actions may be missing: {error:#}.")),
        }
        self.search_history(search).await
    }

    /// `target` is a PID, or the id of a finding or an action.
    pub async fn past_of(&self, within: Within<'_>, target: &str) -> Past {
        let query = Query { id: Some(target.into()), ..Query::default() };
        let search = views::begin_search(&self.core(), within, query, None);
        let (pid, id, scope) =
            (target.parse().ok(), target.to_owned(), search.query().within.clone());
        let concerned = move |action: Action| {
            let has_id = || action.plan.finding == id;
            let is_in_scope =
                scope.as_ref().is_none_or(|scope| is_within(&action.plan.cgroup, scope));
            // An action's own id shows it in any scope, so that a log from elsewhere can be read.
            let is_it = is_in_scope && pid.map_or_else(has_id, |pid| action.touches(pid));
            (is_it || action.id == id).then_some(action)
        };
        let mut past = Past::default();
        match self.search_audit_log(MAX_ACTIONS_EXPLAINED, concerned).await {
            Ok(actions) => past.actions = actions,
            Err(error) => past.notes.push(format!("Past actions are not shown: {error:#}.")),
        }
        // A PID in the history may have been any process's since.
        if pid.is_some() {
            return past;
        }
        match self.search_history(search).await {
            Ok(history) => past.add(history, MAX_ACTIONS_EXPLAINED),
            Err(error) => {
                past.history_notes.push(format!("Past findings are not shown: {error:#}."))
            }
        }
        past
    }

    async fn search_audit_log(
        &self,
        most: usize,
        keep: impl Fn(Action) -> Option<Action> + Send + 'static,
    ) -> Result<Vec<Action>> {
        let path = self.core().model.config.enforce.audit_log.clone();
        let search = move || audit::search(&path, most, keep);
        let found = self.control.run(Lane::AuditRead, FILE_TIMEOUT, search).await;
        found.context("the audit log does not respond")?
    }

    async fn search_history(&self, mut search: Search) -> Result<History> {
        let (folder, source) = (self.state_dir.clone(), self.core().role());
        let read =
            move || store::search_history(&folder, &mut search).map(|()| search.finish(source));
        let history = self.readers.run(Lane::StateRead, HISTORY_TIMEOUT, read).await;
        history.context("the state folder does not respond")?
    }
}
