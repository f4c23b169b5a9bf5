//! Chooses the next action, one at a time: what a person has ordered, or what a rule calls for.
//! Each is planned on a fresh review, with a fresh list of reaper's own ancestors.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::Core;
use super::acting::{Acting, Cause};
use super::review::Waiter;
use super::schedule::Timer;
use crate::config::Mode;
use crate::diagnose::{Finding, SHORTEST_WATCH};
use crate::enforce::guards::Authority;
use crate::enforce::outlook;
use crate::enforce::plan::{self, PlanRequest, Planned};
use crate::enforce::policy::Policy;
use crate::input::{Order, Ticket};
use crate::output::Output;
use crate::report::{AnsweredBy, no_such_finding};
use crate::workload::is_within;

#[derive(Default)]
pub struct Actions {
    pub policy: Policy,
    pub is_stopping: bool,
    pub acting: Option<Box<Acting>>,
    preparing: Option<Preparing>,
    /// The daemon and its ancestors, as last listed for the rules.
    own: FxHashSet<u32>,
    /// Each client of the control socket has one at most.
    queue: VecDeque<Request>,
}

enum Request {
    Order(Ticket, Order),
    /// Unless it is likely that they act, that is checked before a review is spent on them.
    Rules {
        are_likely_to_act: bool,
    },
}

struct Preparing {
    request: Request,
    own: FxHashSet<u32>,
    watch: WatchForOrder,
}

/// A person's order waits once for the watch on its trees.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WatchForOrder {
    NotNeededYet,
    UnderWay,
    Over,
}

impl Core {
    /// Whether an action has begun that has yet to write its last record.
    pub fn is_acting(&self) -> bool {
        self.actions.acting.is_some()
    }

    pub(super) fn add_outlook(&self, findings: &mut [Finding]) {
        let policy = (self.role == AnsweredBy::Daemon).then_some(&self.actions.policy);
        outlook::describe(&self.model, policy, &self.actions.own, findings);
    }

    pub(super) fn on_order(&mut self, ticket: Ticket, order: Order) {
        self.actions.queue.push_back(Request::Order(ticket, order));
    }

    pub(super) fn give_rules_a_turn(&mut self) {
        let (actions, enforce) = (&mut self.actions, &self.model.config.enforce);
        let is_idle =
            actions.acting.is_none() && actions.preparing.is_none() && actions.queue.is_empty();
        let has_work = self.role == AnsweredBy::Daemon
            && enforce.mode != Mode::Off
            && enforce.rules().next().is_some()
            && self.tracker.current().any(|finding| !finding.trees.is_empty());
        if is_idle && has_work {
            actions.queue.push_back(Request::Rules { are_likely_to_act: false });
        }
    }

    pub(super) fn give_rules_another_turn(&mut self) {
        self.actions.queue.push_back(Request::Rules { are_likely_to_act: true });
    }

    /// Says whether there was a step to take.
    pub(super) fn advance_action(&mut self) -> bool {
        if self.actions.acting.is_some() {
            return self.advance_acting();
        }
        if let Some(preparing) = &mut self.actions.preparing
            && preparing.watch == WatchForOrder::UnderWay
            && !self.timers.is_set(Timer::Action)
        {
            preparing.watch = WatchForOrder::Over;
            self.ask_for_review(Waiter::Action);
            return true;
        }
        if self.actions.preparing.is_some() || self.actions.is_stopping {
            return false;
        }
        let Some(request) = self.actions.queue.pop_front() else { return false };
        let caller = match &request {
            Request::Order(_, order) => order.caller_pid,
            Request::Rules { .. } => 0,
        };
        self.outputs.push_back(Output::ListOwnPids { caller });
        self.actions.preparing =
            Some(Preparing { request, own: <_>::default(), watch: WatchForOrder::NotNeededYet });
        true
    }

    pub(super) fn on_own_pids(&mut self, own: Result<FxHashSet<u32>, String>) {
        let Some(Preparing { request, watch, .. }) = self.actions.preparing.take() else { return };
        let own = match own {
            Ok(own) => own,
            Err(error) => return self.give_up(request, error),
        };
        if matches!(request, Request::Rules { .. }) {
            self.actions.own.clone_from(&own);
        }
        let needs_check = matches!(request, Request::Rules { are_likely_to_act: false });
        if needs_check && self.choose_by_rules(&own).is_none() {
            return;
        }
        self.actions.preparing = Some(Preparing { request, own, watch });
        self.ask_for_review(Waiter::Action);
    }

    pub(super) fn on_reviewed_for_action(&mut self, outcome: Result<(), String>) {
        let Some(Preparing { request, own, watch }) = self.actions.preparing.take() else { return };
        if let Err(error) = outcome {
            return self.give_up(request, error);
        }
        if self.actions.is_stopping {
            return self.give_up(request, "the daemon is stopping, so no action begins".into());
        }
        match request {
            Request::Order(ticket, order) => match self.plan_order(&order, &own) {
                Ok(planned) if planned.needs_longer_watch && watch != WatchForOrder::Over => {
                    let (request, watch) = (Request::Order(ticket, order), WatchForOrder::UnderWay);
                    self.actions.preparing = Some(Preparing { request, own, watch });
                    self.timers.set(Timer::Action, self.model.now + SHORTEST_WATCH);
                }
                Ok(planned) => self.begin_action(Cause::Person(ticket, order), planned, own),
                Err(error) => self.outputs.push_back(Output::Cleaned(ticket, Err(error))),
            },
            Request::Rules { .. } => {
                let Some((number, planned)) = self.choose_by_rules(&own) else { return };
                let Some(rule) = self.model.config.enforce.rules().nth(number - 1) else { return };
                self.begin_action(Cause::Rule(number, Box::new(rule.clone())), planned, own);
            }
        }
    }

    fn give_up(&mut self, request: Request, error: String) {
        match request {
            Request::Order(ticket, _) => {
                self.outputs.push_back(Output::Cleaned(ticket, Err(error)))
            }
            Request::Rules { .. } if self.actions.is_stopping => {}
            Request::Rules { .. } => log::error!("{error}"),
        }
    }

    fn choose_by_rules(&mut self, own: &FxHashSet<u32>) -> Option<(usize, Planned)> {
        let verdict = self.actions.policy.choose(&self.model, self.tracker.current(), own);
        for (finding, note) in verdict.notes {
            log::info!("{finding}: {note}");
            self.tracker.add_to_history(&finding, note);
        }
        verdict.chosen
    }

    fn plan_order(&self, order: &Order, own: &FxHashSet<u32>) -> Result<Planned, String> {
        let plan = |finding: &Finding| {
            let request = PlanRequest {
                authority: Authority::Hand { force: order.force, app_adopter: order.app_adopter },
                own,
                only: order.approved.as_ref().map(|approval| &approval.roots[..]),
            };
            let mut planned = plan::make(&self.model, finding, &request);
            order.approved.iter().for_each(|approval| planned.keep_promise(&approval.spared));
            // The file may have a new ignore entry.
            if let Some(error) = &self.reload.error {
                planned.plan.refusal =
                    Some(format!("the daemon could not reload its file: {error}"));
            }
            planned
        };
        if let Ok(pid) = order.finding.parse() {
            let mut picked = Finding::of_orphan(&self.model, pid, order.within.as_deref())?;
            // So that a finding with this tree in it learns of the action.
            let has_it =
                |one: &&Finding| one.trees.iter().any(|tree| tree.root() == picked.trees[0].root());
            if let Some(finding) = self.tracker.current().find(has_it) {
                picked.facts.id = finding.facts.id.clone();
            }
            return Ok(plan(&picked));
        }
        let is_it = |finding: &&Finding| {
            finding.facts.id == order.finding
                && order
                    .within
                    .as_ref()
                    .is_none_or(|within| is_within(&finding.facts.cgroup, within))
        };
        let named = self.tracker.open().chain(self.tracker.resolved()).find(is_it);
        let named = named.ok_or_else(|| no_such_finding(&order.finding))?;
        // PID pressure is relieved by cleaning what uses the PIDs.
        let id = named.facts.caused_by().unwrap_or(&order.finding);
        let finding = self.tracker.current().find(|finding| finding.facts.id == id);
        Ok(finding.map_or_else(|| Planned::refusal(named, "nothing is left of it"), plan))
    }
}
