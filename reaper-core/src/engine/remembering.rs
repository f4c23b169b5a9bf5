//! What outlasts the daemon: when to write a checkpoint and what goes into the history, and how
//! the next daemon takes up from there.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Core;
use super::schedule::Timer;
use crate::bounds::Bound;
use crate::checkpoint::{self, Checkpoint, Line, Saved, Site};
use crate::diagnose::{Change, orphaned_at};
use crate::enforce::policy::Policy;
use crate::finding::{Facts, How, Leak, Resolved, Wanted};
use crate::history::{Entry, What};
use crate::ids::WorkloadId;
use crate::lineage::{StoredProcess, Watch};
use crate::output::Output;
use crate::program::Names;
use crate::report::{Action, Downtime, FindingChange};
use crate::text::counted;
use crate::time::Moment;
use crate::workload::Workload;

/// The first after a finding opens, changes or resolves, or an action. The second after a count
/// has changed, or the orphans have. Each is also a rate, which holds back a large checkpoint.
const SOON: Urgency = Urgency { wait: Duration::from_secs(1), bytes_per_second: 500_000 };
const LATER: Urgency = Urgency { wait: Duration::from_secs(30), bytes_per_second: 20_000 };
const WHILE_FORECASTING: Urgency = Urgency { wait: Duration::from_secs(300), ..LATER };
const PAUSE_PER_COST: u32 = 50;
/// A younger orphan is probably about to exit.
const ORPHAN_COUNTS_AFTER: Duration = Duration::from_secs(10);
/// A workload can put this many lines of each [`Share`] into the history at once, and then one in each period.
/// So one that makes them without pause pushes out no other's.
const HISTORY_BURST: u32 = 300;
const HISTORY_PERIOD: Duration = Duration::from_secs(120);
const START_NOTES_SHOWN_FOR: Duration = Duration::from_secs(3600);

struct Urgency {
    wait: Duration,
    bytes_per_second: u64,
}

/// Each has its own room in the history.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Share {
    Findings,
    Deaths,
    RepeatedDeaths,
}

#[derive(Default)]
pub struct Memory {
    /// `None` while there is nowhere to write a checkpoint.
    site: Option<Site>,
    keeps_history: bool,
    is_saving: bool,
    saved_at: Moment,
    saved_bytes: usize,
    save_cost: Duration,
    /// A hash of the findings' counts and the orphans, at the last review.
    population: u64,
    collecting_culprits: usize,
    /// By container, or else by cgroup: when its share of the history is whole again.
    history_used_until: FxHashMap<(Option<String>, Share), Moment>,
    start_notes: Vec<String>,
    /// Why nothing is stored.
    trouble: Option<String>,
}

/// What a daemon found in its state folder.
pub enum Restored {
    Nothing,
    Checkpoint(Box<Checkpoint>),
    /// There was one that is of no use. This says why, and the next replaces it.
    Skipped(String),
    /// There is one that must be left alone. This says why. The history is still kept.
    Untouchable(String),
    /// The folder cannot be used. This says why.
    NoFolder(String),
}

impl Core {
    /// Call before the first poll. From then on the core asks for checkpoints and history.
    pub fn restore(&mut self, site: Site, restored: Restored) {
        self.memory.keeps_history = true;
        self.memory.site = Some(site.clone());
        match restored {
            Restored::Nothing => {}
            Restored::Checkpoint(checkpoint) => self.take_up(&site, *checkpoint),
            Restored::Skipped(why) => self.note_skipped(&why),
            Restored::Untouchable(why) => {
                self.memory.site = None;
                return self.note_trouble(format!("No checkpoint is read or written: {why}."));
            }
            Restored::NoFolder(why) => {
                self.memory.site = None;
                self.memory.keeps_history = false;
                return self.note_trouble(format!("No state or history is kept: {why}."));
            }
        }
        // It also shows at once whether the folder can be written.
        self.checkpoint_within(&SOON);
    }

    /// The whole file. `None` if there is nowhere to write it.
    pub fn checkpoint(&self) -> Option<Vec<u8>> {
        let model = &self.model;
        let time = model.calendar.timestamp(model.now);
        let (site, is_last) = (self.memory.site.clone()?, self.actions.is_stopping);
        let saved = Saved { site, at: model.now, time, is_last, has_all_evidence: true };
        let patterns = |names: Names<'_>| model.config.ignore.name_patterns_matching(names);
        let lines = std::iter::once(Line::Policy(self.actions.policy.to_stored()))
            .chain(model.workloads.iter().cloned().map(Line::Workload))
            .chain(self.tracker.to_stored().map(|finding| Line::Finding(Box::new(finding))))
            .chain(self.pressure.to_stored(model.now).map(Line::Pressure))
            .chain(model.ends.to_stored().map(Line::Ends))
            .chain(model.table.to_stored(patterns).map(Line::Process));
        Some(checkpoint::encode(saved, lines))
    }

    /// For `reaper status`.
    pub fn state_notes(&self) -> impl Iterator<Item = &String> {
        let is_recent = self.model.now - self.model.started < START_NOTES_SHOWN_FOR;
        self.memory.start_notes.iter().filter(move |_| is_recent).chain(&self.memory.trouble)
    }

    /// Why nothing is stored, or nothing was when that was last tried.
    pub fn state_trouble(&self) -> Option<&str> {
        self.memory.trouble.as_deref()
    }

    fn take_up(&mut self, site: &Site, Checkpoint { saved, lines, skipped }: Checkpoint) {
        self.append(None, What::Gap { from: saved.time, from_is_exact: saved.is_last });
        if saved.site.boot_id != site.boot_id {
            self.resolve_after_reboot(lines);
            return self.note_skipped("it is from before the host was booted");
        }
        if saved.site.pid_namespace != site.pid_namespace {
            return self.note_skipped("it is from another PID namespace");
        }
        if saved.site.scope != site.scope {
            return self.note_skipped("it is from a daemon with another --cgroup");
        }
        if saved.at > self.model.now {
            return self.note_skipped("it was written later than now");
        }
        let mut processes = Vec::new();
        // Ids go on from the highest, which must leave room for that.
        for line in
            lines.into_iter().filter(|line| line.workload() < Some(WorkloadId(u64::MAX / 2)))
        {
            line.workload().inspect(|&id| self.model.workloads.reserve(id));
            match line {
                Line::Workload(workload) => self.model.workloads.restore(workload),
                Line::Finding(finding) => self.tracker.restore(*finding, self.model.now),
                Line::Pressure(pressure) => self.pressure.restore(pressure, self.model.now),
                Line::Ends(ends) => self.model.ends.restore(ends),
                Line::Process(process) => processes.push(process),
                Line::Policy(policy) => self.actions.policy = Policy::restore(policy),
                Line::Saved(_) | Line::End { .. } => {}
            }
        }
        if !saved.has_all_evidence {
            processes.iter_mut().for_each(StoredProcess::doubt_names);
        }
        let model = &mut self.model;
        model.table.restore(
            processes,
            |id| model.workloads.get(id).map(Workload::place),
            model.now,
        );
        if !saved.has_all_evidence {
            self.take_clients_from_findings(saved.at);
        }
        log::info!(
            "restored {} and {} from the checkpoint",
            counted(self.tracker.open().count(), "open finding"),
            counted(self.model.table.size(), "process")
        );
        self.note_gap_since(&saved, skipped);
    }

    /// Where its processes do not say so, a checkpoint's findings still show who has had a client.
    fn take_clients_from_findings(&mut self, at: Moment) {
        let has_had_client = |facts: &&Facts| matches!(&facts.leak, Leak::Abandoned(leak) if leak.wanted == Some(Wanted::NewClient));
        let wanted = self.tracker.open().map(|finding| &finding.facts).filter(has_had_client);
        let pids: FxHashSet<_> = wanted.flat_map(|facts| &facts.pids).collect();
        let table = &mut self.model.table;
        let servers =
            table.all().filter(|process| process.is_alive() && pids.contains(&process.pid));
        for server in servers.map(|server| server.key).collect::<Vec<_>>() {
            table.set_watch(
                server,
                Watch { last_asked: Some(at), looked_at: at, ..Watch::default() }.into(),
                &[],
            );
        }
    }

    fn note_gap_since(&mut self, saved: &Saved, skipped_lines: usize) {
        let to = self.model.calendar.rfc3339(self.model.now);
        let gap = Downtime { from: saved.time.to_string(), from_is_exact: saved.is_last, to };
        let mut note =
            format!("reaper was restarted. There is a gap {gap}, so some causes may be unknown.");
        if skipped_lines > 0 {
            note += &format!(
                " Its checkpoint lacked {}, for being too large or from a newer reaper.",
                counted(skipped_lines, "record")
            );
        }
        log::info!("{note}");
        self.memory.start_notes.push(note);
    }

    fn resolve_after_reboot(&mut self, lines: Vec<Line>) {
        let at = self.model.calendar.timestamp(Moment(0));
        let mut workloads = FxHashMap::default();
        for line in lines {
            match line {
                Line::Workload(workload) => drop(workloads.insert(workload.id, workload)),
                Line::Finding(mut one) if one.facts.resolved.is_none() && one.is_in_history => {
                    let at = at.max(one.facts.since.unwrap_or(at));
                    one.facts.resolved =
                        Some(Resolved { at, how: How::HostRebooted, was_unseen: true });
                    let workload = workloads.get(&one.workload).cloned();
                    self.append(workload, What::Finding(Box::new(one.facts)));
                }
                _ => {}
            }
        }
    }

    fn note_skipped(&mut self, why: &str) {
        let note = format!("The checkpoint was skipped, so earlier causes are unknown: {why}.");
        log::warn!("{note}");
        self.memory.start_notes.push(note);
    }

    fn note_trouble(&mut self, note: String) {
        if self.memory.trouble.is_none() {
            log::warn!("{note}");
        }
        self.memory.trouble = Some(note);
    }

    fn append(&mut self, workload: Option<Workload>, what: What) {
        if self.memory.keeps_history {
            let time = self.model.calendar.timestamp(self.model.now);
            self.outputs.push_back(Output::AppendToHistory(Box::new(Entry {
                time,
                workload,
                what,
            })));
        }
    }

    pub(super) fn remember_change(&mut self, change: Change) {
        self.checkpoint_within(&SOON);
        let is_owed = change.change == FindingChange::Resolved && change.is_in_history;
        // The history needs only the end of an incident.
        let is_told_later =
            change.facts.resolved.is_none() && self.tracker.is_resolved(&change.facts.id);
        if !self.memory.keeps_history || is_told_later {
            return;
        }
        if !is_owed && !self.take_share_of_history(change.workload, Share::Findings) {
            return;
        }
        self.tracker.note_in_history(&change.facts.id);
        let workload = self.model.workloads.get(change.workload).cloned();
        self.append(workload, What::Finding(Box::new(change.facts)));
    }

    /// As the daemon stops, since no other may follow it, and a finding grows between its entries.
    pub(super) fn remember_open_findings(&mut self) {
        let open: Vec<_> = self
            .tracker
            .current_in_history()
            .map(|one| (one.workload, one.facts.clone()))
            .collect();
        for (workload, facts) in open {
            let workload = self.model.workloads.get(workload).cloned();
            self.append(workload, What::Finding(Box::new(facts)));
        }
    }

    /// The rules' rate limit bounds these.
    pub(super) fn remember_action(&mut self, action: &Action, workload: WorkloadId) {
        self.checkpoint_within(&SOON);
        let workload = self.model.workloads.get(workload).cloned();
        self.append(workload, What::Action(Box::new(action.clone().shortened())));
    }

    pub(super) fn remember_deaths(&mut self) {
        for (id, group) in self.deaths.kept.take_lines(&self.model, self.actions.is_stopping) {
            // A new kind of death must find room, however many repeats are being counted.
            let is_repeat = group.latest.count > group.earlier_pids.len() as u64 + 1;
            let share = if is_repeat { Share::RepeatedDeaths } else { Share::Deaths };
            if self.memory.keeps_history && self.take_share_of_history(id, share) {
                let workload = self.model.workloads.get(id).cloned();
                self.append(workload, What::Deaths(Box::new(group)));
            }
        }
    }

    fn take_share_of_history(&mut self, id: WorkloadId, share: Share) -> bool {
        let (now, workload) = (self.model.now, self.model.workloads.get(id));
        let owner = workload.map(|one| one.container_id.as_ref().unwrap_or(&one.cgroup).clone());
        let used_until = self.memory.history_used_until.entry((owner, share)).or_default();
        if *used_until - now >= HISTORY_PERIOD * HISTORY_BURST {
            let bound = if share == Share::Findings { Bound::History } else { Bound::Deaths };
            self.overflow_log.pending.count(Some(id), bound);
            return false;
        }
        *used_until = now.max(*used_until) + HISTORY_PERIOD;
        true
    }

    /// After each review.
    pub(super) fn checkpoint_later_if_changed(&mut self) {
        let model = &self.model;
        self.memory.history_used_until.retain(|_, until| *until > model.now);
        let is_lasting = |&&key: &&_| {
            model
                .table
                .get(key)
                .is_some_and(|one| model.now - orphaned_at(one) >= ORPHAN_COUNTS_AFTER)
        };
        let orphans = model.census.tallies().flat_map(|tally| &tally.orphans).filter(is_lasting);
        let counts = self.tracker.open().map(|one| (&one.facts.id, one.facts.count));
        let hashes = orphans.map(|key| FxBuildHasher.hash_one(key));
        let population =
            hashes.chain(counts.map(|one| FxBuildHasher.hash_one(one))).fold(0, u64::wrapping_add);
        let has_changed = std::mem::replace(&mut self.memory.population, population) != population;
        // That an adopter collects by itself is a reason to leave its zombies alone.
        let culprits = self.tracker.open().filter_map(|finding| model.table.get(finding.culprit?));
        let collecting = culprits.filter(|culprit| culprit.collects_adopted).count();
        if std::mem::replace(&mut self.memory.collecting_culprits, collecting) < collecting {
            self.checkpoint_within(&SOON);
        } else if has_changed {
            self.checkpoint_within(&LATER);
        } else if self.pressure.is_forecasting() {
            self.checkpoint_within(&WHILE_FORECASTING);
        }
    }

    pub(super) fn checkpoint_soon(&mut self) {
        self.checkpoint_within(&SOON);
    }

    fn checkpoint_within(&mut self, urgency: &Urgency) {
        let memory = &self.memory;
        if memory.site.is_some() {
            let for_size =
                Duration::from_secs(memory.saved_bytes as u64 / urgency.bytes_per_second);
            let affordable_at = memory.saved_at + for_size.max(memory.save_cost * PAUSE_PER_COST);
            let at = affordable_at.max(self.model.now + urgency.wait);
            self.timers.set_unless_sooner(Timer::Checkpoint, at);
        }
    }

    pub(super) fn on_checkpoint_timer(&mut self) {
        if std::mem::replace(&mut self.memory.is_saving, true) {
            return self.checkpoint_within(&SOON);
        }
        self.outputs.push_back(Output::SaveCheckpoint);
    }

    pub(super) fn on_saved(&mut self, outcome: Result<(), String>, bytes: usize, cost: Duration) {
        let memory = &mut self.memory;
        memory.is_saving = false;
        memory.saved_at = self.model.now;
        memory.saved_bytes = bytes;
        memory.save_cost = cost;
        match outcome {
            Ok(()) => memory.trouble = None,
            Err(why) => {
                self.note_trouble(format!("The checkpoint could not be written: {why}."));
                self.checkpoint_within(&LATER);
            }
        }
    }
}
