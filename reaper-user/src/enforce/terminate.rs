//! Ends a plan's trees: SIGTERM, then SIGKILL, until no member or child of one is left.
//!
//! The caller drains the kernel's events before each step, so a member that forks, moves or
//! calls exec is judged again before it gets a signal.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::process::Signal;

use super::guards::{Ground, Protection};
use super::handle::{Handle, Identity};
use super::plan::Planned;
use crate::clock::Moment;
use crate::diagnose::{Facts, Scene};
use crate::lineage::{Key, Process, Table, WorkloadId};
use crate::report::{Action, Kind, ProcessRef, Spared};

/// From the first SIGKILL until whatever is left counts as a survivor.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// So that what is known of a member is never more than a few milliseconds old.
const SIGNALS_PER_STEP: usize = 64;
/// A tree that forks for the whole grace can end any number of processes.
const MAX_LISTED: usize = 65_536;

pub struct Termination {
    workload: WorkloadId,
    kind: Kind,
    own: Vec<u32>,
    kill_at: Moment,
    killing_since: Option<Moment>,
    is_last_step: bool,
    members: BTreeMap<Key, Member>,
    /// Left alone, and so are their descendants.
    spared: FxHashSet<Key>,
    /// Namespace inits: left alone, but their descendants are not.
    passed_over: FxHashSet<Key>,
    spared_late: Vec<Spared>,
    freed: Vec<ProcessRef>,
    freed_bytes: Option<u64>,
}

struct Member {
    process: ProcessRef,
    identity: Identity,
    memory: Option<u64>,
    is_planned: bool,
    sent: Option<Signal>,
    failure: Option<String>,
}

impl Member {
    fn new(process: &Process, memory: Option<u64>, is_planned: bool) -> Self {
        Self {
            process: process.into(),
            identity: process.into(),
            memory,
            is_planned,
            sent: None,
            failure: None,
        }
    }

    fn send(&mut self, signal: Signal) {
        let sent = Handle::open(self.identity).and_then(|handle| {
            let Some(handle) = handle else { return Ok(()) };
            handle.signal(signal)?;
            // A stopped process handles SIGTERM only once it runs.
            if signal == Signal::TERM { handle.signal(Signal::CONT) } else { Ok(()) }
        });
        self.sent = Some(signal);
        self.failure = sent
            .err()
            .filter(|error| error.raw_os_error() != Some(libc::ESRCH))
            .map(|error| error.to_string());
    }

    /// The record of an exit comes before the memory and the descriptors are released.
    fn is_gone(&self, process: Option<&Process>) -> bool {
        process.is_none_or(|process| {
            !process.is_alive() || process.seen.is_none() && self.sent.is_some()
        }) && Handle::open(self.identity)
            .is_ok_and(|handle| handle.is_none_or(|handle| handle.has_exited()))
    }
}

impl Termination {
    pub fn begin(
        table: &mut Table,
        facts: &Facts,
        planned: &Planned,
        own: &[u32],
        term_grace: Duration,
    ) -> Self {
        let is_init = |key: &Key| {
            table
                .get(*key)
                .is_some_and(|one| one.is_init() && one.workload() == Some(planned.workload))
        };
        let targets = planned.targets.iter().filter_map(|&key| table.get(key));
        let members = targets
            .map(|one| (one.key, Member::new(one, facts.memory_of([one.key].into_iter()), true)))
            .collect();
        let (passed_over, spared) = planned.spared.iter().copied().partition(is_init);
        table.condemn(&planned.targets);
        Self {
            workload: planned.workload,
            kind: planned.plan.kind,
            own: own.into(),
            kill_at: Moment::now() + term_grace,
            killing_since: None,
            is_last_step: false,
            members,
            spared,
            passed_over,
            spared_late: Vec::new(),
            freed: Vec::new(),
            freed_bytes: None,
        }
    }

    /// Call before the drain, so that no SIGKILL rests on what was known during the grace.
    /// Says whether this step is the last.
    pub fn check_the_time(&mut self) -> bool {
        let now = Moment::now();
        self.killing_since = self.killing_since.or((now >= self.kill_at).then_some(now));
        self.is_last_step = self.killing_since.is_some_and(|since| now - since >= KILL_PATIENCE);
        self.is_last_step
    }

    /// Takes in the members' new children and lets go of whoever is protected by now. Gives the
    /// processes whose children need no longer be followed.
    pub fn sort_out(&mut self, scene: &Scene<'_>) -> Vec<Key> {
        let table = scene.table;
        let present = self
            .members
            .keys()
            .filter_map(|&key| table.get(key))
            .flat_map(|member| table.children(member));
        let mut candidates: Vec<_> = table.condemned().chain(present).collect();
        candidates.sort_unstable_by_key(|process| process.key);
        candidates.dedup_by_key(|process| process.key);
        let ground = scene.workloads.get(self.workload).map(|workload| Ground {
            workload,
            kind: self.kind,
            own: &self.own,
        });
        let mut pardoned = Vec::new();
        for process in candidates {
            let key = process.key;
            if process.ending.is_some() || self.passed_over.contains(&key) {
                continue;
            }
            let is_sheltered = self.spared.contains(&key)
                || (!self.members.get(&key).is_some_and(|member| member.is_planned)
                    && table
                        .ancestors(process)
                        .take_while(|one| !self.members.contains_key(&one.key))
                        .any(|one| self.spared.contains(&one.key)));
            let protection = ground
                .map_or(Some(Protection::Moved), |ground| Protection::of(scene, ground, process));
            if !is_sheltered && protection.is_none() {
                let member =
                    self.members.entry(key).or_insert_with(|| Member::new(process, None, false));
                member.process.name.replace_range(.., process.name());
                continue;
            }
            if let Some((member, protection)) = self.members.remove(&key).zip(protection) {
                self.spared_late
                    .push(Spared { process: member.process, reason: protection.reason().into() });
            }
            self.spared.insert(key);
            pardoned.push(key);
        }
        pardoned
    }

    /// Sends the signals that are due. Gives how long to wait, or `None` at the end.
    pub fn step(&mut self, table: &Table) -> Option<Duration> {
        let is_killing = self.killing_since.is_some();
        let signal = if is_killing { Signal::KILL } else { Signal::TERM };
        let has_parent_in_tree = |process: &Process| {
            table.parent_of(process).is_some_and(Process::is_alive)
                && self.members.contains_key(&process.parent)
        };
        let is_due = |&(&key, member): &(&Key, &Member)| {
            // What a member starts in answer to SIGTERM is its clean-up, and has the grace too.
            let is_due = |process| is_killing || member.is_planned || !has_parent_in_tree(process);
            member.sent != Some(signal)
                && table.get(key).is_some_and(|process| process.is_alive() && is_due(process))
        };
        let due: Vec<_> = self
            .members
            .iter()
            .filter(is_due)
            .map(|(&key, _)| key)
            .take(SIGNALS_PER_STEP)
            .collect();
        for key in &due {
            self.members.entry(*key).and_modify(|member| member.send(signal));
        }
        if due.len() == SIGNALS_PER_STEP && !self.is_last_step {
            return Some(Duration::ZERO);
        }
        let before = self.members.len();
        for (_, member) in
            self.members.extract_if(.., |&key, member| member.is_gone(table.get(key)))
        {
            if (member.is_planned || member.sent.is_some()) && self.freed.len() < MAX_LISTED {
                self.freed_bytes = self
                    .freed_bytes
                    .into_iter()
                    .chain(member.memory)
                    .reduce(|sum, size| sum + size);
                self.freed.push(member.process);
            }
        }
        // The last member may have forked since the drain, which only one more step can show.
        let is_over = before == 0 || self.is_last_step;
        (!is_over).then_some(Duration::from_millis(if is_killing { 1 } else { 10 }))
    }

    pub fn end(self, table: &mut Table, action: &mut Action) {
        table.condemn(&[]);
        (action.freed, action.freed_bytes) = (self.freed, self.freed_bytes);
        action.plan.spared.extend(self.spared_late);
        for (key, member) in self.members {
            let reason = match (member.failure, table.get(key)) {
                (Some(failure), _) => format!("it cannot be signalled: {failure}"),
                _ if is_in_d_state(member.identity.pid) => {
                    "it is in uninterruptible sleep (D state), and ends when that does".into()
                }
                (_, Some(process)) if process.ending.is_some() => "it is still exiting".into(),
                _ => "it outlasted SIGKILL".into(),
            };
            action.survivors.push(Spared { process: member.process, reason });
        }
    }
}

/// As `ps` has it, which counts the v1 freezer too.
fn is_in_d_state(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state == 'D')
}
