//! Decides what an action on a finding would touch, and what it must leave.

mod trees;
mod zombies;

use rustc_hash::FxHashSet;

use super::guards::Authority;
use super::permit::Permit;
use super::traits::Scene;
use crate::config::Mode;
use crate::diagnose::{Finding, Model};
use crate::ids::Identity;
use crate::kind::{Kind, Remedy};
use crate::lineage::{Key, Process, WorkloadId};
use crate::report::{Plan, Spared};

pub struct PlanRequest<'a> {
    pub authority: Authority<'a>,
    /// See [`Scene::own`].
    pub own: &'a FxHashSet<u32>,
    /// Only the trees with these roots.
    pub only: Option<&'a [Identity]>,
}

pub struct Planned {
    pub plan: Plan,
    pub workload: WorkloadId,
    /// See [`Scene::kind`].
    pub kind: Option<Kind>,
    /// One for each of the plan's trees.
    pub permits: Vec<Permit>,
    /// An adopter of theirs that will not collect them.
    pub deaf_adopter: Option<Key>,
    /// The members of the plan's trees, or its zombies, in the plan's order.
    pub targets: Vec<Key>,
    /// Their descendants that must be left alone.
    pub spared: Vec<Key>,
    /// Those of the spared that are part of the finding.
    pub remainder: Vec<(Key, Spared)>,
    /// It spares a tree only because the watch on that has just begun.
    pub needs_longer_watch: bool,
    /// For `collect`: the adopter and the zombies.
    pub collection: Option<(Identity, Vec<Identity>)>,
}

pub fn make(model: &Model, finding: &Finding, request: &PlanRequest<'_>) -> Planned {
    let mut planned = of_kind(model, finding, request);
    // A dry run needs no privilege, and shows what more access would bring.
    let is_dry_run =
        matches!(request.authority, Authority::Rule(_)) && model.config.enforce.mode != Mode::On;
    let action = planned.plan.action.filter(|_| !is_dry_run);
    if let Some(refusal) = action.and_then(|action| model.config.access.refusal(action)) {
        planned.plan.refusal = Some(refusal);
    }
    planned
}

fn of_kind(model: &Model, finding: &Finding, request: &PlanRequest<'_>) -> Planned {
    let Some(scene) = Scene::of(model, finding, request.own) else {
        return Planned::refusal(finding, "its workload has ended");
    };
    let reason = match (finding.facts.kind().properties().remedy, request.authority) {
        (Remedy::Terminate(_), _) => return trees::plan(scene, finding, request),
        (Remedy::Collect, Authority::Hand { force, .. }) => {
            return zombies::plan(scene, finding, force);
        }
        (Remedy::Collect, Authority::Rule(_)) => "only a person can have zombies collected",
        (Remedy::Refuse(reason), _) => reason,
    };
    Planned::refusal(finding, format!("{reason}. Fix: {}", finding.facts.fix()))
}

impl Planned {
    fn empty(finding: &Finding) -> Self {
        let facts = &finding.facts;
        let plan = Plan {
            finding: facts.id.clone(),
            kind: facts.kind(),
            evidence: facts.evidence,
            cgroup: facts.cgroup.clone(),
            workload: facts.workload.clone(),
            summary: facts.summary(),
            culprit: facts.culprit.clone(),
            action: None,
            trees: Vec::new(),
            zombies: Vec::new(),
            adopter: None,
            spared: Vec::new(),
            warnings: Vec::new(),
            refusal: None,
        };
        Self {
            plan,
            workload: finding.workload,
            kind: (!finding.is_by_pid()).then(|| facts.kind()),
            permits: Vec::new(),
            deaf_adopter: None,
            targets: Vec::new(),
            spared: Vec::new(),
            remainder: Vec::new(),
            needs_longer_watch: false,
            collection: None,
        }
    }

    pub fn refusal(finding: &Finding, reason: impl Into<String>) -> Self {
        let mut planned = Self::empty(finding);
        planned.plan.refusal = Some(reason.into());
        planned
    }

    /// Refuses if the plan would touch a PID that the person was told would be spared.
    pub fn keep_promise(&mut self, spared: &[u32]) {
        let spared: FxHashSet<_> = spared.iter().collect();
        let touched = self.plan.targets().find(|one| spared.contains(&one.pid)).cloned();
        if let Some(one) = touched {
            self.plan.refusal =
                Some(format!("the plan has changed, and no longer spares {one}. Ask for it again"));
        }
    }

    fn spare(&mut self, process: &Process, reason: &str) {
        self.remainder
            .push((process.key, Spared { process: process.into(), reason: reason.into() }));
        self.spare_bystander(process, reason);
    }

    fn spare_bystander(&mut self, process: &Process, reason: &str) {
        self.spared.push(process.key);
        self.plan.spared.push(Spared { process: process.into(), reason: reason.into() });
    }
}
