//! A finding with the processes behind it, and what all kinds share in making one.

use super::leaks::{self, Leaks};
use super::{OrphanTree, WorkloadView, origins};
use crate::finding::{Facts, Leak};
use crate::lineage::{AdopterClass, Key, Process, WorkloadId};
use crate::report::{self, Evidence, Kind, Severity};

const MAX_PIDS: usize = 100;

#[derive(Clone, Debug)]
pub struct Finding {
    pub facts: Facts,
    pub workload: WorkloadId,
    /// Only a living one.
    pub culprit: Option<Key>,
    pub zombies: Vec<Key>,
    pub trees: Vec<OrphanTree>,
    pub(super) leaks: Leaks,
}

/// What tells a finding from others of its kind in its workload.
pub(super) enum Subject<'a> {
    Living(&'a Process),
    /// Dead culprits of one name count as one.
    Named(&'a str),
    Workload,
}

impl Finding {
    pub(super) fn new(
        view: WorkloadView<'_>,
        leak: Leak,
        subject: Subject<'_>,
        evidence: Evidence,
    ) -> Self {
        let (culprit, mark) = match subject {
            // As /proc would give it, so that the id is the same with and without privilege.
            Subject::Living(one) => {
                (Some(one), format!("{} {}", one.pid, view.model.identity_of(one).start_ticks))
            }
            Subject::Named(name) => (None, format!("/{name}")),
            Subject::Workload => (None, String::new()),
        };
        let facts = Facts {
            id: report::short_id(
                'f',
                &format!("{}\0{}\0{mark}", view.workload.cgroup, leak.kind()),
            ),
            leak,
            severity: Severity::Warning,
            evidence,
            cgroup: view.workload.cgroup.clone(),
            workload: view.workload.label(),
            count: 0,
            pids: Vec::new(),
            culprit: culprit.map(Into::into),
            origins: Vec::new(),
            adopter: None,
            memory_bytes: None,
            since: None,
            history: Vec::new(),
            resolved: None,
        };
        Self::of_facts(facts, view.workload.id, culprit.map(|culprit| culprit.key))
    }

    /// Without its processes.
    pub(super) fn of_facts(facts: Facts, workload: WorkloadId, culprit: Option<Key>) -> Self {
        let leaks = Leaks::default();
        Self { facts, workload, culprit, zombies: Vec::new(), trees: Vec::new(), leaks }
    }

    pub(super) fn set_processes<'a>(&mut self, processes: impl Iterator<Item = &'a Process>) {
        (self.facts.count, self.facts.pids) = count_and_list(processes);
    }

    pub(super) fn set_trees(&mut self, view: WorkloadView<'_>, trees: Vec<OrphanTree>) {
        let table = &view.model.table;

        let rooted = || trees.iter().filter_map(|tree| Some((table.get(tree.root)?, tree)));
        self.set_processes(trees.iter().flat_map(|tree| view.processes(&tree.members)));
        self.facts.origins =
            origins::group(view, rooted().map(|(root, tree)| (root, tree.members.len())));
        self.facts.adopter =
            rooted().find_map(|(root, _)| table.parent_of(root)).map(AdopterClass::of);
        self.facts.memory_bytes =
            trees.iter().filter_map(|tree| tree.memory(&view.model.probed)).reduce(|a, b| a + b);
        self.leaks.counted = trees.iter().filter_map(|tree| leaks::of_tree(view, tree)).collect();
        self.trees = trees;
    }

    pub fn involves(&self, key: Key) -> bool {
        self.culprit == Some(key)
            || self.zombies.contains(&key)
            || self.trees.iter().any(|tree| tree.members.contains(&key))
    }
}

/// How many they are, and the first of their PIDs.
pub(super) fn count_and_list<'a>(
    mut processes: impl Iterator<Item = &'a Process>,
) -> (usize, Vec<u32>) {
    let pids: Vec<_> = processes.by_ref().take(MAX_PIDS).map(|process| process.pid).collect();
    (pids.len() + processes.count(), pids)
}

/// How the adoption of this process is known.
pub fn evidence_of_adoption(process: &Process) -> Evidence {
    match process.adoption.as_ref().map(|adoption| &adoption.parent_ending) {
        Some(Some(ending)) if ending.witnessed => Evidence::Witnessed,
        Some(_) => Evidence::Proven,
        None => Evidence::Guessed,
    }
}

impl WorkloadView<'_> {
    /// By the leaked process's name and cgroups, or by the name of whoever else is in the finding.
    pub(super) fn ignores(&self, kind: Kind, leaked: &Process, other_name: &str) -> bool {
        let cgroups = self.model.cgroups_to_ignore_by(leaked).unwrap_or_default();
        let names = [leaked.name(), leaked.title_or_name(), other_name];
        self.model.config.ignore.hide(self.workload, kind, &names, &cgroups)
    }

    pub(super) fn ignores_pressure_from(&self, name: &str) -> bool {
        self.model.config.ignore.hide(self.workload, Kind::PidPressure, &[name], &[])
    }
}
