//! Plans and actions: `reaper clean --json`, and the lines of the audit log.

use serde::{Deserialize, Serialize};

use super::{ActionKind, Evidence, Kind, Origin, ProcessRef, SCHEMA, short_id};
use crate::ids::Identity;
use crate::labelled::labelled;
use crate::text::{counted, size};
use crate::time::{Calendar, Moment};

labelled!(ActionResult {
    /// Written before anything is touched. A second record with the same id follows.
    Started = "started",
    Done = "done",
    /// Something remains.
    Incomplete = "incomplete",
    Failed = "failed",
    Refused = "refused",
    DryRun = "dry-run",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub finding: String,
    pub kind: Kind,
    pub evidence: Evidence,
    pub cgroup: String,
    pub workload: String,
    pub summary: String,
    pub culprit: Option<ProcessRef>,
    /// `None` if no action suits this kind of finding.
    pub action: Option<ActionKind>,
    /// What `terminate` will end.
    pub trees: Vec<PlannedTree>,
    /// What `collect` will clear, and who is made to wait for it.
    pub zombies: Vec<ProcessRef>,
    pub adopter: Option<ProcessRef>,
    pub spared: Vec<Spared>,
    /// What the action can do to the application.
    pub warnings: Vec<String>,
    /// Why nothing will be done.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTree {
    pub root: Identity,
    /// The root first.
    pub members: Vec<ProcessRef>,
    pub origin: Origin,
    pub adopter: Option<ProcessRef>,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spared {
    #[serde(flatten)]
    pub process: ProcessRef,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub schema: u32,
    pub id: String,
    pub time: String,
    /// `rule N`, or `hand (uid N)`.
    pub by: String,
    pub forced: bool,
    pub result: ActionResult,
    #[serde(flatten)]
    pub plan: Plan,
    /// The processes that ended, or the zombies that were collected.
    pub freed: Vec<ProcessRef>,
    pub freed_bytes: Option<u64>,
    pub survivors: Vec<Spared>,
    /// Of `collect`: the longest that the adopter's thread was held.
    pub longest_pause_ms: Option<f64>,
    pub error: Option<String>,
    /// Of `terminate`, where the adopter leaves what has ended as zombies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldPids>,
    /// Only in the history, which cuts long lists. The audit log has them whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldPids {
    pub adopter: ProcessRef,
    /// It collects them, once they have been zombies for so long.
    pub command: Option<String>,
    pub after_seconds: u64,
}

/// How many processes an action had, before its lists were cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub planned: usize,
    pub freed: usize,
    pub survivors: usize,
}

const MAX_SHORT_LIST: usize = 100;
const MAX_SHORT_TREES: usize = 10;

impl Action {
    /// A refusal or a dry run, until it is carried out.
    pub fn of(plan: Plan, by: String, forced: bool, now: Moment, calendar: Calendar) -> Self {
        Self {
            schema: SCHEMA,
            id: short_id(
                'a',
                &format!("{} {} {}", calendar.booted.as_nanos(), now.0, plan.finding),
            ),
            time: calendar.rfc3339(now),
            by,
            forced,
            result: if plan.refusal.is_some() {
                ActionResult::Refused
            } else {
                ActionResult::DryRun
            },
            plan,
            freed: Vec::new(),
            freed_bytes: None,
            survivors: Vec::new(),
            longest_pause_ms: None,
            error: None,
            held: None,
            totals: None,
        }
    }

    pub fn totals(&self) -> Totals {
        self.totals.unwrap_or_else(|| Totals {
            planned: self.plan.size(),
            freed: self.freed.len(),
            survivors: self.survivors.len(),
        })
    }

    /// With lists of a bounded length, and `totals` if that cut any of those three.
    pub fn shortened(mut self) -> Self {
        let whole = self.totals();
        self.plan.trees.truncate(MAX_SHORT_TREES);
        self.plan.trees.iter_mut().for_each(|tree| tree.members.truncate(MAX_SHORT_LIST));
        self.plan.zombies.truncate(MAX_SHORT_LIST);
        self.plan.spared.truncate(MAX_SHORT_LIST);
        self.plan.warnings.truncate(MAX_SHORT_LIST);
        self.freed.truncate(MAX_SHORT_LIST);
        self.survivors.truncate(MAX_SHORT_LIST);
        if self.totals() != whole {
            self.totals = Some(whole);
        }
        self
    }

    /// `ended 11 processes, freeing 412 MiB`, or the reason why not.
    pub fn outcome(&self) -> String {
        let (verb, done, noun) = match self.plan.action {
            Some(ActionKind::Collect) => ("collect", "collected", "zombie"),
            _ => ("end", "ended", "process"),
        };
        let reason = self.error.as_ref().or(self.plan.refusal.as_ref());
        let roots = self.plan.trees.iter().filter_map(|tree| tree.members.first());
        let from = roots.take(3).map(ProcessRef::to_string).reduce(|a, b| format!("{a}, {b}"));
        let totals = self.totals();
        let planned = counted(totals.planned, noun)
            + &from.map(|roots| format!(", starting with {roots}")).unwrap_or_default();
        match self.result {
            ActionResult::Started => format!("about to {verb} {planned}"),
            ActionResult::DryRun => format!("would {verb} {planned}"),
            ActionResult::Refused | ActionResult::Failed => reason.cloned().unwrap_or_default(),
            ActionResult::Done | ActionResult::Incomplete => [
                Some(format!("{done} {}", counted(totals.freed, noun))),
                self.freed_bytes.map(|bytes| format!(", freeing {}", size(bytes))),
                self.longest_pause_ms.map(|pause| format!(", with no pause over {pause:.1} ms")),
                (totals.survivors > 0).then(|| format!("; {} left", totals.survivors)),
                reason.map(|reason| format!(": {reason}")),
            ]
            .into_iter()
            .flatten()
            .collect(),
        }
    }

    pub fn touches(&self, pid: u32) -> bool {
        self.result != ActionResult::Refused
            && self.plan.targets().chain(&self.freed).any(|one| one.pid == pid)
    }
}

impl Plan {
    pub fn targets(&self) -> impl Iterator<Item = &ProcessRef> {
        self.trees.iter().flat_map(|tree| &tree.members).chain(&self.zombies)
    }

    pub fn size(&self) -> usize {
        self.zombies.len() + self.trees.iter().map(|tree| tree.members.len()).sum::<usize>()
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { id, by, plan, result, .. } = self;
        write!(
            f,
            "action {id} by {by} on {} {}, {result}: {}",
            plan.kind,
            plan.finding,
            self.outcome()
        )
    }
}
