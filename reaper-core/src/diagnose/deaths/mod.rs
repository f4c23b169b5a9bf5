//! Why processes die. What is judged here leaves nothing behind, so it is judged as each record
//! comes, and not by a review.

mod describe;
mod kept;
mod misread_exit;
mod stop_ignored;

use std::collections::VecDeque;

pub use describe::Scene;
pub use kept::DeathGroup;

use self::kept::Kept;
use self::misread_exit::Adopters;
use self::stop_ignored::Stops;
use super::Model;
use super::finding::{Finding, id_of};
use crate::bounds::{Bound, Overflows};
use crate::finding::Leak;
use crate::ids::{Key, ProcessRef, WorkloadId};
use crate::lineage::{Calling, Ending, Process, Transition};
use crate::program::Names;
use crate::report::{DeathCause, Evidence, Origin, Severity};
use crate::time::Moment;

/// Between two reviews.
const MAX_INCIDENTS: usize = 1024;

#[derive(Default)]
pub struct Deaths {
    stops: Stops,
    adopters: Adopters,
    pub kept: Kept,
    incidents: VecDeque<Incident>,
    pub overflows: Overflows,
}

/// A finding that waits for the next review.
struct Incident {
    workload: WorkloadId,
    leak: Leak,
    severity: Severity,
    evidence: Evidence,
    culprit: (Key, ProcessRef),
    at_fault: ProcessRef,
    /// Of the process that it happened to.
    origin: Origin,
    pid: u32,
}

impl Deaths {
    pub fn note(
        &mut self,
        scene: Scene<'_>,
        process: &Process,
        transition: &Transition<'_>,
        at: Moment,
    ) {
        let Some(workload) = process.workload() else { return };
        match transition {
            Transition::Fork => {}
            Transition::Exec(_) => self.stops.note_exec(workload, process),
            Transition::Signal { sent, pending } => {
                self.stops.note_signal(scene, workload, process, sent, *pending);
                self.adopters.note_signal(scene, process, sent);
            }
            Transition::Reparent(reparent) => self.adopters.note_adoption(scene, process, reparent),
            Transition::Reap => self.adopters.note_reap(process, at),
            Transition::Exit => self.note_exit(scene, workload, process),
        }
    }

    fn note_exit(&mut self, scene: Scene<'_>, workload: WorkloadId, process: &Process) {
        let Some(ending) = &process.ending else { return };
        let stop = self.stops.take_if_of(workload, process);
        if let Some(cause) = cause_to_keep(process, ending) {
            let death = scene.death(process, ending, cause);
            let is_stop = stop.as_ref().is_some_and(|stop| stop.is_ordinary(ending.at));
            let to_keep = match cause {
                DeathCause::Oom => death,
                _ if is_stop => None,
                _ => death.and_then(|death| self.stops.hold(workload, death, ending.at)),
            };
            if let Some(death) = to_keep {
                self.kept.add(workload, death, ending.at, &mut self.overflows);
            }
        }
        if let Some(stop) = stop
            && let Some(incident) = stop.verdict_after(ending)
        {
            self.add(incident);
        }
        for incident in self.adopters.note_exit(scene, process, ending) {
            self.add(incident);
        }
    }

    fn add(&mut self, incident: Incident) {
        match self.incidents.len() < MAX_INCIDENTS {
            true => self.incidents.push_back(incident),
            false => self.overflows.count(Some(incident.workload), Bound::Findings),
        }
    }

    /// Records were lost, so what did not happen in them may have.
    pub fn note_gap(&mut self) {
        self.stops.note_gap();
        self.adopters.note_gap();
    }

    /// Whether something waits only for a review, or for time to pass.
    pub fn is_waiting(&self) -> bool {
        !self.incidents.is_empty() || self.stops.is_holding() || self.adopters.is_waiting()
    }

    /// For each review: the incidents since the last.
    pub fn conclude(&mut self, model: &Model) -> Vec<Finding> {
        for (workload, death, at) in self.stops.release(model) {
            self.kept.add(workload, death, at, &mut self.overflows);
        }
        self.adopters.settle(model).into_iter().for_each(|incident| self.add(incident));
        let incidents = std::mem::take(&mut self.incidents);
        incidents.into_iter().filter_map(|incident| incident.into_finding(model)).collect()
    }
}

/// `None` for a death that is nobody's surprise.
fn cause_to_keep(process: &Process, ending: &Ending) -> Option<DeathCause> {
    let cause = describe::cause_of(ending)?;
    if cause == DeathCause::Oom {
        return Some(cause);
    }
    if ending.teardown && !process.is_init() {
        return None;
    }
    let Some(killer) = ending.killer() else { return Some(cause) };
    let is_managed = killer.calling == Calling::Manager && killer.workload != process.workload();
    let is_own_doing = killer.key() == process.key || killer.key() == process.parent;
    (!is_managed && !is_own_doing).then_some(cause)
}

impl Incident {
    fn into_finding(mut self, model: &Model) -> Option<Finding> {
        let workload = model.workloads.get(self.workload)?;
        let ((key, culprit), kind) = (self.culprit, self.leak.kind());
        let names = [&culprit.name, &self.at_fault.name, self.origin.name()];
        if model.hides(workload, kind, model.table.get(key), names.map(Names::only)) {
            return None;
        }
        match &mut self.leak {
            Leak::StopIgnored(leak) => leak.runtime = workload.runtime(),
            Leak::MisreadExit(leak) => leak.runtime = workload.runtime(),
            _ => {}
        }
        let id = id_of(&workload.cgroup, kind, &format!("/{}", culprit.name));
        let mut finding = Finding::blank(id, workload, self.leak, self.evidence);
        finding.culprit = Some(key);
        let facts = &mut finding.facts;
        facts.severity = self.severity;
        facts.count = 1;
        facts.pids = vec![self.pid];
        facts.culprit = Some(culprit);
        facts.at_fault = Some(self.at_fault);
        facts.origins = vec![self.origin];
        Some(finding)
    }
}
