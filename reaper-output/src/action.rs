//! Plans, and what came of them.

use super::{Color, Page};
use reaper_core::report::{
    Action, ActionKind, ActionResult, HeldPids, Plan, PlannedTree, ProcessRef, Spared,
};
use reaper_core::text::{counted, size};
use reaper_core::time::date_and_time;

const MAX_LINES: usize = 20;
const MAX_NAMED: usize = 12;

impl Page {
    pub fn plan(&mut self, plan: &Plan) {
        self.line(format!(
            "{}   {}    {}",
            self.colored(Color::Bold, &plan.workload),
            plan.kind,
            self.colored(Color::Dim, &plan.finding)
        ));
        self.paragraph(2, &plan.summary);
        if plan.refusal.is_some() {
            return;
        }
        match (plan.action, &plan.adopter) {
            (Some(ActionKind::Collect), Some(adopter)) => {
                self.field(
                    "collect",
                    format!(
                        "make {adopter} wait for {} that it adopted",
                        counted(plan.zombies.len(), "zombie")
                    ),
                );
                self.field("", listed(&plan.zombies));
            }
            _ => {
                self.field(
                    "terminate",
                    format!(
                        "{}, and any new children: SIGTERM, then SIGKILL",
                        counted(plan.size(), "process")
                    ),
                );
                self.fields("tree", plan.trees.iter().map(describe), usize::MAX);
            }
        }
        self.with_reasons("spared", &plan.spared);
        self.fields("warning", plan.warnings.iter().cloned(), MAX_LINES);
    }

    pub fn outcome(&mut self, action: &Action) {
        let (color, verdict) = match action.result {
            ActionResult::DryRun => return self.line("Dry run: nothing was touched."),
            ActionResult::Done => (Color::Green, "Done:"),
            ActionResult::Refused => (Color::Yellow, "Refused:"),
            ActionResult::Failed => (Color::Red, "Failed:"),
            ActionResult::Started | ActionResult::Incomplete => (Color::Yellow, "Incomplete:"),
        };
        self.push(&format!("{} ", self.colored(color, verdict)));
        let id = if action.result == ActionResult::Refused {
            String::new()
        } else {
            format!(" (action {})", action.id)
        };
        self.flow(verdict.len() + 1, &format!("{}{id}", action.outcome()));
        if action.result != ActionResult::Failed {
            self.with_reasons("left", &action.survivors);
        }
        if !action.freed.is_empty() {
            self.line("The cause is still there: `reaper status` has the fix if it leaks again.");
        }
        if let Some(HeldPids { adopter, command, after_seconds }) = &action.held {
            self.paragraph(
                0,
                &format!("The PIDs are still held, because {adopter} does not collect them."),
            );
            if let Some(command) = command {
                self.line(format!("To free them, wait {after_seconds}s and run: {command}"));
            }
        }
    }

    pub(super) fn past_action(&mut self, action: &Action) {
        let kind = action.plan.action.map_or("action", ActionKind::label);
        self.line(self.colored(
            Color::Bold,
            format!(
                "reaper {kind} by {}, {}    {}",
                action.by,
                date_and_time(&action.time),
                action.id
            ),
        ));
        self.field(
            "because",
            format!("{} {}: {}", action.plan.kind, action.plan.finding, action.plan.summary),
        );
        self.field("workload", &action.plan.workload);
        self.fields("tree", action.plan.trees.iter().map(describe), MAX_LINES);
        self.field(action.result.label(), action.outcome());
        self.with_reasons("left", &action.survivors);
    }

    fn with_reasons(&mut self, label: &str, processes: &[Spared]) {
        self.fields(
            label,
            processes.iter().map(|one| format!("{}: {}", one.process, one.reason)),
            MAX_LINES,
        );
    }
}

fn describe(tree: &PlannedTree) -> String {
    let memory = tree.memory_bytes.map(|bytes| format!("; {}", size(bytes))).unwrap_or_default();
    let adopter =
        tree.adopter.as_ref().map(|adopter| format!("; adopted by {adopter}")).unwrap_or_default();
    format!("{}; {}{adopter}{memory}", listed(&tree.members), tree.origin.describe())
}

fn listed(processes: &[ProcessRef]) -> String {
    let named = processes.iter().take(MAX_NAMED).map(|one| format!("{} {}", one.name, one.pid));
    let more =
        processes.len().checked_sub(MAX_NAMED + 1).map(|more| format!("and {} more", more + 1));
    named.chain(more).collect::<Vec<_>>().join(", ")
}
