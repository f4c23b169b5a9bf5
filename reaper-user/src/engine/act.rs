//! Carries out a plan, for a person or for a rule: the audit record first, then the action.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;

use super::{Depth, Engine};
use crate::clock::Moment;
use crate::config::Mode;
use crate::enforce::collect::{self, Left};
use crate::enforce::handle::{Handle, Identity};
use crate::enforce::plan::{self, Authority, Mandate, Planned};
use crate::enforce::terminate::Termination;
use crate::enforce::{audit, guards};
use crate::kernel::Source;
use crate::report::{self, Action, ActionKind, ActionResult, Happening, Spared};
use crate::workload::is_within;

const AUDIT_PATIENCE: Duration = Duration::from_secs(10);
const COLLECT_PATIENCE: Duration = Duration::from_secs(600);
/// A namespace's init is never signalled, but most exit soon after their children.
const INIT_PATIENCE: Duration = Duration::from_secs(1);

/// What a person asked for.
pub struct Order {
    pub finding: String,
    pub force: bool,
    /// `None` only asks for the plan.
    pub approved: Option<Approval>,
    /// Only a finding at or below this cgroup.
    pub within: Option<String>,
    pub caller_pid: u32,
    pub caller_uid: u32,
}

/// The plan that a person agreed to. It is made anew before it is carried out, within these bounds.
#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub roots: Vec<Identity>,
    pub spared: Vec<u32>,
}

impl Engine {
    pub async fn clean(&self, order: Order) -> Result<Action> {
        let _turn = self.acting.lock().await;
        self.review(Depth::Fresh).await?;
        let own = guards::with_ancestors(&[std::process::id(), order.caller_pid]);
        let authority = Authority::Hand { force: order.force };
        let only = order.approved.as_ref().map(|approval| &approval.roots[..]);
        let mandate = Mandate { authority, own: &own, only };
        let mut planned = {
            let state = self.state.borrow();
            let holding =
                |id: &str| state.tracker.holding().find(|finding| finding.report.id == id);
            let is_visible =
                |cgroup| order.within.as_ref().is_none_or(|within| is_within(cgroup, within));
            let known = state
                .tracker
                .open()
                .chain(state.tracker.resolved())
                .find(|one| one.report.id == order.finding);
            let known = known.filter(|finding| is_visible(&finding.report.cgroup));
            let known = known.with_context(|| super::views::no_such_finding(&order.finding))?;
            // PID pressure is relieved by cleaning what holds the PIDs.
            match holding(known.report.caused_by.as_ref().unwrap_or(&order.finding)) {
                Some(finding) => plan::make(&state.model.scene(), finding, &mandate),
                None => Planned::refusal(known, "nothing is left of it"),
            }
        };
        if let Some(approval) = &order.approved {
            planned.keep_promise(&approval.spared);
        }
        if let Some((adopter, _)) =
            planned.collection.as_ref().filter(|_| planned.plan.refusal.is_none())
        {
            planned.plan.refusal =
                collect::check(*adopter).err().map(|refusal| refusal.to_string());
        }
        let mut action = Action::of(
            planned.plan.clone(),
            format!("hand (uid {})", order.caller_uid),
            order.force,
        );
        if action.result == ActionResult::DryRun && order.approved.is_some() {
            self.carry_out(&mut action, &planned, &own).await;
            if action.error.is_none() {
                action.survivors.extend(still_there(&planned).await);
            }
            self.conclude(&mut action, &planned).await;
        }
        Ok(action)
    }

    /// Starts on whatever the rules call for, unless an action is under way.
    pub(super) fn apply_policy(self: &Rc<Self>) {
        let has_rules = {
            let state = self.state.borrow();
            let enforce = &state.model.config.enforce;
            state.role == report::Source::Daemon
                && enforce.mode != Mode::Off
                && enforce.rules().next().is_some()
        };
        if has_rules && self.acting.try_lock().is_ok() && self.choose().is_some() {
            let engine = self.clone();
            spawn_local(async move { super::report(engine.enforce().await) });
        }
    }

    fn choose(&self) -> Option<(usize, Planned)> {
        let state = &mut *self.state.borrow_mut();
        let (scene, enforce) = (state.model.scene(), &state.model.config.enforce);
        let own = || guards::with_ancestors(&[std::process::id()]);
        let verdict =
            self.policy.borrow_mut().choose(&scene, enforce, state.tracker.holding(), own);
        for (finding, note) in verdict.notes {
            log::info!("{finding}: {note}");
            state.tracker.note_action(&finding, note, None);
        }
        verdict.chosen
    }

    async fn enforce(&self) -> Result<()> {
        loop {
            let _turn = self.acting.lock().await;
            self.review(Depth::Fresh).await?;
            let Some((rule, planned)) = self.choose() else { return Ok(()) };
            let mut action = Action::of(planned.plan.clone(), format!("rule {rule}"), false);
            let mode = self.state.borrow().model.config.enforce.mode;
            if mode == Mode::On {
                self.carry_out(
                    &mut action,
                    &planned,
                    &guards::with_ancestors(&[std::process::id()]),
                )
                .await;
            }
            self.conclude(&mut action, &planned).await;
            self.policy.borrow_mut().note(&planned, action.result, Moment::now());
        }
    }

    async fn carry_out(&self, action: &mut Action, planned: &Planned, own: &[u32]) {
        action.result = ActionResult::Started;
        let outcome = match self.record(action).await {
            Err(error) => Err(error.context("nothing was touched")),
            Ok(()) => {
                self.publish(action);
                self.state
                    .borrow_mut()
                    .tracker
                    .note_action_begun(&action.plan.finding, Moment::now());
                match &planned.collection {
                    Some((adopter, zombies)) => {
                        self.collect(action, planned, *adopter, zombies.clone()).await
                    }
                    None => self.terminate(action, planned, own).await,
                }
            }
        };
        action.error = outcome.err().map(|error| format!("{error:#}"));
    }

    async fn conclude(&self, action: &mut Action, planned: &Planned) {
        let now = Moment::now();
        action.time = now.rfc3339();
        action.result = match (&action.error, action.survivors.len()) {
            _ if action.result == ActionResult::DryRun => ActionResult::DryRun,
            (Some(_), _) if action.freed.is_empty() => ActionResult::Failed,
            (None, 0) => ActionResult::Done,
            _ => ActionResult::Incomplete,
        };
        if let Err(error) = self.record(action).await
            && action.error.is_none()
        {
            log::error!("action {} has no last record: {error:#}", action.id);
        }
        self.publish(action);
        let state = &mut *self.state.borrow_mut();
        let kind = action.plan.action.unwrap_or(ActionKind::Terminate);
        state.model.world.ledger.count_action(planned.workload, kind, action.result);
        let line = format!("{} {action}", action.time);
        state.tracker.note_action(
            &action.plan.finding,
            line,
            (!action.freed.is_empty()).then_some(now),
        );
    }

    fn publish(&self, action: &Action) {
        let about = (action.plan.cgroup.clone(), action.plan.workload.clone());
        let happening = Happening::Action { action: Box::new(action.clone()) };
        self.state.borrow_mut().model.world.feed.publish(Moment::now(), Some(about), happening);
    }

    async fn record(&self, action: &Action) -> Result<()> {
        let (path, action) =
            (self.state.borrow().model.config.enforce.audit_log.clone(), action.clone());
        let written =
            self.workers.actions.run(AUDIT_PATIENCE, move || audit::append(&path, &action)).await;
        written.context("the audit log does not respond")?
    }

    /// The latest record of each action in the audit log's tail.
    pub async fn past_actions(
        &self,
        keep: impl Fn(&Action) -> bool + Send + 'static,
    ) -> Vec<Action> {
        let path = self.state.borrow().model.config.enforce.audit_log.clone();
        self.workers
            .actions
            .run(AUDIT_PATIENCE, move || audit::search(&path, keep))
            .await
            .unwrap_or_default()
    }

    async fn terminate(&self, action: &mut Action, planned: &Planned, own: &[u32]) -> Result<()> {
        let mut termination = {
            let model = &mut self.state.borrow_mut().model;
            Termination::begin(
                &mut model.table,
                &model.facts,
                planned,
                own,
                model.config.enforce.term_grace,
            )
        };
        let outcome = loop {
            let pause = {
                let state = &mut *self.state.borrow_mut();
                let is_overdue = termination.check_the_time();
                state.drain();
                // Without events, only a snapshot shows that a member has forked or moved.
                let lacks_events =
                    matches!(state.source, Source::Proc(_)) || state.model.table.is_in_gap();
                if (is_overdue || lacks_events)
                    && let Err(error) = state.snapshot()
                {
                    break Err(error);
                }
                let pardoned = termination.sort_out(&state.model.scene());
                state.model.table.pardon(&pardoned);
                termination.step(&state.model.table)
            };
            match pause {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(pause) => tokio::time::sleep(pause).await,
                None => break Ok(()),
            }
        };
        termination.end(&mut self.state.borrow_mut().model.table, action);
        outcome
    }

    async fn collect(
        &self,
        action: &mut Action,
        planned: &Planned,
        adopter: Identity,
        zombies: Vec<Identity>,
    ) -> Result<()> {
        let expect_reaps = |keys: &mut dyn Iterator<Item = _>, is_expected| {
            keys.for_each(|key| self.state.borrow_mut().model.table.expect_reap(key, is_expected));
        };
        expect_reaps(&mut planned.targets.iter().copied(), true);
        let outcome = self
            .workers
            .actions
            .run(COLLECT_PATIENCE, move || collect::collect(adopter, &zombies))
            .await;
        let outcome =
            outcome.context("the helper has not finished")?.map_err(|refusal| anyhow!("{refusal}"));
        let left: std::collections::HashMap<_, _> = match &outcome {
            Ok(outcome) => outcome.left.iter().copied().collect(),
            Err(_) => {
                action.plan.zombies.iter().map(|zombie| (zombie.pid, Left::NotReached)).collect()
            }
        };
        for (zombie, &key) in action.plan.zombies.iter().zip(&planned.targets) {
            match left.get(&zombie.pid) {
                None => action.freed.push(zombie.clone()),
                Some(why) => {
                    expect_reaps(&mut [key].into_iter(), false);
                    if *why != Left::Gone {
                        action
                            .survivors
                            .push(Spared { process: zombie.clone(), reason: why.to_string() });
                    }
                }
            }
        }
        let outcome = outcome?;
        action.longest_pause_ms = Some(outcome.longest_pause.as_micros() as f64 / 1000.0);
        outcome.cut_short.map_or(Ok(()), |refusal| Err(anyhow!("{refusal}")))
    }
}

/// What the plan spared of the finding, and the action has not taken along.
async fn still_there(planned: &Planned) -> Vec<Spared> {
    let (deadline, of_zombies) = (Moment::now() + INIT_PATIENCE, planned.collection.is_some());
    let is_there = |identity| match Handle::open(identity) {
        Ok(handle) => handle.is_some_and(|handle| of_zombies || !handle.has_exited()),
        Err(_) => true,
    };
    let left = || planned.remainder.iter().filter(|&&(identity, _)| is_there(identity));
    while !of_zombies && Moment::now() < deadline && left().any(|(_, one)| one.process.ns_pid == 1)
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    left().map(|(_, one)| one.clone()).collect()
}
