//! A finding with the processes behind it, and what all kinds share in making one.

use super::leaks::{self, Leaks};
use super::{Case, OrphanTree, origins};
use crate::lineage::{AdopterClass, Key, Process, WorkloadId};
use crate::report::{self, Detail, Evidence, Kind, Severity};
use crate::text::{counted, size};

const MAX_PIDS: usize = 100;

#[derive(Clone, Debug)]
pub struct Finding {
    pub report: report::Finding,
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
        case: Case<'_>,
        kind: Kind,
        subject: Subject<'_>,
        evidence: Evidence,
    ) -> Self {
        let (culprit, mark) = match subject {
            // As /proc would give it, so that the id is the same with and without privilege.
            Subject::Living(one) => (Some(one), format!("{} {}", one.pid, one.started().ticks())),
            Subject::Named(name) => (None, format!("/{name}")),
            Subject::Workload => (None, String::new()),
        };
        let id = report::short_id('f', &format!("{}\0{kind}\0{mark}", case.workload.cgroup));
        let report = report::Finding {
            id,
            kind,
            severity: Severity::Warning,
            evidence,
            cgroup: case.workload.cgroup.clone(),
            workload: case.workload.label(),
            count: 0,
            pids: Vec::new(),
            culprit: culprit.map(Into::into),
            origins: Vec::new(),
            headline: String::new(),
            summary: String::new(),
            details: Vec::new(),
            fix: String::new(),
            will_not_help: None,
            now: None,
            adopter: None,
            reader: None,
            memory_bytes: None,
            caused_by: None,
            since: None,
            history: Vec::new(),
            resolved: None,
        };
        let (workload, culprit) = (case.workload.id, culprit.map(|culprit| culprit.key));
        Self {
            report,
            workload,
            culprit,
            zombies: Vec::new(),
            trees: Vec::new(),
            leaks: Leaks::default(),
        }
    }

    pub(super) fn set_processes<'a>(&mut self, processes: impl Iterator<Item = &'a Process>) {
        let pids: Vec<_> = processes.map(|process| process.pid).collect();
        self.report.count = pids.len();
        self.report.pids = pids[..pids.len().min(MAX_PIDS)].into();
    }

    pub(super) fn set_trees(&mut self, case: Case<'_>, trees: Vec<OrphanTree>) {
        let table = case.scene.table;

        let rooted = || trees.iter().filter_map(|tree| Some((table.get(tree.root)?, tree)));
        self.set_processes(trees.iter().flat_map(|tree| case.processes(&tree.members)));
        self.report.origins =
            origins::group(case, rooted().map(|(root, tree)| (root, tree.members.len())));
        self.report.adopter =
            rooted().find_map(|(root, _)| table.parent_of(root)).map(AdopterClass::of);
        self.report.memory_bytes =
            trees.iter().filter_map(|tree| tree.memory(case.scene.facts)).reduce(|a, b| a + b);
        self.leaks.counted = trees.iter().filter_map(|tree| leaks::of_tree(case, tree)).collect();
        let force = if self.report.evidence == Evidence::Guessed { " --force" } else { "" };
        self.report.now = Some(format!("reaper clean {}{force}", self.report.id));
        self.trees = trees;
    }

    /// `11 processes (412 MiB)`
    pub(super) fn extent(&self) -> String {
        let memory = self.report.memory_bytes.map(|bytes| format!(" ({})", size(bytes)));
        counted(self.report.count, "process") + &memory.unwrap_or_default()
    }

    pub(super) fn detail(&mut self, label: &str, text: String) {
        self.report.details.push(Detail { label: label.into(), text });
    }

    pub fn involves(&self, key: Key) -> bool {
        self.culprit == Some(key)
            || self.zombies.contains(&key)
            || self.trees.iter().any(|tree| tree.members.contains(&key))
    }
}

/// How the adoption of this process is known.
pub fn evidence_of_adoption(process: &Process) -> Evidence {
    match process.adoption.as_ref().map(|adoption| &adoption.parent_ending) {
        Some(Some(ending)) if ending.witnessed => Evidence::Witnessed,
        Some(_) => Evidence::Proven,
        None => Evidence::Guessed,
    }
}

impl Case<'_> {
    /// By the leaked process's name and cgroups, or by the name of whoever else is in the finding.
    pub(super) fn ignores(&self, kind: Kind, leaked: &Process, other_name: &str) -> bool {
        let cgroups = self.scene.cgroups_to_ignore_by(leaked).unwrap_or_default();
        self.scene.ignores.hide(self.workload, kind, &[leaked.name(), other_name], &cgroups)
    }

    pub(super) fn ignores_pressure_from(&self, name: &str) -> bool {
        self.scene.ignores.hide(self.workload, Kind::PidPressure, &[name], &[])
    }
}

/// The singular or the plural form of a verb.
pub(super) fn agree(count: usize, one: &'static str, many: &'static str) -> &'static str {
    if count == 1 { one } else { many }
}
