//! What has happened, in files that outlast the workload, the daemon and a reboot.
//! `docs/state.md` describes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::diagnose::DeathGroup;
use crate::finding::Facts;
use crate::ids::ProcessRef;
use crate::lines::{self, Unreadable};
use crate::report::{self, Action, ActionResult, AnsweredBy, Downtime, History, KeptDeath, SCHEMA};
use crate::text::counted;
use crate::time::Timestamp;
use crate::workload::{Workload, ambiguity, is_within};

const FORMAT: &str = "reaper history";
const VERSION: u32 = 1;
/// An answer has the latest findings and actions, up to either of these.
pub const MAX_ANSWERED: usize = 1000;
const MAX_ANSWERED_BYTES: usize = 4 << 20;
/// Deaths have as much room again. Of that, one workload gets this much unless it is asked for.
const MAX_DEATHS_OF_A_WORKLOAD: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    /// `None` if it is about the whole host.
    pub workload: Option<Workload>,
    pub what: What,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum What {
    /// As it opened, changed or resolved.
    Finding(Box<Facts>),
    Action(Box<Action>),
    /// A later line of the same group has its later count.
    Deaths(Box<DeathGroup>),
    /// A daemon has started. [`Downtime`] says what the fields mean.
    Gap {
        from: Timestamp,
        from_is_exact: bool,
    },
}

impl Entry {
    pub fn append_to(&self, file: &mut Vec<u8>) {
        lines::append(file, self);
    }
}

/// What a file of the history starts with.
pub fn header() -> Vec<u8> {
    lines::begin(FORMAT, VERSION)
}

/// Whether this version may append to a file that starts with these bytes.
pub fn check_header(start: &[u8]) -> Result<(), Unreadable> {
    lines::open(start, FORMAT, VERSION).map(drop)
}

/// Every part that is given must match.
#[derive(Clone, Default)]
pub struct Query {
    /// A cgroup, and all below it.
    pub within: Option<String>,
    pub target: Option<String>,
    /// A finding's, which brings its actions too, or an action's.
    pub id: Option<String>,
    /// Only findings and deaths that are about such a process, and no actions.
    pub process: Option<Wanted>,
    /// What ended before this is left out.
    pub since: Timestamp,
}

/// How a person can point at a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Pid(u32),
    /// In its own PID namespace.
    InnerPid(u32),
    Name(String),
    Port(u16),
}

/// The history has only the name that was shown, which can have a package before it.
fn is_called(shown: &str, name: &str) -> bool {
    shown == name || shown.split_once('/').is_some_and(|(_, file)| file == name)
}

impl Wanted {
    fn is_pids(&self, (pid, ns_pid): (u32, u32)) -> bool {
        *self == Self::Pid(pid) || *self == Self::InnerPid(ns_pid)
    }

    pub fn is(&self, process: &ProcessRef) -> bool {
        self.is_pids((process.pid, process.ns_pid))
            || matches!(self, Self::Name(name) if is_called(&process.name, name))
    }

    pub fn is_in(&self, facts: &Facts) -> bool {
        match self {
            Self::Port(port) => facts.ports.contains(port),
            Self::Name(name)
                if facts.origins.iter().any(|origin| is_called(origin.name(), name)) =>
            {
                true
            }
            Self::Name(_) => facts.processes().any(|process| self.is(process)),
            // A leak lasts, and a PID in it may have been any process's since.
            Self::Pid(_) | Self::InnerPid(_) => {
                facts.is_incident() && facts.processes().any(|process| self.is(process))
            }
        }
    }
}

/// Puts together the answer to a query. It must be given the latest entries first.
pub struct Search {
    query: Query,
    /// By opening and id, with when each was last seen, unless it is known to be open.
    findings: BTreeMap<(Option<Timestamp>, String), (Facts, Option<Timestamp>)>,
    actions: BTreeMap<String, Action>,
    /// By the first one's time, its cgroup and its likeness.
    deaths: BTreeMap<(String, String, u64), KeptDeath>,
    deaths_by_cgroup: BTreeMap<String, usize>,
    death_bytes: usize,
    are_deaths_cut: bool,
    gaps: Vec<Downtime>,
    bytes: usize,
    is_cut: bool,
    damaged: usize,
    unknown: usize,
    pub notes: Vec<String>,
}

impl Search {
    pub fn new(query: Query) -> Self {
        Self {
            query,
            findings: BTreeMap::new(),
            actions: BTreeMap::new(),
            deaths: BTreeMap::new(),
            deaths_by_cgroup: BTreeMap::new(),
            death_bytes: 0,
            are_deaths_cut: false,
            gaps: Vec::new(),
            bytes: 0,
            is_cut: false,
            damaged: 0,
            unknown: 0,
            notes: Vec::new(),
        }
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// Whether older entries would be left out anyway.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// One that the running daemon has in memory, and so knows best.
    pub fn take_known(&mut self, facts: &Facts, workload: Option<&Workload>) {
        let is_recent = facts.resolved.is_none_or(|resolved| resolved.at >= self.query.since);
        if is_recent && self.query.selects_finding(facts, workload) {
            // Stored ones of this size have about so many bytes.
            self.take_finding(facts.clone(), None, 1000 + facts.origins.len() * 200);
        }
    }

    pub fn take_known_deaths(&mut self, group: &DeathGroup, workload: Option<&Workload>) {
        self.take_deaths(group, workload, 500 + group.latest.signals.len() * 400);
    }

    pub fn take_file(&mut self, name: &str, file: &[u8]) {
        let lines = match lines::open(file, FORMAT, VERSION) {
            Ok(lines) => lines,
            Err(Unreadable::Newer(_)) => {
                return self.notes.push(format!("{name} is from a newer reaper, and was skipped."));
            }
            Err(Unreadable::Damaged) => {
                return self.notes.push(format!("{name} is damaged, and was skipped."));
            }
        };
        for json in lines.rev() {
            match json.map(|json| (lines::parse::<Entry>(json), json.len())) {
                Some((Some(entry), bytes)) => self.take_entry(entry, bytes),
                Some((None, _)) => self.unknown += 1,
                None => self.damaged += 1,
            }
        }
    }

    /// From the audit log, which alone has those that were taken with no daemon.
    pub fn take_audited(&mut self, action: Action) {
        let Some(time) = Timestamp::parse(&action.time) else { return };
        let what = What::Action(Box::new(action.shortened()));
        self.take_entry(Entry { time, workload: None, what }, 2000);
    }

    fn take_entry(&mut self, Entry { time, workload, what }: Entry, bytes: usize) {
        if time < self.query.since {
            return;
        }
        let workload = workload.as_ref();
        match what {
            What::Finding(facts) => {
                if self.query.selects_finding(&facts, workload) {
                    self.take_finding(*facts, Some(time), bytes);
                }
            }
            What::Action(action) => {
                let (plan, ids) = (&action.plan, [&*action.id, &action.plan.finding]);
                if self.query.process.is_none()
                    && self.query.selects(&plan.cgroup, &plan.workload, workload, &ids)
                {
                    self.take_action(*action, bytes);
                }
            }
            What::Deaths(group) => self.take_deaths(&group, workload, bytes),
            What::Gap { from, from_is_exact } if self.gaps.len() < MAX_ANSWERED => {
                self.gaps.push(Downtime {
                    from: from.to_string(),
                    from_is_exact,
                    to: time.to_string(),
                });
            }
            What::Gap { .. } => {}
        }
    }

    fn take_finding(&mut self, facts: Facts, seen_at: Option<Timestamp>, bytes: usize) {
        let key = (facts.since, facts.id.clone());
        if let Some((later, _)) = self.findings.get_mut(&key) {
            // After a crash, the next daemon resolves again what the checkpoint still had open.
            if later.resolved.is_some_and(|one| one.was_unseen) && facts.resolved.is_some() {
                *later = facts;
            }
        } else if self.has_room(self.findings.len(), bytes) {
            self.findings.insert(key, (facts, seen_at));
        }
    }

    fn take_action(&mut self, action: Action, bytes: usize) {
        if let Some(known) = self.actions.get_mut(&action.id) {
            if known.result == ActionResult::Started {
                *known = action;
            }
        } else if self.has_room(self.actions.len(), bytes) {
            self.actions.insert(action.id.clone(), action);
        }
    }

    fn take_deaths(&mut self, group: &DeathGroup, workload: Option<&Workload>, bytes: usize) {
        let (death, query) = (&group.latest, &self.query);
        let is_wanted = |wanted: &Wanted| {
            wanted.is(&death.process) || group.earlier_pids.iter().any(|&pids| wanted.is_pids(pids))
        };
        let is_selected = query.selects(&death.cgroup, &death.workload, workload, &[])
            && query.process.as_ref().is_none_or(is_wanted)
            && Timestamp::parse(&death.time).is_some_and(|time| time >= query.since);
        let key = (death.first_time.clone(), death.cgroup.clone(), group.likeness);
        if !is_selected || self.deaths.contains_key(&key) {
            return;
        }
        let of_workload = self.deaths_by_cgroup.get(&death.cgroup).copied().unwrap_or(0);
        let has_room = self.deaths.len() < MAX_ANSWERED
            && self.death_bytes < MAX_ANSWERED_BYTES
            && (query.target.is_some() || of_workload < MAX_DEATHS_OF_A_WORKLOAD);
        if !has_room {
            self.are_deaths_cut = true;
            return;
        }
        self.deaths_by_cgroup.insert(death.cgroup.clone(), of_workload + 1);
        self.death_bytes += bytes;
        self.deaths.insert(key, death.clone());
    }

    fn has_room(&mut self, count: usize, bytes: usize) -> bool {
        let has_room = count < MAX_ANSWERED && self.bytes < MAX_ANSWERED_BYTES;
        self.bytes += if has_room { bytes } else { 0 };
        self.is_cut |= !has_room;
        has_room
    }

    pub fn finish(mut self, source: AnsweredBy) -> History {
        let skipped = [(self.damaged, "damaged"), (self.unknown, "from a newer reaper")];
        for (count, why) in skipped.into_iter().filter(|&(count, _)| count > 0) {
            self.notes
                .push(format!("Skipped as {why}: {} of the history.", counted(count, "line")));
        }
        if self.is_cut || self.are_deaths_cut {
            self.notes.push("Only the latest are shown. Give a target to see further back.".into());
        }
        // A write that failed half-way is tried again whole.
        self.gaps.dedup();
        let mut actions: Vec<_> = self.actions.into_values().collect();
        actions.sort_by(|a, b| b.time.cmp(&a.time));
        if let Some(target) = &self.query.target {
            let findings = self.findings.values().map(|(facts, _)| facts.workload.clone());
            let labels = findings.chain(self.deaths.values().map(|death| death.workload.clone()));
            self.notes.extend(ambiguity(target, labels).map(|it| format!("{it}. All are shown.")));
        }
        let mut deaths: Vec<_> = self.deaths.into_values().collect();
        deaths.sort_by(|a, b| b.time.cmp(&a.time));
        History {
            schema: SCHEMA,
            source,
            findings: self.findings.into_values().rev().map(describe).collect(),
            actions,
            deaths,
            gaps: self.gaps,
            notes: self.notes,
        }
    }
}

fn describe((facts, seen_at): (Facts, Option<Timestamp>)) -> report::Finding {
    let mut finding = facts.report();
    if let Some(time) = seen_at.filter(|_| facts.resolved.is_none()) {
        finding.last_seen = Some(time.to_string());
        finding.now = None;
    }
    finding
}

impl Query {
    fn selects_finding(&self, facts: &Facts, workload: Option<&Workload>) -> bool {
        let is_users = facts.user.is_some()
            && facts.user == self.target
            && self.within.as_ref().is_none_or(|within| is_within(&facts.cgroup, within));
        (is_users || self.selects(&facts.cgroup, &facts.workload, workload, &[&facts.id]))
            && self.process.as_ref().is_none_or(|wanted| wanted.is_in(facts))
    }

    /// The audit log has only a workload's cgroup and label, so those must do without `workload`.
    pub fn selects(
        &self,
        cgroup: &str,
        label: &str,
        workload: Option<&Workload>,
        ids: &[&str],
    ) -> bool {
        let is_target = |target: &str| match workload {
            Some(workload) => workload.answers_to(target),
            None => crate::workload::label_answers_to(cgroup, label, target),
        };
        self.within.as_ref().is_none_or(|within| is_within(cgroup, within))
            && self.id.as_ref().is_none_or(|id| ids.contains(&id.as_str()))
            && self
                .target
                .as_deref()
                .is_none_or(|target| ids.contains(&target) || is_target(target))
    }
}
