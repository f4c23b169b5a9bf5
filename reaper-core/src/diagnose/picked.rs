//! What `reaper clean PID` acts on: one orphan's tree, as `reaper status --all` lists it.

use super::finding::{Subject, evidence_of_adoption};
use super::{Finding, Model, WorkloadView};
use crate::finding::Leak;
use crate::ids::ProcessRef;
use crate::workload::is_within;

impl Finding {
    pub fn is_by_pid(&self) -> bool {
        matches!(self.facts.leak, Leak::Picked(_))
    }

    /// It has a finding's form, and is never one.
    pub fn of_orphan(model: &Model, pid: u32, within: Option<&str>) -> Result<Self, String> {
        let unlisted = || {
            format!(
                "PID {pid} is no live orphan that reaper watches; `reaper status --all` lists those"
            )
        };
        let process = model.table.all().find(|one| one.pid == pid && pid != 0 && one.is_alive());
        let process = process.ok_or_else(unlisted)?;
        let workload = process.workload().and_then(|id| model.workloads.get(id));
        let workload =
            workload.filter(|one| within.is_none_or(|within| is_within(&one.cgroup, within)));
        let (workload, tally) =
            workload.and_then(|one| Some((one, model.census.of(one.id)?))).ok_or_else(unlisted)?;
        let mut trees = model.trees(&tally.orphans).into_iter();
        let tree = trees.find(|tree| tree.members.contains(&process.key)).ok_or_else(unlisted)?;
        if let Some(root) = model.table.get(tree.root()).filter(|root| root.key != process.key) {
            return Err(format!(
                "PID {pid} is in the tree of the orphan {}; give that PID to end the whole tree",
                ProcessRef::from(root)
            ));
        }
        let view = WorkloadView { model, workload, tally };
        let (leak, evidence) = (Leak::Picked(process.into()), evidence_of_adoption(process));
        let mut finding = Self::new(view, leak, Subject::Living(process), evidence);
        finding.set_trees(view, vec![tree]);
        // An ignore entry with its parent's name covers it, as in a finding.
        let parent = model.table.birth_parent_of(process);
        finding.culprit = parent.map(|parent| parent.key);
        finding.facts.culprit = parent.map(Into::into);
        Ok(finding)
    }
}
