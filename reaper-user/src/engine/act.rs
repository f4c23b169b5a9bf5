//! Carries out a plan, for a person or for a rule: the audit record first, then the action.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;

use super::reload::Stop;
use super::worker::Lane;
use super::{Depth, Engine};
use crate::clock::Moment;
use crate::config::Mode;
use crate::enforce::ancestors::with_ancestors;
use crate::enforce::audit;
use crate::enforce::collect::{self, Left};
use crate::enforce::handle::Identity;
use crate::enforce::plan::{self, Authority, Mandate, Planned};
use crate::enforce::terminate::Termination;
use crate::lineage::Key;
use crate::report::{self, Action, ActionKind, ActionResult, Happening, Spared};
use crate::workload::is_within;

/// For the audit log, and for `/proc`.
const FILE_TIMEOUT: Duration = Duration::from_secs(10);
const COLLECT_TIMEOUT: Duration = Duration::from_secs(600);
/// A namespace's init is never signalled, but most exit soon after their children.
const INIT_TIMEOUT: Duration = Duration::from_secs(1);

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
        let own = self.own_pids(order.caller_pid).await?;
        let _turn = self.acting.lock().await;
        self.review(Depth::Fresh).await?;
        let stop = self.reloads.watch_action(None);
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
        if let Some(&(adopter, _)) =
            planned.collection.as_ref().filter(|_| planned.plan.refusal.is_none())
        {
            let check = move || collect::check(adopter).err().map(|refusal| refusal.to_string());
            let checked = self.readers.run(Lane::Adopter(adopter.pid), FILE_TIMEOUT, check).await;
            let stuck = || Some("the adopter is stuck: its files in /proc do not answer".into());
            planned.plan.refusal = checked.unwrap_or_else(stuck);
        }
        let mut action = Action::of(
            planned.plan.clone(),
            format!("hand (uid {})", order.caller_uid),
            order.force,
        );
        if action.result == ActionResult::DryRun && order.approved.is_some() {
            self.carry_out(&mut action, &planned, own, &stop).await;
            if action.error.is_none() {
                action.survivors.extend(self.still_there(&planned).await);
            }
            self.conclude(&mut action, &planned, &stop).await;
        }
        Ok(action)
    }

    /// reaper, the process that asked if it is not 0, and their ancestors.
    async fn own_pids(&self, caller: u32) -> Result<FxHashSet<u32>> {
        let read = move || with_ancestors(&[std::process::id(), caller]);
        let own = self.control.run(Lane::Ancestors, FILE_TIMEOUT, read).await;
        own.context("cannot list reaper's own ancestors, so nothing is signalled")?
    }

    /// Starts on whatever the rules call for, unless an action is under way.
    pub(super) async fn apply_policy(self: &Rc<Self>) -> Result<()> {
        let has_work = {
            let state = self.state.borrow();
            let enforce = &state.model.config.enforce;
            state.role == report::Source::Daemon
                && enforce.mode != Mode::Off
                && enforce.rules().next().is_some()
                && state.tracker.holding().any(|finding| !finding.trees.is_empty())
        };
        if !has_work || self.acting.try_lock().is_err() {
            return Ok(());
        }
        if self.choose(&self.own_pids(0).await?).is_some() {
            let engine = self.clone();
            spawn_local(async move { super::report(engine.enforce().await) });
        }
        Ok(())
    }

    fn choose(&self, own: &FxHashSet<u32>) -> Option<(usize, Planned)> {
        let state = &mut *self.state.borrow_mut();
        let (scene, enforce) = (state.model.scene(), &state.model.config.enforce);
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
            let own = self.own_pids(0).await?;
            self.review(Depth::Fresh).await?;
            let Some((rule, planned)) = self.choose(&own) else { return Ok(()) };
            let mut action = Action::of(planned.plan.clone(), format!("rule {rule}"), false);
            let (mode, stop) = {
                let enforce = &self.state.borrow().model.config.enforce;
                (enforce.mode, self.reloads.watch_action(enforce.rules().nth(rule - 1)))
            };
            if mode == Mode::On {
                self.carry_out(&mut action, &planned, own, &stop).await;
            }
            self.conclude(&mut action, &planned, &stop).await;
            self.policy.borrow_mut().note(&planned, action.result, Moment::now());
        }
    }

    async fn carry_out(
        &self,
        action: &mut Action,
        planned: &Planned,
        own: FxHashSet<u32>,
        stop: &Stop,
    ) {
        action.result = ActionResult::Started;
        let outcome = match &planned.collection {
            Some((adopter, zombies)) => {
                self.collect(action, planned, *adopter, zombies, stop).await
            }
            None => self.end_trees(action, planned, own, stop).await,
        };
        let outcome = match stop.get() {
            Some(reason) if !action.survivors.is_empty() => {
                Err(anyhow!("stopped, because {reason}"))
            }
            _ => outcome,
        };
        action.error = outcome.err().map(|error| format!("{error:#}"));
    }

    /// Nothing may be touched unless this succeeds.
    async fn announce(&self, action: &Action) -> Result<()> {
        self.record(action).await.context("nothing was touched")?;
        self.publish(action);
        self.state.borrow_mut().tracker.note_action_begun(&action.plan.finding, Moment::now());
        Ok(())
    }

    async fn conclude(&self, action: &mut Action, planned: &Planned, stop: &Stop) {
        let now = Moment::now();
        action.time = now.rfc3339();
        action.result = match (&action.error, action.survivors.len()) {
            _ if action.result == ActionResult::DryRun => ActionResult::DryRun,
            (_, 1..) if stop.get().is_some() => ActionResult::Incomplete,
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
        let append = move || audit::append(&path, &action);
        let written = self.control.run(Lane::AuditWrite, FILE_TIMEOUT, append).await;
        written.context("the audit log does not respond")?
    }

    /// The latest record of each action in the audit log's tail.
    pub async fn past_actions(
        &self,
        keep: impl Fn(&Action) -> bool + Send + 'static,
    ) -> Result<Vec<Action>> {
        let path = self.state.borrow().model.config.enforce.audit_log.clone();
        let search = move || audit::search(&path, keep);
        let found = self.control.run(Lane::AuditRead, FILE_TIMEOUT, search).await;
        found.context("the audit log does not respond")?
    }

    async fn end_trees(
        &self,
        action: &mut Action,
        planned: &Planned,
        own: FxHashSet<u32>,
        stop: &Stop,
    ) -> Result<()> {
        // Before the record is written, so that what the members fork meanwhile is followed too.
        let mut termination = {
            let model = &mut self.state.borrow_mut().model;
            let grace = model.config.enforce.term_grace;
            Termination::begin(&mut model.table, &model.facts, planned, own, grace)
        };
        if let Err(error) = self.announce(action).await {
            self.state.borrow_mut().model.table.unfollow_all();
            return Err(error);
        }
        let outcome = self.terminate(&mut termination, stop).await;
        termination.end(&mut self.state.borrow_mut().model.table, action);
        outcome
    }

    async fn collect(
        &self,
        action: &mut Action,
        planned: &Planned,
        adopter: Identity,
        zombies: &[Identity],
        stop: &Stop,
    ) -> Result<()> {
        self.announce(action).await?;
        let expect_reaps = |keys: &mut dyn Iterator<Item = _>, is_expected| {
            keys.for_each(|key| self.state.borrow_mut().model.table.expect_reap(key, is_expected));
        };
        expect_reaps(&mut planned.targets.iter().copied(), true);
        let (zombies, stop) = (zombies.to_vec(), stop.clone());
        let work = move || match stop.get() {
            Some(_) => Err(collect::Refusal::Interrupted),
            None => collect::collect(adopter, &zombies, || stop.get().is_some()),
        };
        let outcome = self.control.run(Lane::Adopter(adopter.pid), COLLECT_TIMEOUT, work).await;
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

    /// What the plan spared of the finding, and the action has not taken along.
    async fn still_there(&self, planned: &Planned) -> Vec<Spared> {
        let (deadline, of_zombies) = (Moment::now() + INIT_TIMEOUT, planned.collection.is_some());
        let is_there = |key: Key| {
            self.state.borrow().model.table.get(key).is_some_and(|process| {
                let is_present = process.is_watched() && !process.is_missing();
                process.is_outside() || (is_present && (of_zombies || process.ending.is_none()))
            })
        };
        let left = || planned.remainder.iter().filter(|&&(key, _)| is_there(key));
        while left().next().is_some() {
            super::report(self.state.borrow_mut().catch_up_to(Moment::now()));
            let awaits_init = !of_zombies && left().any(|(_, one)| one.process.ns_pid == 1);
            if !awaits_init || Moment::now() >= deadline {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        left().map(|(_, one)| one.clone()).collect()
    }
}
