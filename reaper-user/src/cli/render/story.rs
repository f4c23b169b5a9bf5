//! Trees and stories.

use super::{Color, Page};
use reaper_core::lineage::{Cause, Parentage};
use reaper_core::report::{Action, Death, Node, Orphaning, State, Story, Tree};
use reaper_core::time::date_and_time;

/// A deeper process is drawn at this depth.
const MAX_DRAWN_DEPTH: usize = 64;

fn is_a_later_holder(node: &Node, action: &Action) -> bool {
    let pid = node.process.pid;
    let was_freed = action.freed.iter().any(|one| one.pid == pid);
    action.touches(pid) && (node.started > action.time || (was_freed && node.ended.is_none()))
}

impl Page {
    pub fn tree(&mut self, tree: &Tree) {
        if tree.processes.is_empty() {
            self.line("No process is being watched.");
        }
        self.nodes(&tree.processes.iter().collect::<Vec<_>>());
        if tree.omitted > 0 {
            self.line(format!("and {} more; give a target to see them", tree.omitted));
        }
    }

    fn nodes(&mut self, nodes: &[&Node]) {
        let mut has_younger_sibling = vec![false; nodes.len()];
        let mut follows: Vec<bool> = Vec::new();
        for (index, node) in nodes.iter().enumerate().rev() {
            follows.resize(node.depth + 1, false);
            has_younger_sibling[index] = std::mem::replace(&mut follows[node.depth], true);
        }
        let mut above: Vec<(bool, &Node)> = Vec::new();
        for (&node, goes_on) in nodes.iter().zip(has_younger_sibling) {
            above.truncate(node.depth);
            let trunks = above
                .iter()
                .skip(1)
                .take(MAX_DRAWN_DEPTH)
                .map(|(goes_on, _)| if *goes_on { "│  " } else { "   " });
            let branch = (node.depth > 0).then_some(if goes_on { "├─ " } else { "└─ " });
            let lines = self.colored(Color::Dim, trunks.chain(branch).collect::<String>());
            let is_elsewhere =
                above.last().is_none_or(|(_, parent)| parent.workload != node.workload);
            let place = node
                .workload
                .as_ref()
                .filter(|_| is_elsewhere)
                .map(|name| self.colored(Color::Cyan, format!("  [{name}]")));
            self.push(&lines);
            let column = 3 * node.depth.min(MAX_DRAWN_DEPTH + 1);
            self.flow(column, &(self.node(node) + &place.unwrap_or_default()));
            above.push((goes_on, node));
        }
    }

    fn node(&self, node: &Node) -> String {
        let process = &node.process;
        let inside = if process.ns_pid == process.pid {
            String::new()
        } else {
            format!(" ({} inside)", process.ns_pid)
        };
        let name = node
            .args
            .as_ref()
            .filter(|args| !args.is_empty())
            .map_or(process.name.to_string(), |args| args.join(" "));
        let mut facts: Vec<_> = state(node).into_iter().collect();
        facts.extend(node.orphaned.as_ref().map(|orphaned| {
            let adopter = node.parent.as_ref().map_or("an unknown process".into(), |parent| {
                format!("{} {}", parent.name, parent.pid)
            });
            match orphaned.cause {
                Cause::Handover => format!("handed over to {adopter}"),
                Cause::Detached => format!("detached, adopted by {adopter}"),
                Cause::Unknown if node.birth_parent.is_none() => {
                    format!("adopted by {adopter} from an unknown parent")
                }
                _ => format!("orphaned, adopted by {adopter}"),
            }
        }));
        facts.extend(node.later_name.as_ref().map(|name| format!("later became {name}")));
        facts.extend(node.ancestors_omitted.then(|| "some dead ancestors are left out".into()));
        let text = format!(
            "{name} {}{inside}{}{}",
            process.pid,
            if facts.is_empty() { "" } else { "  " },
            facts.join("; ")
        );
        match node.state {
            State::Reaped | State::Outside => self.colored(Color::Dim, text),
            State::Zombie => self.colored(Color::Yellow, text),
            _ => text,
        }
    }

    pub fn story(&mut self, story: &Story) {
        for finding in &story.findings {
            self.finding(finding, None);
            self.line("");
        }
        if let Some(node) = &story.process {
            self.biography(node);
            self.line("");
            self.nodes(&story.ancestors.iter().chain([node]).collect::<Vec<_>>());
        }
        for action in &story.actions {
            if !self.text.is_empty() && !self.text.ends_with("\n\n") {
                self.line("");
            }
            if story.process.as_ref().is_some_and(|node| is_a_later_holder(node, action)) {
                self.line("This was done to an earlier process that had the same PID:");
            }
            self.past_action(action);
        }
        story.notes.iter().for_each(|note| self.paragraph(0, note));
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
            (State::Outside, _) => "outside --cgroup, and not watched".into(),
            (state, _) => state.to_string(),
        };
        self.field("now", now);
    }
}

fn state(node: &Node) -> Option<String> {
    let death = node.ended.as_ref().map(|death| format!(", {death}")).unwrap_or_default();
    match node.state {
        State::Alive => None,
        State::Outside => Some("not watched".into()),
        State::Reaped => Some(format!("dead{death}")),
        state => Some(format!("{state}{death}")),
    }
}

/// With the sender's PID, which a list has no room for.
fn told(death: &Death) -> String {
    let sender = death.sender.as_ref().map(|sender| format!(", from PID {}", sender.pid));
    death.in_a_sentence() + &sender.unwrap_or_default()
}
