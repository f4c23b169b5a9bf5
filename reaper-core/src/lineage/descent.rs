//! Where in its workload a process comes from.

use std::sync::Arc;

use super::{Key, Process, Table, WorkloadKind};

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
