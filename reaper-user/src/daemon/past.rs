//! Reads the history and the audit log, for `reaper history` and `reaper explain`.

use std::time::Duration;

use anyhow::{Context, Result};
use reaper_core::history::{MAX_ANSWERED, Query, Search};
use reaper_core::report::{Action, History};
use reaper_core::views::{self, Focus, Past, Within};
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
        // A death of a moment ago may still be in the ring.
        self.drain().await?;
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

    pub async fn past_of(&self, within: Within<'_>, focus: &Focus) -> Past {
        let mut past = Past::default();
        if focus.pid.is_some() || focus.id.is_some() {
            match self.audited_actions_on(within, focus).await {
                Ok(actions) => past.actions = actions,
                Err(error) => past.notes.push(format!("Past actions are not shown: {error:#}.")),
            }
        }
        for query in &focus.queries {
            let search = views::begin_search(&self.core(), within, query.clone(), None);
            match self.search_history(search).await {
                Ok(history) => past.add(query, history, MAX_ACTIONS_EXPLAINED),
                Err(error) => {
                    past.history_notes = vec![format!("The history is not shown: {error:#}.")];
                }
            }
            if !past.is_empty() {
                break;
            }
        }
        past
    }

    async fn audited_actions_on(&self, within: Within<'_>, focus: &Focus) -> Result<Vec<Action>> {
        let (pid, id, scope) = (focus.pid, focus.id.clone(), within.or_scope_of(&self.core()));
        let concerned = move |action: Action| {
            let has_id = || id.as_ref() == Some(&action.plan.finding);
            let is_in_scope =
                scope.as_ref().is_none_or(|scope| is_within(&action.plan.cgroup, scope));
            // An action's own id shows it in any scope, so that a log from elsewhere can be read.
            let is_it = is_in_scope && pid.map_or_else(has_id, |pid| action.touches(pid));
            (is_it || id.as_ref() == Some(&action.id)).then_some(action)
        };
        self.search_audit_log(MAX_ACTIONS_EXPLAINED, concerned).await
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
