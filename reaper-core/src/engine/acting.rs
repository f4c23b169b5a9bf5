//! Carries out a plan: the first audit record, the action, and the last record.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Core;
use super::schedule::Timer;
use super::signalling::Signalling;
use crate::config::{Config, Mode, Rule};
use crate::diagnose::can_be_made_to_collect;
use crate::enforce::plan::Planned;
use crate::enforce::terminate::Termination;
use crate::finding::Offer;
use crate::ids::{Key, WorkloadId};
use crate::input::{Collection, Order, Ticket};
use crate::output::Output;
use crate::report::{Action, ActionKind, ActionResult, EventKind, HeldPids, Spared};
use crate::time::Moment;

/// A namespace's init is never signalled, but most exit soon after their children.
const INIT_TIMEOUT: Duration = Duration::from_secs(1);
const INIT_POLL: Duration = Duration::from_millis(20);

const MAX_RECENT: usize = 256;

/// One that has ended, for the Event about it.
pub struct RecentAction {
    pub at: Moment,
    pub workload: WorkloadId,
    pub finding: String,
    pub kind: ActionKind,
    pub result: ActionResult,
    pub by: String,
    pub outcome: String,
}

pub enum Cause {
    Person(Ticket, Order),
    /// With its number, from 1.
    Rule(usize, Box<Rule>),
}

pub struct Acting {
    cause: Cause,
    planned: Planned,
    action: Action,
    own: FxHashSet<u32>,
    /// Why it must send no further signal.
    stop: Option<&'static str>,
    phase: Phase,
}

enum Phase {
    CheckingAdopter,
    /// The table already follows the members, so what they fork meanwhile is not missed.
    WritingFirstRecord(Option<Box<Termination>>),
    Signalling(Box<Signalling>),
    Collecting,
    /// For a person, who is told what is left of the finding.
    CountingRemainder {
        deadline: Moment,
        is_table_current: bool,
    },
    WritingLastRecord,
}

impl Core {
    pub(super) fn signalling(&mut self) -> Option<&mut Signalling> {
        match &mut self.actions.acting.as_mut()?.phase {
            Phase::Signalling(state) => Some(state),
            _ => None,
        }
    }

    pub(super) fn begin_action(&mut self, cause: Cause, planned: Planned, own: FxHashSet<u32>) {
        let (by, forced) = match &cause {
            Cause::Person(_, order) => (format!("hand (uid {})", order.caller_uid), order.force),
            Cause::Rule(number, _) => (format!("rule {number}"), false),
        };
        let action =
            Action::of(planned.plan.clone(), by, forced, self.model.now, self.model.calendar);
        let acting =
            Acting { cause, planned, action, own, stop: None, phase: Phase::CheckingAdopter };
        match acting.planned.collection {
            Some((adopter, _)) if acting.planned.plan.refusal.is_none() => {
                self.outputs.push_back(Output::CheckAdopter(adopter));
                self.actions.acting = Some(Box::new(acting));
            }
            _ => self.act_if_allowed(Box::new(acting)),
        }
    }

    pub(super) fn on_adopter_checked(&mut self, outcome: Result<(), String>) {
        let Some(mut acting) = self.actions.acting.take() else { return };
        if let Err(refusal) = outcome {
            acting.action.plan.refusal = Some(refusal);
            acting.action.result = ActionResult::Refused;
        }
        self.act_if_allowed(acting);
    }

    fn act_if_allowed(&mut self, mut acting: Box<Acting>) {
        let is_refused = acting.action.result == ActionResult::Refused;
        match &acting.cause {
            Cause::Person(ticket, order) if is_refused || order.approved.is_none() => {
                return self
                    .outputs
                    .push_back(Output::Cleaned(*ticket, Ok(Box::new(acting.action))));
            }
            Cause::Rule(..) if self.model.config.enforce.mode != Mode::On => {
                return self.write_last_record(acting);
            }
            Cause::Person(..) | Cause::Rule(..) => {}
        }
        let termination = acting.planned.collection.is_none().then(|| {
            let (model, own) = (&mut self.model, std::mem::take(&mut acting.own));
            let grace = model.config.enforce.term_grace;
            Box::new(Termination::begin(
                std::mem::take(&mut acting.planned.permits),
                model,
                &acting.planned,
                own,
                grace,
            ))
        });
        acting.action.result = ActionResult::Started;
        acting.phase = Phase::WritingFirstRecord(termination);
        self.outputs.push_back(Output::Audit(Box::new(acting.action.clone())));
        self.actions.acting = Some(acting);
    }

    pub(super) fn on_audited(&mut self, outcome: Result<(), String>) {
        let Some(mut acting) = self.actions.acting.take() else { return };
        let Phase::WritingFirstRecord(termination) = &mut acting.phase else {
            return self.end_action(*acting, outcome);
        };
        let termination = termination.take();
        if let Err(error) = outcome {
            self.model.table.unfollow_all();
            return self.end_work(acting, Some(format!("nothing was touched: {error}")));
        }
        self.announce(&acting);
        self.tracker.note_action_begun(&acting.action.plan.finding);
        if let Some(termination) = termination {
            acting.phase =
                Phase::Signalling(Box::new(Signalling::new(*termination, self.model.now)));
        } else if let Some((adopter, zombies)) = acting.planned.collection.clone() {
            if let Some(reason) = acting.stop {
                return self.end_work(acting, Some(format!("stopped, because {reason}")));
            }
            self.outputs.push_back(Output::Collect { adopter, zombies });
            acting.phase = Phase::Collecting;
        }
        self.actions.acting = Some(acting);
    }

    pub(super) fn on_collected(&mut self, outcome: Result<Collection, String>) {
        let Some(mut acting) = self.actions.acting.take() else { return };
        let collection = match outcome {
            Ok(collection) => collection,
            Err(error) => return self.end_work(acting, Some(error)),
        };
        let action = &mut acting.action;
        let mut left: FxHashMap<_, _> = collection.left.into_iter().collect();
        for zombie in &action.plan.zombies {
            let Some(reason) = left.remove(&zombie.pid) else {
                action.freed.push(zombie.clone());
                continue;
            };
            action
                .survivors
                .extend(reason.map(|reason| Spared { process: zombie.clone(), reason }));
        }
        action.longest_pause_ms =
            collection.longest_pause.map(|one| one.as_micros() as f64 / 1000.0);
        self.end_work(acting, collection.error);
    }

    pub(super) fn stop_action_unless_allowed_by(&mut self, new: &Config) {
        let Some(acting) = &mut self.actions.acting else { return };
        let rule = match &acting.cause {
            Cause::Rule(_, rule) => Some(&**rule),
            Cause::Person(..) => None,
        };
        acting.stop = acting.stop.or(self.model.config.why_stop_for(new, rule));
        if acting.stop.is_some() && matches!(acting.phase, Phase::Collecting) {
            self.outputs.push_back(Output::StopCollecting);
        }
    }

    /// Says whether there was a step to take.
    pub(super) fn advance_acting(&mut self) -> bool {
        let is_ready = |acting: &mut Box<Acting>| match &acting.phase {
            _ if self.timers.is_set(Timer::Action) => false,
            Phase::Signalling(signalling) => signalling.is_ready(self.reload.is_under_way),
            Phase::CountingRemainder { .. } => true,
            _ => false,
        };
        let Some(mut acting) = self.actions.acting.take_if(is_ready) else { return false };
        match std::mem::replace(&mut acting.phase, Phase::WritingLastRecord) {
            Phase::Signalling(mut signalling) => {
                let Some(outcome) = self.signal_step(&mut signalling, acting.stop.is_some()) else {
                    acting.phase = Phase::Signalling(signalling);
                    self.actions.acting = Some(acting);
                    return true;
                };
                self.outputs.push_back(Output::OpenProcesses(Vec::new()));
                signalling.termination.end(&mut self.model.table, &mut acting.action);
                if !acting.action.freed.is_empty() {
                    acting.action.held = self.pids_held_after(&acting.planned);
                }
                self.end_work(acting, outcome.err());
            }
            Phase::CountingRemainder { deadline, is_table_current } => {
                self.count_remainder(acting, deadline, is_table_current);
            }
            _ => self.actions.acting = Some(acting),
        }
        true
    }

    fn pids_held_after(&self, planned: &Planned) -> Option<HeldPids> {
        let model = &self.model;
        let adopter =
            model.table.get(planned.deaf_adopter?).filter(|adopter| adopter.ending.is_none())?;
        let finding = model.id_of_unreaped(model.workloads.get(planned.workload)?, adopter);
        let offer = if adopter.is_init() { Offer::Plain } else { Offer::Force };
        let can_collect = can_be_made_to_collect(adopter)
            && model.config.access.refusal(ActionKind::Collect).is_none();
        Some(HeldPids {
            adopter: adopter.into(),
            command: can_collect.then(|| offer.command(&finding)),
            after_seconds: model.config.observe.zombie_grace.as_secs_f64().ceil() as u64,
        })
    }

    fn end_work(&mut self, mut acting: Box<Acting>, error: Option<String>) {
        acting.action.error = match acting.stop {
            Some(reason) if !acting.action.survivors.is_empty() => {
                Some(format!("stopped, because {reason}"))
            }
            _ => error,
        };
        match acting.cause {
            Cause::Person(..) if acting.action.error.is_none() => {
                self.count_remainder(acting, self.model.now + INIT_TIMEOUT, false);
            }
            _ => self.write_last_record(acting),
        }
    }

    /// Adds to the survivors what the plan spared of the finding, and the action did not take along.
    fn count_remainder(
        &mut self,
        mut acting: Box<Acting>,
        deadline: Moment,
        is_table_current: bool,
    ) {
        let of_zombies = acting.planned.collection.is_some();
        let is_there = |key: Key| {
            self.model.table.get(key).is_some_and(|process| {
                let is_present = process.is_watched() && !process.is_missing();
                process.is_outside() || (is_present && (of_zombies || process.ending.is_none()))
            })
        };
        let left = acting.planned.remainder.iter().filter(|&&(key, _)| is_there(key));
        let left: Vec<_> = left.map(|(_, spared)| spared.clone()).collect();
        let awaits_init = !of_zombies && left.iter().any(|one| one.process.ns_pid == 1);
        if !left.is_empty() && !is_table_current {
            self.catch_up();
        } else if awaits_init && self.model.now < deadline {
            self.timers.set(Timer::Action, self.model.now + INIT_POLL);
        } else {
            acting.action.survivors.extend(left);
            return self.write_last_record(acting);
        }
        acting.phase = Phase::CountingRemainder { deadline, is_table_current: !is_table_current };
        self.actions.acting = Some(acting);
    }

    fn write_last_record(&mut self, mut acting: Box<Acting>) {
        acting.action.time = self.model.calendar.rfc3339(self.model.now);
        acting.action.result = result_of(&acting.action, acting.stop.is_some());
        acting.phase = Phase::WritingLastRecord;
        self.outputs.push_back(Output::Audit(Box::new(acting.action.clone())));
        self.actions.acting = Some(acting);
    }

    fn end_action(&mut self, acting: Acting, recorded: Result<(), String>) {
        self.announce(&acting);
        let (Acting { cause, planned, action, .. }, now) = (acting, self.model.now);
        if let (Err(error), None) = (recorded, &action.error) {
            log::error!("action {} has no last record: {error}", action.id);
        }
        let kind = action.plan.action.unwrap_or(ActionKind::Terminate);
        self.counters.count_action(planned.workload, kind, action.result);
        if self.recent_actions.len() >= MAX_RECENT {
            self.recent_actions.pop_front();
        }
        self.recent_actions.push_back(RecentAction {
            at: now,
            workload: planned.workload,
            finding: action.plan.finding.clone(),
            kind,
            result: action.result,
            by: action.by.clone(),
            outcome: action.outcome(),
        });
        self.tracker.add_to_history(&action.plan.finding, format!("{} {action}", action.time));
        self.tracker
            .note_action_ended(&action.plan.finding, (!action.freed.is_empty()).then_some(now));
        match cause {
            Cause::Person(ticket, _) => {
                self.outputs.push_back(Output::Cleaned(ticket, Ok(Box::new(action))));
            }
            Cause::Rule(..) => {
                self.actions.policy.note(&planned, action.result, now);
                self.give_rules_another_turn();
            }
        }
    }

    fn announce(&mut self, Acting { action, planned, .. }: &Acting) {
        let about = (action.plan.cgroup.clone(), action.plan.workload.clone());
        self.publish(Some(about), EventKind::Action { action: Box::new(action.clone()) });
        self.remember_action(action, planned.workload);
    }
}

fn result_of(action: &Action, was_stopped: bool) -> ActionResult {
    let has_survivors = !action.survivors.is_empty();
    if action.result == ActionResult::DryRun {
        return ActionResult::DryRun;
    }
    if was_stopped && has_survivors {
        return ActionResult::Incomplete;
    }
    if action.error.is_some() && action.freed.is_empty() {
        return ActionResult::Failed;
    }
    if action.error.is_some() || has_survivors {
        return ActionResult::Incomplete;
    }
    ActionResult::Done
}
