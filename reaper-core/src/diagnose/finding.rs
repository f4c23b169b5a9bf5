//! A finding with the processes behind it, and what all kinds share in making one.

use std::collections::BTreeSet;

use super::leaks::{self, Leaks};
use super::{Model, OrphanTree, WorkloadView, origins};
use crate::finding::{Facts, Leak};
use crate::lineage::{AdopterClass, Key, Process, WorkloadId};
use crate::program::Names;
use crate::report::{self, Evidence, Kind, Severity};
use crate::workload::Workload;

const MAX_PIDS: usize = 100;
const MAX_PORTS: usize = 20;

#[derive(Clone, Debug)]
pub struct Finding {
    pub facts: Facts,
    /// The id that follows from what it is about. Its own differs if its trees brought one along.
    pub(super) subject: String,
    pub workload: WorkloadId,
    /// Only a living one.
    pub culprit: Option<Key>,
    pub zombies: Vec<Key>,
    pub trees: Vec<OrphanTree>,
    /// The live processes of a pile-up.
    pub piled: Vec<Key>,
    pub(super) leaks: Leaks,
}

/// What tells a finding from others of its kind in its workload.
pub(super) enum Subject<'a> {
    Living(&'a Process),
    /// Dead culprits of one name count as one, and so do the workers of a pool.
    Named(&'a str),
    Workload,
}

impl Model {
    /// Of the finding that has, or will have, the zombies which this process adopts in a workload.
    pub fn id_of_unreaped(&self, workload: &Workload, adopter: &Process) -> String {
        let view = WorkloadView { model: self, workload, tally: &<_>::default() };
        Subject::Living(adopter).id(view, Kind::UnreapedOrphans)
    }
}

impl Subject<'_> {
    fn id(&self, view: WorkloadView<'_>, kind: Kind) -> String {
        let mark = match self {
            // As /proc would give it, so that the id is the same with and without privilege.
            Self::Living(one) => format!("{} {}", one.pid, view.model.identity_of(one).start_ticks),
            Self::Named(name) => format!("/{name}"),
            Self::Workload => String::new(),
        };
        id_of(&view.workload.cgroup, kind, &mark)
    }
}

pub(super) fn id_of(place: &str, kind: Kind, mark: &str) -> String {
    report::short_id('f', &format!("{place}\0{kind}\0{mark}"))
}

impl Finding {
    pub(super) fn new(
        view: WorkloadView<'_>,
        leak: Leak,
        subject: Subject<'_>,
        evidence: Evidence,
    ) -> Self {
        let culprit = match subject {
            Subject::Living(process) => Some(process),
            Subject::Named(_) | Subject::Workload => None,
        };
        let id = subject.id(view, leak.kind());
        let mut finding = Self::blank(id, view.workload, leak, evidence);
        culprit.inspect(|culprit| finding.blame(culprit));
        finding
    }

    /// A warning with no culprit and no processes yet.
    pub(super) fn blank(id: String, workload: &Workload, leak: Leak, evidence: Evidence) -> Self {
        let facts = Facts {
            id,
            leak,
            severity: Severity::Warning,
            evidence,
            cgroup: workload.cgroup.clone(),
            workload: workload.label(),
            image: workload.image().map(Into::into),
            owner: workload.owner.clone(),
            user: workload.user.as_ref().map(ToString::to_string),
            count: 0,
            repeats: 0,
            pids: Vec::new(),
            culprit: None,
            at_fault: None,
            origins: Vec::new(),
            ports: Vec::new(),
            forecast: None,
            adopter: None,
            memory_bytes: None,
            usage: None,
            since: None,
            history: Vec::new(),
            resolved: None,
            offer: None,
            enforcement: None,
        };
        Self::of_facts(facts, workload.id, None)
    }

    pub(super) fn set_subject(&mut self, view: WorkloadView<'_>, subject: Subject<'_>) {
        self.set_id(subject.id(view, self.facts.kind()));
    }

    pub(super) fn set_id(&mut self, id: String) {
        self.subject.clone_from(&id);
        self.facts.id = id;
    }

    /// Without its processes.
    pub(super) fn of_facts(facts: Facts, workload: WorkloadId, culprit: Option<Key>) -> Self {
        Self {
            subject: facts.id.clone(),
            facts,
            workload,
            culprit,
            zombies: Vec::new(),
            trees: Vec::new(),
            piled: Vec::new(),
            leaks: Leaks::default(),
        }
    }

    /// Makes a living process the culprit, and at fault.
    pub(super) fn blame(&mut self, process: &Process) {
        self.culprit = Some(process.key);
        self.facts.culprit = Some(process.into());
        self.facts.at_fault = Some(process.into());
    }

    /// With their memory and ports.
    pub(super) fn set_live_processes(&mut self, view: WorkloadView<'_>, keys: &[Key]) {
        let probed = &view.model.probed;
        self.set_processes(view.processes(keys));
        self.facts.memory_bytes = probed.memory_of(keys.iter().copied());
        let ports: BTreeSet<_> = keys.iter().flat_map(|&key| probed.channels.ports(key)).collect();
        self.facts.ports = ports.into_iter().take(MAX_PORTS).collect();
    }

    /// Its leaked processes, alive or zombies.
    pub fn members(&self) -> impl Iterator<Item = Key> {
        let in_trees = self.trees.iter().flat_map(|tree| &tree.members);
        self.zombies.iter().chain(&self.piled).chain(in_trees).copied()
    }

    pub(super) fn set_processes<'a>(&mut self, processes: impl Iterator<Item = &'a Process>) {
        (self.facts.count, self.facts.pids) = count_and_list(processes);
    }

    pub(super) fn set_trees(&mut self, view: WorkloadView<'_>, mut trees: Vec<OrphanTree>) {
        trees.shrink_to_fit();
        let table = &view.model.table;
        let rooted = || trees.iter().filter_map(|tree| Some((table.get(tree.root())?, tree)));
        let members: Vec<_> = trees.iter().flat_map(|tree| &tree.members).copied().collect();
        self.set_live_processes(view, &members);
        self.facts.origins =
            origins::group(view.model, rooted().map(|(root, tree)| (root, tree.members.len())));
        self.facts.adopter =
            rooted().find_map(|(root, _)| table.parent_of(root)).map(AdopterClass::of);
        self.leaks.counted = trees.iter().filter_map(|tree| leaks::of_tree(view, tree)).collect();
        self.leaks.counted.shrink_to_fit();
        self.facts.usage = view.model.usage_of(trees.iter().map(OrphanTree::root));
        self.trees = trees;
    }

    pub fn involves(&self, key: Key) -> bool {
        self.culprit == Some(key) || self.members().any(|member| member == key)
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

impl<'a> WorkloadView<'a> {
    /// By the leaked process, or by the name of whoever else is in the finding.
    pub(super) fn ignores(
        &self,
        kind: Kind,
        leaked: &'a Process,
        other: Option<&'a Process>,
    ) -> bool {
        self.ignores_by_names(kind, leaked, other.map(Process::names))
    }

    pub(super) fn ignores_by_names(
        &self,
        kind: Kind,
        leaked: &'a Process,
        others: impl IntoIterator<Item = Names<'a>>,
    ) -> bool {
        self.model.hides(self.workload, kind, Some(leaked), others)
    }
}
