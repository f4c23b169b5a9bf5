//! Who is at fault for an orphan that has lasted, and what to change. A finding would say the same.

use super::super::blame::{Ancestry, starter_of};
use super::super::{Model, WorkloadView, abandoned};
use crate::finding::{fix_for_adopter, fix_for_early_exit};
use crate::ids::ProcessRef;
use crate::kind::Kind;
use crate::lineage::{Cause, Process};
use crate::program::Names;
use crate::program::known::can_be_changed;
use crate::time::Moment;

#[derive(Clone)]
pub struct Advice {
    pub at_fault: ProcessRef,
    pub fix: String,
}

impl Advice {
    /// `at` is the end of its grace.
    pub fn about(model: &Model, orphan: &Process, at: Moment) -> Option<Self> {
        let (table, workload) = (&model.table, model.workloads.get(orphan.workload()?)?);
        // Any adopter needs a moment to collect one.
        let long_before = at.earlier_by(model.config.observe.zombie_grace / 2);
        if orphan.ending.as_ref().is_some_and(|ending| ending.at <= long_before) {
            let at_fault = ProcessRef::from(table.parent_of(orphan)?);
            return Some(Self {
                fix: fix_for_adopter(&at_fault.name, workload.runtime()),
                at_fault,
            });
        }
        let view = WorkloadView { model, workload, tally: &<_>::default() };
        if let Some(facts) = abandoned::if_it_stayed(view, orphan) {
            return Some(Self { fix: facts.fix(), at_fault: facts.at_fault? });
        }
        if orphan.orphaning()?.cause != Cause::ParentExited {
            return None;
        }
        let parent = table.birth_parent_of(orphan)?;
        let at_fault = match starter_of(table, parent) {
            Some(starter) if !can_be_changed(parent.name()) => starter.into(),
            _ => parent.into(),
        };
        Some(Self { fix: fix_for_early_exit(parent.name(), orphan.name()), at_fault })
    }
}

/// Whether an entry would hide the finding that it is on its way to.
pub fn is_ignored(model: &Model, orphan: &Process) -> bool {
    let Some(workload) = orphan.workload().and_then(|id| model.workloads.get(id)) else {
        return false;
    };
    let hides = |kind, others: &[Names<'_>]| {
        model.hides(workload, kind, Some(orphan), others.iter().copied())
    };
    if !orphan.is_alive() {
        let adopter = model.table.parent_of(orphan).map(Process::names);
        return hides(Kind::UnreapedOrphans, adopter.as_slice());
    }
    let ancestry = Ancestry::of(&model.table, orphan);
    let inside = ancestry.living.filter(|living| living.process.has_same_owner(orphan));
    let starters = ancestry.dead.iter().chain(&inside);
    let starters: Vec<_> = starters.map(|ancestor| ancestor.process.names()).collect();
    hides(Kind::Abandoned, &starters) || hides(Kind::Multiplying, &starters)
}
