//! What `reaper explain WHAT [--in TARGET]` is asked about.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Within;
use super::tree::{by_pid, workload_of};
use crate::diagnose::Model;
use crate::history::{Query, Wanted};
use crate::ids::{Key, WorkloadId};
use crate::lineage::Process;
use crate::text::printable;
use crate::workload::names::SANDBOX;
use crate::workload::{Workload, label_answers_to, listed};

#[derive(Clone, Debug)]
pub struct Question {
    pub subject: Subject,
    /// A target.
    pub inside: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A finding's or an action's.
    Id(String),
    Process(Wanted),
    /// A target, or else a process's name.
    Word(String),
}

/// What the daemon's memory has on a question, and where else to look.
pub struct Focus {
    pub(super) question: Question,
    /// The one to tell the story of comes first.
    pub(super) processes: Vec<Key>,
    /// The labels of the live workloads that the subject names.
    pub(super) labels: Vec<String>,
    /// For the history. The first that finds anything is meant.
    pub queries: Vec<Query>,
    /// For the audit log.
    pub pid: Option<u32>,
    pub id: Option<String>,
}

impl Question {
    pub fn parse(what: &str, inside: Option<String>) -> Result<Self> {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let is_id = what.split_once('-').is_some_and(|(prefix, digits)| {
            matches!(prefix, "f" | "a") && digits.bytes().all(|it| it.is_ascii_hexdigit())
        });
        let subject = match (what.strip_prefix(':'), what.parse()) {
            (Some(port), _) => match port.parse() {
                Ok(port @ 1..) if is_number(&what[1..]) => Subject::Process(Wanted::Port(port)),
                _ => {
                    bail!("{} is no port; give a number from 1 to 65535, as in :8080", shown(what))
                }
            },
            (None, Ok(pid)) if inside.is_some() => Subject::Process(Wanted::InnerPid(pid)),
            (None, Ok(pid)) => Subject::Process(Wanted::Pid(pid)),
            _ if is_id => Subject::Id(what.into()),
            _ if inside.is_some() => Subject::Process(Wanted::Name(what.into())),
            _ => Subject::Word(what.into()),
        };
        Ok(Self { subject, inside })
    }

    pub fn port(&self) -> Option<u16> {
        match self.subject {
            Subject::Process(Wanted::Port(port)) => Some(port),
            _ => None,
        }
    }

    /// `listeners` are the processes that listen on its port.
    pub fn focus(
        self,
        model: &Model,
        within: Within<'_>,
        listeners: &FxHashSet<Key>,
    ) -> Result<Focus> {
        let answering = |target: &str| -> FxHashSet<WorkloadId> {
            let shown = model.workloads.iter().filter(|one| within.includes(&one.cgroup));
            shown.filter(|one| one.answers_to(target)).map(|one| one.id).collect()
        };
        let inside = self.inside.as_deref().map(answering);
        let candidates = || {
            model.table.all().filter(|one| match &inside {
                Some(ids) => one.workload().is_some_and(|id| ids.contains(&id)),
                None => !one.is_outside() && within.shows(workload_of(model, one)),
            })
        };
        let about = |wanted: Wanted| Query {
            target: self.inside.clone(),
            process: Some(wanted),
            ..Query::default()
        };
        let (mut labels, mut id) = (Vec::new(), None);
        let (processes, queries) = match &self.subject {
            Subject::Id(wanted) => {
                id = Some(wanted.clone());
                (Vec::new(), vec![Query { id: id.clone(), ..Query::default() }])
            }
            Subject::Process(wanted) => {
                let processes = match wanted {
                    Wanted::Pid(pid) => by_pid(model, within, *pid).into_iter().collect(),
                    Wanted::InnerPid(pid) => by_inner_pid(model, candidates, *pid)?,
                    Wanted::Name(name) => by_name(candidates(), name),
                    Wanted::Port(port) => {
                        let all =
                            live_first(candidates().filter(|one| listeners.contains(&one.key)));
                        require_one_workload(model, &all, &format!(":{port}"))?;
                        all
                    }
                };
                (processes, vec![about(wanted.clone())])
            }
            Subject::Word(word) => {
                let as_target = Query { target: Some(word.clone()), ..Query::default() };
                let as_name = about(Wanted::Name(word.clone()));
                let (mut ids, named) = (answering(word), by_name(candidates(), word));
                // Many services run as a user who has their program's name.
                let has_that_name =
                    |one: &Workload| label_answers_to(&one.cgroup, &one.label(), word);
                ids.retain(|&id| {
                    named.is_empty() || model.workloads.get(id).is_some_and(has_that_name)
                });
                labels.extend(
                    ids.iter().filter_map(|&id| model.workloads.get(id)).map(Workload::label),
                );
                let members =
                    candidates().filter(|one| one.workload().is_some_and(|id| ids.contains(&id)));
                match (ids.is_empty(), named.is_empty()) {
                    (false, _) => (first_of(members).into_iter().collect(), vec![as_target]),
                    (true, false) => (named, vec![as_name]),
                    (true, true) => (Vec::new(), vec![as_target, as_name]),
                }
            }
        };
        let pid = match self.subject {
            Subject::Process(Wanted::Pid(pid)) => Some(pid),
            Subject::Process(Wanted::InnerPid(_)) => processes.first().map(|one| one.pid),
            _ => None,
        };
        let processes = processes.iter().map(|one| one.key).collect();
        Ok(Focus { question: self, processes, labels, queries, pid, id })
    }
}

pub(super) fn shown(text: &str) -> String {
    printable(text.as_bytes())
}

/// The oldest that lives, or else the PID 1 that ended last.
fn first_of<'a>(members: impl Iterator<Item = &'a Process>) -> Option<&'a Process> {
    live_first(members.filter(|one| one.is_alive() || one.is_init())).first().copied()
}

/// The living from the oldest on, and then the dead from the latest on.
fn live_first<'a>(processes: impl Iterator<Item = &'a Process>) -> Vec<&'a Process> {
    let mut all: Vec<_> = processes.collect();
    all.sort_unstable_by_key(|one| {
        (one.ending.as_ref().map(|end| std::cmp::Reverse(end.at)), one.key)
    });
    all
}

fn by_name<'a>(candidates: impl Iterator<Item = &'a Process>, name: &str) -> Vec<&'a Process> {
    let named = candidates.filter(|process| process.names().any(|own| own == name));
    let mut all = live_first(named);
    // `explain python3` means a script only if no process goes by that name itself.
    if all.iter().any(|process| process.name() == name && process.is_alive()) {
        all.retain(|process| process.name() == name);
    }
    all
}

/// As the container's own logs give it, and not as a sandbox within the container would.
fn by_inner_pid<'a, All: Iterator<Item = &'a Process>>(
    model: &Model,
    candidates: impl Fn() -> All,
    pid: u32,
) -> Result<Vec<&'a Process>> {
    let mut levels: FxHashMap<_, u16> = FxHashMap::default();
    // A runtime's own process joins the cgroup before the container has its PID namespace.
    for one in candidates().filter(|one| !one.is_proven_runtime()) {
        let level = levels.entry(one.workload()).or_insert(one.level);
        *level = one.level.min(*level);
    }
    let has_it =
        |one: &&Process| one.ns_pid == pid && levels.get(&one.workload()) == Some(&one.level);
    let mut all = live_first(candidates().filter(has_it));
    let is_sandbox =
        |one: &&Process| workload_of(model, one).and_then(Workload::container) == Some(SANDBOX);
    // Nobody who asks about a pod means its sandbox, unless the containers share its PIDs.
    if !all.iter().all(is_sandbox) {
        all.retain(|one| !is_sandbox(one));
    }
    require_one_workload(model, &all, &format!("PID {pid}"))?;
    Ok(all)
}

fn require_one_workload(model: &Model, processes: &[&Process], what: &str) -> Result<()> {
    let live = processes.iter().filter(|one| one.is_alive());
    let mut places: FxHashMap<_, &Process> = FxHashMap::default();
    live.for_each(|one| _ = places.entry(one.workload()).or_insert(one));
    let describe = |one: &&Process| {
        let label = workload_of(model, one).map_or("an unknown workload".into(), Workload::label);
        format!("{} (PID {}) in {label}", one.name(), one.pid)
    };
    let choices: BTreeSet<_> = places.values().map(describe).collect();
    ensure!(
        choices.len() < 2,
        "{what} can mean {}; give one with --in, or its PID",
        listed(choices)
    );
    Ok(())
}
