//! Where in its workload a process comes from.

use std::sync::Arc;

use super::{Key, Process, Table, WorkloadKind};
use crate::program::known::is_launcher;

const MAX_LINEAGE: usize = 8;

impl Table {
    /// Names by birth, its own last.
    pub fn lineage_in_workload(&self, process: &Process) -> Vec<Arc<str>> {
        let ancestors = self.named_ancestors(process);
        let inside = ancestors.take_while(|(ancestor, _)| ancestor.place == process.place);
        let mut lineage: Vec<_> = inside.map(|(_, name)| name.clone()).collect();
        lineage.reverse();
        // Subshells and other forks that never ran a program of their own say nothing.
        lineage.dedup();
        lineage.push(process.program.name.clone());
        if lineage.len() > MAX_LINEAGE {
            lineage.splice(2..lineage.len() - (MAX_LINEAGE - 3), ["...".into()]);
        }
        lineage
    }

    /// What a launcher such as `npm exec` runs. Its arguments say so too, but are not to be shown.
    pub fn program_below_launcher<'a>(&'a self, launcher: &'a Process) -> Option<&'a Process> {
        if !is_launcher(launcher.name()) {
            return None;
        }
        let child = |parent: &&'a Process| self.children(parent).find(|child| child.is_alive());
        let mut below = std::iter::successors(Some(launcher), child).take(MAX_LINEAGE);
        below.find(|process| !is_launcher(process.name()) && !process.program.is_shell())
    }

    /// Whether it was started inside a running container from outside, as probes are.
    /// `oldest` is the oldest process of its workload.
    pub fn is_entered(&self, process: &Process, oldest: Option<Key>) -> bool {
        let starter = self.birth_parent_of(process).or_else(|| self.parent_of(process));
        if process.is_init() || !starter.is_some_and(|starter| process.came_from_outside(starter)) {
            return false;
        }
        // In a shared PID namespace a container's own first process comes from outside too.
        !process.is_in(WorkloadKind::Container) || oldest.is_some_and(|oldest| oldest < process.key)
    }

    /// The same, of it or of an ancestor in its workload.
    pub fn comes_from_entered(&self, process: &Process, oldest: Option<Key>) -> bool {
        let inside = self.ancestors(process).take_while(|one| one.place == process.place);
        std::iter::once(process).chain(inside).any(|one| self.is_entered(one, oldest))
    }
}
