//! Lineage, drawn as a tree.

use std::collections::{BTreeSet, HashMap};

use reaper_core::lineage::Cause;
use reaper_core::report::{Node, State, Tree};

use super::{Color, Page};

/// A deeper process is drawn at this depth.
const MAX_DRAWN_DEPTH: usize = 64;
const MAX_PIDS_OF_A_GROUP: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Siblings {
    /// Those that are alike, and whose descendants are alike too, share a line.
    Grouped,
    Each,
}

pub(super) struct Row<'a> {
    pub depth: usize,
    pub text: String,
    /// One of those that the row stands for.
    pub node: &'a Node,
    /// It stands for a chain of processes, which can be in several workloads.
    pub is_folded: bool,
}

impl Page {
    pub fn tree(&mut self, tree: &Tree, siblings: Siblings) {
        if tree.processes.is_empty() {
            self.line("No process is being watched.");
        }
        let rows = match siblings {
            Siblings::Grouped => grouped(&tree.processes),
            Siblings::Each => {
                tree.processes.iter().map(|node| Row::of(&[node], node.depth)).collect()
            }
        };
        self.rows(&rows);
        if rows.len() < tree.processes.len() {
            self.line(
                self.colored(
                    Color::Dim,
                    "× stands for processes that are alike; --all lists each.",
                ),
            );
        }
        if tree.omitted > 0 {
            self.line(format!("and {} more; give a target to see them", tree.omitted));
        }
    }

    pub(super) fn rows(&mut self, rows: &[Row<'_>]) {
        let mut has_younger_sibling = vec![false; rows.len()];
        let mut follows: Vec<bool> = Vec::new();
        for (index, row) in rows.iter().enumerate().rev() {
            follows.resize(row.depth + 1, false);
            has_younger_sibling[index] = std::mem::replace(&mut follows[row.depth], true);
        }
        let mut above: Vec<(bool, Option<&String>)> = Vec::new();
        for (Row { depth, text, node, is_folded }, goes_on) in rows.iter().zip(has_younger_sibling)
        {
            above.truncate(*depth);
            let trunks = above
                .iter()
                .skip(1)
                .take(MAX_DRAWN_DEPTH)
                .map(|(goes_on, _)| if *goes_on { "│  " } else { "   " });
            let branch = (*depth > 0).then_some(if goes_on { "├─ " } else { "└─ " });
            let lines = self.colored(Color::Dim, trunks.chain(branch).collect::<String>());
            let is_elsewhere =
                above.last().is_none_or(|&(_, shown)| shown != node.workload.as_ref());
            let place = node
                .workload
                .as_ref()
                .filter(|_| is_elsewhere && !*is_folded)
                .map(|name| self.colored(Color::Cyan, format!("  [{name}]")));
            let text = match node.state {
                State::Reaped | State::Outside => self.colored(Color::Dim, text),
                State::Zombie => self.colored(Color::Yellow, text),
                _ => text.clone(),
            };
            self.push(&lines);
            self.flow(3 * (*depth).min(MAX_DRAWN_DEPTH + 1), &(text + &place.unwrap_or_default()));
            above.push((goes_on, node.workload.as_ref().filter(|_| !is_folded)));
        }
    }
}

impl<'a> Row<'a> {
    /// `alike` is not empty.
    pub fn of(alike: &[&'a Node], depth: usize) -> Self {
        let (node, process) = (alike[0], &alike[0].process);
        let numbers = match alike.len() {
            1 if process.ns_pid == process.pid => process.pid.to_string(),
            1 => format!("{} ({} inside)", process.pid, process.ns_pid),
            count => {
                let pids =
                    alike.iter().take(MAX_PIDS_OF_A_GROUP).map(|one| one.process.pid.to_string());
                let more = (count > MAX_PIDS_OF_A_GROUP).then(|| "...".into());
                format!("×{count} ({})", pids.chain(more).collect::<Vec<_>>().join(", "))
            }
        };
        let facts = facts(node);
        let gap = if facts.is_empty() { "" } else { "  " };
        Self {
            depth,
            text: format!("{} {numbers}{gap}{facts}", name(node)),
            node,
            is_folded: false,
        }
    }
}

/// With no recursion, since a lineage can be thousands deep.
fn grouped(nodes: &[Node]) -> Vec<Row<'_>> {
    // The roots are the children of the index after the last.
    let mut children = vec![Vec::new(); nodes.len() + 1];
    let mut path = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        children[path.last().copied().unwrap_or(nodes.len())].push(index);
        path.push(index);
    }
    let (mut shapes, mut known) = (vec![0; nodes.len()], HashMap::new());
    for (index, node) in nodes.iter().enumerate().rev() {
        let below: BTreeSet<_> = children[index].iter().map(|&child| shapes[child]).collect();
        let next = known.len();
        shapes[index] =
            *known.entry((name(node), facts(node), &node.cgroup, below)).or_insert(next);
    }
    let groups_below = |parents: &[usize], depth: usize| {
        let (mut groups, mut places) = (Vec::<(Vec<_>, _)>::new(), HashMap::new());
        for &child in parents.iter().flat_map(|&parent| &children[parent]) {
            let place = *places.entry(shapes[child]).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), (Vec::new(), depth));
            groups[place].0.push(child);
        }
        groups.into_iter().rev()
    };
    let (mut rows, mut pending) = (Vec::new(), Vec::from_iter(groups_below(&[nodes.len()], 0)));
    while let Some((group, depth)) = pending.pop() {
        rows.push(Row::of(&group.iter().map(|&index| &nodes[index]).collect::<Vec<_>>(), depth));
        pending.extend(groups_below(&group, depth + 1));
    }
    rows
}

fn name(node: &Node) -> String {
    let args = node.args.as_ref().filter(|args| !args.is_empty());
    args.map_or(node.process.name.to_string(), |args| args.join(" "))
}

fn facts(node: &Node) -> String {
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
    facts.join("; ")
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
