//! Decides what an action on a finding would touch, and what it must leave.

mod trees;
mod zombies;

use rustc_hash::FxHashSet;

use super::guards::GuardContext;
use super::handle::Identity;
use crate::config::Rule;
use crate::diagnose::{Finding, Scene};
use crate::lineage::{Key, Process, WorkloadId};
use crate::report::{Kind, Plan, Spared};

#[derive(Clone, Copy)]
pub enum Authority<'a> {
    Hand { force: bool },
    Rule(&'a Rule),
}

pub struct Mandate<'a> {
    pub authority: Authority<'a>,
    /// See [`GuardContext::own`].
    pub own: &'a FxHashSet<u32>,
    /// Only the trees with these roots.
    pub only: Option<&'a [Identity]>,
}

pub struct Planned {
    pub plan: Plan,
    pub workload: WorkloadId,
    /// The members of the plan's trees, or its zombies, in the plan's order.
    pub targets: Vec<Key>,
    /// Their descendants that must be left alone.
    pub spared: Vec<Key>,
    /// Those of the spared that are part of the finding.
    pub remainder: Vec<(Key, Spared)>,
    /// For `collect`: the adopter and the zombies.
    pub collection: Option<(Identity, Vec<Identity>)>,
}

pub fn make(scene: &Scene<'_>, finding: &Finding, mandate: &Mandate<'_>) -> Planned {
    let Some(workload) = scene.workloads.get(finding.workload) else {
        return Planned::refusal(finding, "its workload has ended");
    };
    let context = GuardContext { workload, kind: finding.report.kind, own: mandate.own };
    match (finding.report.kind, mandate.authority) {
        (Kind::Abandoned | Kind::OutputHeld | Kind::Multiplying, _) => {
            trees::plan(scene, context, finding, mandate)
        }
        (Kind::UnreapedOrphans, Authority::Hand { force }) => {
            zombies::plan(scene, context, finding, force)
        }
        (Kind::UnreapedChildren, _) => Planned::refusal(
            finding,
            format!(
                "their parent or tracer may still want these exit statuses, so reaper never takes them. Fix: {}",
                finding.report.fix
            ),
        ),
        _ => Planned::refusal(
            finding,
            format!("reaper has no action for this. Fix: {}", finding.report.fix),
        ),
    }
}

impl Planned {
    fn empty(finding: &Finding) -> Self {
        let report = &finding.report;
        let plan = Plan {
            finding: report.id.clone(),
            kind: report.kind,
            evidence: report.evidence,
            cgroup: report.cgroup.clone(),
            workload: report.workload.clone(),
            summary: report.summary.clone(),
            culprit: report.culprit.clone(),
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
            targets: Vec::new(),
            spared: Vec::new(),
            remainder: Vec::new(),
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
        let doomed = self.plan.targets().find(|one| spared.contains(&one.pid)).cloned();
        if let Some(one) = doomed {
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

impl From<&Process> for Identity {
    fn from(process: &Process) -> Self {
        Self { pid: process.pid, start_ticks: process.started().ticks() }
    }
}
