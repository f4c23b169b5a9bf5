//! The story of a process, a finding or a workload.

use reaper_core::lineage::{Cause, Parentage};
use reaper_core::report::{Action, Death, KeptDeath, Node, Orphaning, State, Story};
use reaper_core::time::date_and_time;

use super::tree::Row;
use super::{Color, Page};

/// So that a story fits a screen. `--json` has more.
const MAX_DEATHS: usize = 3;
const MAX_ACTIONS: usize = 5;
const MAX_OTHERS: usize = 3;

fn is_a_later_holder(node: &Node, action: &Action) -> bool {
    let pid = node.process.pid;
    let was_freed = action.freed.iter().any(|one| one.pid == pid);
    action.touches(pid) && (node.started > action.time || (was_freed && node.ended.is_none()))
}

impl Page {
    pub fn story(&mut self, story: &Story) {
        for finding in &story.findings {
            self.finding(finding, None);
            self.line("");
        }
        if let Some(node) = &story.process {
            self.biography(node);
            let others = story.others.iter().map(|one| match &one.workload {
                Some(workload) => format!("{} in {workload}", one.process),
                None => one.process.to_string(),
            });
            self.fields("also running", others, MAX_OTHERS);
            self.line("");
            self.rows(&lineage(&story.ancestors, node));
        }
        let is_told = |death: &&KeptDeath| {
            let is_it = |one: &Node| one.process == death.process && one.ended.is_some();
            death.count == 1 && story.process.as_ref().is_some_and(is_it)
        };
        let deaths: Vec<_> = story.deaths.iter().filter(|death| !is_told(death)).collect();
        for death in deaths.iter().take(MAX_DEATHS) {
            self.end_paragraph();
            self.death(death);
        }
        if deaths.len() > MAX_DEATHS {
            self.line("There were more deaths; `reaper history` lists them.");
        }
        let older = story.actions.len().saturating_sub(MAX_ACTIONS);
        if older > 0 {
            self.end_paragraph();
            self.line("There were earlier actions; `reaper history` lists them.");
        }
        for action in &story.actions[older..] {
            self.end_paragraph();
            if story.process.as_ref().is_some_and(|node| is_a_later_holder(node, action)) {
                self.line("This was done to an earlier process that had the same PID:");
            }
            self.past_action(action);
        }
        story.notes.iter().for_each(|note| self.paragraph(0, note));
    }

    fn end_paragraph(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.line("");
        }
    }

    fn biography(&mut self, node: &Node) {
        self.line(self.colored(Color::Bold, &node.process));
        node.workload.iter().for_each(|workload| self.field("workload", workload));
        let starter = match &node.birth_parent {
            Some(parent) if node.parentage == Parentage::Unknown => {
                format!("{parent}, unless that only adopted it")
            }
            Some(parent) if node.ancestors_omitted => format!("a descendant of {parent}"),
            Some(parent) => parent.to_string(),
            None => "an unknown process".into(),
        };
        self.field("started", format!("{} by {starter}", date_and_time(&node.started)));
        if let Some(Orphaning { time, cause, evidence, parent_ended }) = &node.orphaned {
            let when = time.as_deref().map_or("at an unknown time".into(), date_and_time);
            let how =
                parent_ended.as_ref().map_or("how its parent ended is unknown".into(), |death| {
                    format!("its parent {}", told(death))
                });
            let label = if *cause == Cause::Handover { "handed over" } else { "orphaned" };
            self.field(label, format!("{when}: {how} ({}, {evidence})", cause.label()));
            self.field(
                "adopted by",
                node.parent.as_ref().map_or("an unknown process".into(), ToString::to_string),
            );
        }
        self.signals(&node.signals);
        if let Some(death) = &node.ended {
            self.field(
                "ended",
                format!(
                    "{}: it {}",
                    death.time.as_deref().map_or("at an unknown time".into(), date_and_time),
                    told(death)
                ),
            );
        }
        let now = match (node.state, &node.parent) {
            (State::Zombie, Some(parent)) => format!("a zombie, until {parent} waits for it"),
            (State::Outside, _) => "not watched: a kernel thread, or outside --cgroup".into(),
            (state, _) => state.to_string(),
        };
        self.field("now", now);
        self.usage(node.usage, node.use_seen.as_deref());
    }
}

/// A run of a runtime's own processes takes one row.
fn lineage<'a>(ancestors: &'a [Node], process: &'a Node) -> Vec<Row<'a>> {
    let runs = ancestors.chunk_by(|one, next| one.is_runtime && next.is_runtime);
    let row = |(depth, run): (usize, &'a [Node])| match run {
        [_, .., last] => {
            let mut names: Vec<_> = run.iter().map(|one| &*one.process.name).collect();
            names.dedup();
            Row {
                depth,
                text: format!("the runtime ({})", names.join(" > ")),
                node: last,
                is_folded: true,
            }
        }
        _ => Row::of(&[&run[0]], depth),
    };
    runs.chain([std::slice::from_ref(process)]).enumerate().map(row).collect()
}

/// With the sender's PID, which a list has no room for.
fn told(death: &Death) -> String {
    let sender = death.sender.as_ref().map(|sender| format!(", from PID {}", sender.pid));
    death.in_a_sentence() + &sender.unwrap_or_default()
}
