//! `reaper explain`

use std::sync::Arc;

use anyhow::{Result, bail};

use super::Within;
use super::focus::{Focus, Question, Subject, shown};
use super::tree::node;
use crate::Core;
use crate::diagnose::{Finding, Model};
use crate::history::{Query, Wanted};
use crate::lineage::Process;
use crate::report::{self, Action, History, KeptDeath, Node, SCHEMA, Story, no_such_finding};
use crate::workload::ambiguity;

/// Beside those that the daemon has in memory.
const MAX_PAST_FINDINGS: usize = 5;
const MAX_DEATHS: usize = 20;
const MAX_OTHERS: usize = 100;

/// What the audit log and the history have on a question.
#[derive(Default)]
pub struct Past {
    /// The oldest first.
    pub actions: Vec<Action>,
    /// The latest first.
    pub findings: Vec<report::Finding>,
    pub deaths: Vec<KeptDeath>,
    /// They were found by taking the subject as a target.
    is_of_target: bool,
    /// What could not be read of the audit log.
    pub notes: Vec<String>,
    /// The same of the history. It is told only if the subject is not found.
    pub history_notes: Vec<String>,
}

impl Past {
    /// An action that the audit log has too stays as it is there, with its lists whole.
    pub fn add(&mut self, query: &Query, history: History, most_actions: usize) {
        self.is_of_target = query.target.is_some() && query.process.is_none();
        self.findings = history.findings;
        self.deaths = history.deaths;
        self.history_notes = history.notes;
        for action in history.actions {
            if self.actions.len() < most_actions
                && self.actions.iter().all(|one| one.id != action.id)
            {
                self.actions.push(action);
            }
        }
        self.actions.sort_by(|a, b| a.time.cmp(&b.time));
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_empty() && self.findings.is_empty() && self.deaths.is_empty()
    }
}

pub fn story(core: &Core, within: Within<'_>, focus: &Focus, past: &Past) -> Result<Story> {
    let model = &core.model;
    refuse_ambiguity(focus, past)?;
    let actions = past.actions.iter().filter(|action| within.includes(&action.plan.cgroup));
    let actions: Vec<_> = actions.cloned().collect();
    let found: Vec<_> = focus.processes.iter().filter_map(|&key| model.table.get(key)).collect();
    let concerns = |finding: &&Finding| match &focus.id {
        Some(id) => finding.facts.id == *id,
        // The history has all of a target's.
        None if !focus.labels.is_empty() => false,
        None => {
            found.first().is_some_and(|process| finding.involves(process.key))
                || actions.iter().any(|action| action.plan.finding == finding.facts.id)
        }
    };
    let findings = core.tracker.open().chain(core.tracker.resolved());
    let findings: Vec<_> =
        findings.filter(|one| within.includes(&one.facts.cgroup)).filter(concerns).collect();
    let is_known = !found.is_empty() || !focus.labels.is_empty() || !findings.is_empty();
    if !is_known && actions.is_empty() && past.findings.is_empty() && past.deaths.is_empty() {
        let notes = [&past.notes[..], &past.history_notes].concat().join(" ");
        bail!("{}{}{notes}", not_found(&focus.question), if notes.is_empty() { "" } else { ". " });
    }
    let process = found.first().copied().or_else(|| example(model, findings.first()?));
    let ancestors = process.map(|process| ancestors(model, process)).unwrap_or_default();
    let mut notes = past.notes.clone();
    if process.is_some_and(Process::had_older_signals) {
        notes.push("It had more signals before those that are shown.".into());
    }
    let others = found.iter().skip(1).filter(|one| one.is_alive()).take(MAX_OTHERS);
    let usage = process.filter(|it| it.is_alive()).map(|process| model.usage_around(process));
    Ok(Story {
        schema: SCHEMA,
        source: core.role,
        process: process.map(|process| Node {
            signals: model.scene().signals(process),
            usage: usage.map(|usage| usage.state),
            use_seen: usage.map(|usage| usage.seen()),
            ..node(model, process, ancestors.len())
        }),
        ancestors,
        findings: with_past(&findings, past, process.filter(|_| focus.pid.is_some()), model),
        actions,
        deaths: deaths(model, &found, past),
        others: others.map(|process| node(model, process, 0)).collect(),
        notes,
    })
}

fn refuse_ambiguity(focus: &Focus, past: &Past) -> Result<()> {
    let target = match (&focus.question.subject, &focus.question.inside) {
        (Subject::Word(word), _) if past.is_of_target || !focus.labels.is_empty() => word,
        (Subject::Process(Wanted::InnerPid(_)), Some(target)) if focus.processes.is_empty() => {
            target
        }
        _ => return Ok(()),
    };
    let past_labels = past
        .findings
        .iter()
        .map(|one| &one.workload)
        .chain(past.deaths.iter().map(|it| &it.workload));
    match ambiguity(target, focus.labels.iter().chain(past_labels).cloned()) {
        Some(choices) => bail!("{choices}; give one of those"),
        None => Ok(()),
    }
}

fn not_found(Question { subject, inside }: &Question) -> String {
    const REMEMBERED: &str = "live processes, their ancestors, the latest orphans and killed processes, and the deaths in its history";
    let place =
        inside.as_deref().map(|target| format!(" in {}", shown(target))).unwrap_or_default();
    match subject {
        Subject::Id(id) => no_such_finding(id),
        Subject::Process(Wanted::Pid(pid)) => format!(
            "reaper knows nothing of PID {pid}. It goes by the host's PIDs, unless --in names a container. Within --cgroup it remembers {REMEMBERED}"
        ),
        Subject::Process(Wanted::InnerPid(pid)) => {
            format!("reaper knows nothing of PID {pid}{place}. It remembers {REMEMBERED}")
        }
        Subject::Process(Wanted::Name(name)) => {
            format!(
                "reaper knows no process called {}{place}. It remembers {REMEMBERED}",
                shown(name)
            )
        }
        Subject::Process(Wanted::Port(port)) => format!(
            "no watched process listens on port {port}{place}, and no finding has it. For one that has ended, give its name"
        ),
        Subject::Word(word) => format!(
            "reaper knows no finding, workload or process called {}; `reaper status --all` lists the workloads, and `reaper history` what has ended",
            shown(word)
        ),
    }
}

/// One of a finding's processes.
fn example<'a>(model: &'a Model, finding: &Finding) -> Option<&'a Process> {
    let in_tree = finding.trees.last().map(|tree| tree.root());
    let key = finding.zombies.last().copied().or(in_tree).or(finding.piled.last().copied());
    model.table.get(key.or(finding.culprit)?)
}

/// The oldest first, each as it was when it forked the next.
fn ancestors(model: &Model, process: &Process) -> Vec<Node> {
    let mut ancestors: Vec<_> = model.table.named_ancestors(process).collect();
    ancestors.reverse();
    let as_it_forked = |(depth, (ancestor, name)): (usize, (&Process, &Arc<str>))| {
        let mut node = node(model, ancestor, depth);
        if node.process.name != *name {
            node.later_name =
                Some(std::mem::replace(&mut node.process.name, name.clone()).to_string());
        }
        node
    };
    ancestors.into_iter().enumerate().map(as_it_forked).collect()
}

/// What was over before `holder` of a PID started is about another process.
fn with_past(
    known: &[&Finding],
    past: &Past,
    holder: Option<&Process>,
    model: &Model,
) -> Vec<report::Finding> {
    let mut findings: Vec<_> = known.iter().map(|finding| finding.facts.report()).collect();
    let started = holder.map(|process| model.calendar.rfc3339(process.started()));
    // A look with no daemon does not know since when, and the history may.
    let is_new = |one: &&report::Finding| {
        findings.iter().all(|known| (&known.id, &known.since) != (&one.id, &one.since))
            && one.resolved.as_ref().is_none_or(|end| Some(&end.time) >= started.as_ref())
    };
    let mut more: Vec<_> = past.findings.iter().filter(is_new).collect();
    more.sort_by_key(|one| one.resolved.is_some() || one.last_seen.is_some());
    let more: Vec<_> = more.into_iter().take(MAX_PAST_FINDINGS).cloned().collect();
    findings.extend(more);
    findings
}

/// The history's, and those of other dead processes that were found and that it does not keep.
fn deaths(model: &Model, found: &[&Process], past: &Past) -> Vec<KeptDeath> {
    let is_counted = |death: &KeptDeath| {
        past.deaths.iter().any(|kept| {
            (&kept.cgroup, &kept.lineage) == (&death.cgroup, &death.lineage)
                && (&kept.first_time..=&kept.time).contains(&&death.time)
        })
    };
    let remembered = found.iter().skip(1).filter_map(|one| model.scene().death_of(one));
    let remembered = remembered.take(MAX_DEATHS).filter(|death| !is_counted(death));
    let mut deaths: Vec<_> =
        past.deaths.iter().take(MAX_DEATHS).cloned().chain(remembered).collect();
    deaths.sort_by(|a, b| b.time.cmp(&a.time));
    deaths.truncate(MAX_DEATHS);
    deaths
}
