//! A review brings the findings up to date: the table, then the probes, the limits and the diagnosis.

use std::time::Duration;

use super::Core;
use crate::diagnose::{Census, Change, Coverage, diagnose};
use crate::finding::Leak;
use crate::input::Ticket;
use crate::lineage::Marks;
use crate::output::Output;
use crate::report::EventKind;

#[derive(Default)]
pub struct Reviews {
    running: Option<Review>,
    /// Those that wait together share one review, which begins after they all have asked.
    waiting: Vec<Waiter>,
    is_routine_due: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Start,
    Schedule,
    Client(Ticket),
    Action,
}

/// How much of what is known may be old.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only what is due is read again.
    Routine,
    /// Somebody is about to read the answer, or act on it.
    Fresh,
}

struct Review {
    depth: Depth,
    waiters: Vec<Waiter>,
    next: Step,
    probes_awaited: usize,
    /// The table may have changed since the census.
    is_census_old: bool,
    cpu_before: Duration,
}

#[derive(Clone, Copy)]
enum Step {
    ReadNames,
    ProbeOrphans,
    CatchUp,
    RepairGap,
    ReadLimits,
    FindWhoWasRefused,
    Diagnose,
}

impl Reviews {
    pub fn note_probe_answered(&mut self) {
        if let Some(review) = &mut self.running {
            review.probes_awaited = review.probes_awaited.saturating_sub(1);
            review.is_census_old = true;
        }
    }
}

impl Core {
    pub(super) fn start_first_review(&mut self) {
        self.take_snapshot();
        self.begin_review(Depth::Routine, vec![Waiter::Start]);
    }

    #[cfg(test)]
    pub fn is_reviewing(&self) -> bool {
        self.reviews.running.is_some()
    }

    pub(super) fn ask_for_review(&mut self, waiter: Waiter) {
        self.reviews.waiting.push(waiter);
    }

    pub(super) fn on_review_timer(&mut self) {
        self.reviews.is_routine_due = self.is_review_due();
    }

    /// Says whether there was a step to take.
    pub(super) fn advance_review(&mut self) -> bool {
        let Some(mut review) = self.reviews.running.take_if(|one| one.probes_awaited == 0) else {
            return self.reviews.running.is_none() && self.begin_next_review();
        };
        if let Some(failure) = self.updates.failure.clone() {
            self.end_review(review, Err(failure));
            return true;
        }
        let outputs_before = self.outputs.len();
        review.next = match review.next {
            Step::ReadNames => {
                self.take_census();
                self.read_names_if_due(review.depth);
                self.look_up_containers_if_due(review.depth);
                self.read_users_if_due(review.depth);
                review.probes_awaited = self.outputs.len() - outputs_before;
                Step::ProbeOrphans
            }
            Step::ProbeOrphans => {
                // Which processes are suspects depends on their command lines.
                if review.is_census_old {
                    self.take_census();
                }
                self.scan_if_due(review.depth);
                self.measure_memory_if_due(review.depth);
                self.read_units_if_due(review.depth);
                review.probes_awaited = self.outputs.len() - outputs_before;
                self.stop_counting_if_no_suspects();
                Step::CatchUp
            }
            Step::CatchUp => {
                if review.is_census_old {
                    self.update_table_as_due();
                }
                Step::RepairGap
            }
            Step::RepairGap => {
                // After a loss the table can have processes that have ended, which must raise no finding.
                if self.model.table.is_in_gap() {
                    self.take_snapshot();
                    review.is_census_old = true;
                }
                Step::ReadLimits
            }
            Step::ReadLimits => {
                if review.is_census_old {
                    self.take_census();
                }
                self.read_limits_if_due(review.depth);
                Step::FindWhoWasRefused
            }
            Step::FindWhoWasRefused => {
                review.is_census_old = self.pressure.wants_snapshot && self.can_afford_snapshot(50);
                if review.is_census_old {
                    self.take_snapshot();
                }
                Step::Diagnose
            }
            Step::Diagnose => {
                if review.is_census_old {
                    self.take_census();
                }
                self.diagnose();
                self.end_review(review, Ok(()));
                return true;
            }
        };
        self.reviews.running = Some(review);
        true
    }

    fn begin_next_review(&mut self) -> bool {
        // The schedule comes first, or a stream of queries would keep the rules from their turn.
        if std::mem::take(&mut self.reviews.is_routine_due) {
            self.update_table_as_due();
            self.begin_review(Depth::Routine, vec![Waiter::Schedule]);
            return true;
        }
        if self.reviews.waiting.is_empty() {
            return false;
        }
        let waiters = std::mem::take(&mut self.reviews.waiting);
        self.take_snapshot();
        self.begin_review(Depth::Fresh, waiters);
        true
    }

    fn begin_review(&mut self, depth: Depth, waiters: Vec<Waiter>) {
        self.reviews.running = Some(Review {
            depth,
            waiters,
            next: Step::ReadNames,
            probes_awaited: 0,
            is_census_old: false,
            cpu_before: self.cpu,
        });
    }

    fn update_table_as_due(&mut self) {
        match self.is_snapshot_due() || self.updates.failure.is_some() {
            true => self.take_snapshot(),
            false => self.drain(),
        }
    }

    pub(super) fn take_census(&mut self) {
        self.model.census = Census::take(&self.model.table, self.model.config.observe.zombie_grace);
        for &adopter in &self.model.census.deaf_adopters {
            self.model.table.mark(adopter, Marks::LEFT_ADOPTED_ZOMBIE);
        }
    }

    /// Before the tracker's update, which bounds what this adds.
    pub(super) fn take_incidents(&mut self) {
        for incident in self.deaths.conclude(&self.model) {
            match incident.facts.leak {
                Leak::StopIgnored(_) => self.totals.stops_ignored += 1,
                _ => self.totals.misread_exits += 1,
            }
            let changes = self.tracker.take_incident(&self.model, incident);
            changes.into_iter().for_each(|change| self.tell(change));
        }
    }

    fn tell(&mut self, change: Change) {
        self.note_news();
        let about = (change.facts.cgroup.clone(), change.facts.workload.clone());
        let finding = Box::new(change.facts.report());
        self.publish(Some(about), EventKind::Finding { change: change.change, finding });
        self.remember_change(change);
    }

    fn diagnose(&mut self) {
        self.assign_users();
        self.assign_pods();
        self.take_incidents();
        self.reparents.settle(&self.model, &mut self.counters, self.updates.current_as_of);
        self.reparents.forget_the_past(&self.model);
        let (memory, piled) = (&mut self.orphan_memory, &mut self.scans.piled);
        let mut found = diagnose(&self.model, &self.tracker, &mut self.pressure, memory, piled);
        self.add_outlook(&mut found);
        let changes = self.tracker.update(&self.model, found, &self.pressure.held_back);
        changes.into_iter().for_each(|change| self.tell(change));
        self.remember_deaths();
        self.log_overflows();
        self.expire_workloads();
        self.checkpoint_later_if_changed();
    }

    fn end_review(&mut self, review: Review, outcome: Result<(), String>) {
        for waiter in review.waiters {
            match waiter {
                Waiter::Start => {
                    self.outputs.push_back(Output::Started(outcome.clone()));
                    if self.model.coverage == Coverage::Continuous {
                        self.set_review_timer();
                    }
                }
                Waiter::Schedule => {
                    self.pace_after_review(review.cpu_before);
                    self.give_rules_a_turn();
                }
                Waiter::Client(ticket) => {
                    self.outputs.push_back(Output::Reviewed(ticket, outcome.clone()));
                }
                Waiter::Action => self.on_reviewed_for_action(outcome.clone()),
            }
        }
    }
}
