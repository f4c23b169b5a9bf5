//! Carries out the core's outputs on the simulated kernel, as `reaper-user` does on the real one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::kernel::Kernel;
use super::machine::{Machine, clocks};
use super::truth::{Group, Id, Life, MICROSECOND, MILLISECOND, SECOND};
use crate::answer::{Answer, Doubt};
use crate::diagnose::{ChannelScan, Channels};
use crate::ids::{Identity, Key};
use crate::input::{Collection, Readings, Ticket};
use crate::lineage::Unnamed;
use crate::output::Signal;
use crate::program::known::is_bare_shell;
use crate::program::{Program, Running};
use crate::report::{Action, ActionResult, Event, EventKind};
use crate::signal::{SIGKILL, SIGTERM};
use crate::workload::limits::{CgroupReading, HostLimits, LimitReadings};
use crate::{Input, Output, history};

/// What goes wrong, and how unruly the machine is.
#[derive(Default)]
pub struct Faults {
    /// The chance, in percent, that a process acts while a drain begins or a snapshot is at one PID.
    pub unrest: u64,
    /// The chance, in percent, that a request fails. Then they are slow too.
    pub failures: u64,
    /// Those whose command lines do not answer.
    pub stuck: Vec<Id>,
    pub fails_snapshots: bool,
    pub fails_scans: bool,
    pub fails_limits: bool,
    pub fails_units: bool,
    /// How long each signal takes.
    pub signal_time: u64,
    /// The CPU that a snapshot takes, and that a review takes besides, as on a node with many processes.
    pub snapshot_cost: u64,
    pub review_cost: u64,
    /// Beyond the usual 10 ms.
    pub scan_cost: u64,
    pub race: Option<Race>,
}

type Race = Box<dyn FnOnce(&mut Kernel)>;

/// What one daemon's host has in memory.
#[derive(Default)]
pub struct Daemon {
    /// When its first review ended, or 0.
    pub ready_at: u64,
    /// When the first snapshot was complete, and when the latest began.
    pub first_snapshot_at: u64,
    pub snapshot_at: u64,
    pub scanned_at: u64,
    pub reviewed: Option<Ticket>,
    pub cleaned: Option<Result<Action, String>>,
    pub is_reloading: bool,
    /// The processes that were last listed as reaper's own.
    pub own: Vec<Id>,
    /// From the first record of an action until its last.
    pub action: Option<UnderWay>,
    /// By when each is answered.
    jobs: BTreeMap<(u64, u64), Output>,
    /// Whoever had each member's PID when it was opened.
    opened: BTreeMap<Key, Option<Id>>,
}

pub struct UnderWay {
    pub record: Action,
    pub members: Vec<Id>,
    /// How many signals had been sent before it.
    pub signals_before: usize,
    pub is_recorded: bool,
}

#[derive(Default)]
pub struct Outside {
    pub checkpoint: Option<Vec<u8>>,
    pub checkpoints_written: usize,
    /// Its lines.
    pub history: Vec<u8>,
    pub audit_log: Vec<Action>,
    /// Of findings.
    pub events: Vec<Event>,
    pub signals: Vec<(Id, Signal, u64)>,
}

impl Outside {
    pub fn history_file(&self) -> Vec<u8> {
        [history::header(), self.history.clone()].concat()
    }
}

impl Machine {
    /// Up to the next thing that happens, and no further than `until`.
    pub fn step(&mut self, until: u64) {
        if !self.kernel.ring.is_empty() && self.core.awaits_ring() {
            self.give(Input::RingWoke);
        }
        let deadline = self.core.next_deadline().map(|deadline| deadline.0);
        let job = self.daemon.jobs.keys().next().map(|&(due, _)| due);
        let next =
            [deadline, job, self.kernel.next_step_at()].into_iter().flatten().fold(until, u64::min);
        self.kernel.run_for(next.saturating_sub(self.kernel.now));
        if let Some(job) =
            self.daemon.jobs.first_entry().filter(|job| job.key().0 <= self.kernel.now)
        {
            let job = job.remove();
            let answer = self.answer(job);
            self.give(answer);
        } else if deadline.is_some_and(|deadline| deadline <= self.kernel.now) {
            self.give(Input::Timeout);
        }
        self.carry_out_all();
    }

    pub fn carry_out_all(&mut self) {
        while let Some(output) = self.core.poll_output(clocks(&mut self.kernel)) {
            self.carry_out(output);
        }
        while let Some(event) = self.core.poll_event() {
            if matches!(event.kind, EventKind::Finding { .. }) {
                self.kernel.narrate(format_args!("  {event}"));
                self.outside.events.push(event);
            }
        }
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Drain => self.drain(),
            Output::Snapshot => self.snapshot(),
            Output::ReadLimits(_) => self.give(Input::Limits(self.read_limits())),
            Output::OpenProcesses(processes) => {
                let open = |(key, pid)| (key, self.kernel.holder_of(pid));
                self.daemon.opened = processes.into_iter().map(open).collect();
            }
            Output::Signal(key, signal) => self.signal(key, signal),
            Output::CheckExits(mut processes) => {
                let kernel = &self.kernel;
                processes.retain(|one| {
                    kernel.holder_of(one.1).is_none_or(|id| kernel[id].life >= Life::Zombie)
                });
                self.give(Input::Exited(processes.into_iter().map(|(key, _)| key).collect()));
            }
            Output::CountTraffic(watchlist) => self.kernel.traffic.count_only(watchlist),
            Output::StopCollecting => {}
            Output::AppendToHistory(entry) => entry.append_to(&mut self.outside.history),
            Output::Started(_) => self.daemon.ready_at = self.kernel.now,
            Output::Reviewed(ticket, outcome) => {
                self.daemon.reviewed = Some(ticket);
                self.kernel.narrate(format_args!("  a review: {outcome:?}"));
                let caller = self.kernel.pick_living();
                self.judge().filter(|_| outcome.is_ok()).inspect(|judge| judge.review(caller));
            }
            Output::Cleaned(_, outcome) => {
                self.daemon.cleaned = Some(outcome.map(|action| *action))
            }
            job => self.begin(job),
        }
    }

    fn begin(&mut self, job: Output) {
        if let Output::Audit(record) = &job {
            self.kernel.narrate(format_args!("  {record}"));
            self.note_record(record);
        }
        let is_slow = self.kernel.dice.percent(self.faults.failures);
        let delay = self.kernel.dice.below(if is_slow { 3 * SECOND } else { MILLISECOND });
        self.daemon.jobs.insert((self.kernel.now + delay, self.kernel.next_serial()), job);
    }

    fn note_record(&mut self, record: &Action) {
        if record.result != ActionResult::Started {
            self.judge().inspect(|judge| judge.action_has_ended(record));
            self.daemon.action = None;
            return;
        }
        let table = &self.core.model.table;
        let key_of = |pid| table.all().filter(|one| one.pid == pid).map(|one| one.key).max();
        let members = record.plan.targets().filter_map(|one| key_of(one.pid));
        self.daemon.action = Some(UnderWay {
            record: record.clone(),
            members: members.map(|key| self.kernel.id_of(key)).collect(),
            signals_before: self.outside.signals.len(),
            is_recorded: false,
        });
        self.judge().inspect(|judge| judge.action_has_begun());
    }

    fn may_fail(&mut self) -> Result<(), String> {
        match self.kernel.dice.percent(self.faults.failures) {
            true => Err("it does not respond".into()),
            false => Ok(()),
        }
    }

    fn answer(&mut self, job: Output) -> Input {
        let outcome = self.may_fail();
        match job {
            Output::ReadNames(asker, mut unnamed) => {
                unnamed.retain(|_| outcome.is_ok());
                let results = unnamed.iter().filter_map(|one| Some((*one, self.read_name(one)?)));
                Input::Names(asker, readings(results))
            }
            Output::LookUpContainers(_) => Input::ContainerNames(Vec::new()),
            Output::Scan(scan, earlier) => self.scan(*scan, &earlier, outcome.is_ok()),
            Output::ReadUnits(units) => {
                let spares = match outcome {
                    Ok(()) if !self.faults.fails_units => {
                        Answer::known(self.kernel.has_kill_mode_process)
                    }
                    _ => Answer::Unknown(Doubt::UnitFile),
                };
                Input::Units(units.into_iter().map(|(id, _)| (id, spares)).collect())
            }
            Output::ReadUsers => Input::Users(Some(vec![(1000, "dev".into())])),
            Output::MeasureMemory(processes) => {
                let sizes = processes.into_iter().map(|(_, key, _)| (key, 1 << 20));
                Input::Memory(readings(sizes.filter(|_| outcome.is_ok())))
            }
            Output::ListOwnPids { caller } => {
                let kernel = &self.kernel;
                let lowest = [Some(kernel.host_init), kernel.holder_of(caller)];
                self.daemon.own =
                    lowest.into_iter().flatten().flat_map(|id| kernel.upwards(id)).collect();
                Input::OwnPids(
                    outcome.map(|()| self.daemon.own.iter().map(|&id| kernel.pid(id)).collect()),
                )
            }
            Output::CheckAdopter(_) => Input::AdopterChecked(outcome),
            Output::Audit(record) => {
                self.daemon
                    .action
                    .iter_mut()
                    .for_each(|action| action.is_recorded = outcome.is_ok());
                self.outside.audit_log.extend(outcome.is_ok().then_some(*record));
                Input::Audited(outcome)
            }
            Output::Collect { adopter, zombies } => {
                Input::Collected(outcome.map(|()| self.collect(adopter, &zombies)))
            }
            Output::SaveCheckpoint => {
                if outcome.is_ok() {
                    self.outside.checkpoint = self.core.checkpoint();
                    self.outside.checkpoints_written += 1;
                }
                let bytes = self.outside.checkpoint.as_ref().map_or(0, Vec::len);
                Input::CheckpointSaved { outcome, bytes, cost: Duration::ZERO }
            }
            _ => unreachable!("the others are carried out at once"),
        }
    }

    fn scan(&mut self, mut scan: ChannelScan, earlier: &Channels, is_answered: bool) -> Input {
        if self.faults.fails_scans || !is_answered {
            let scanned = Err("it took too long".into());
            return Input::Scanned { scanned, cost: Duration::ZERO };
        }
        if self.faults.failures > 0 && self.kernel.dice.percent(self.faults.failures) {
            scan.cut_one_workload(self.kernel.next_serial() as usize);
        }
        self.daemon.scanned_at = self.kernel.now;
        scan.skips = self.kernel.traffic.skips();
        let scanned =
            scan.over(self.kernel.descriptors().into_iter(), self.kernel.threads(), earlier);
        self.kernel.cpu += self.faults.scan_cost;
        let cost = Duration::from_millis(10) + Duration::from_nanos(self.faults.scan_cost);
        Input::Scanned { scanned: Ok(scanned), cost }
    }

    fn stir(&mut self) {
        while self.kernel.dice.percent(self.faults.unrest) {
            self.kernel.act();
            self.kernel.run_for(MILLISECOND);
        }
        self.kernel.run_for(20 * MICROSECOND);
    }

    pub fn drain(&mut self) {
        if self.core.is_reviewing() {
            self.kernel.cpu += self.faults.review_cost;
        }
        let began = clocks(&mut self.kernel).now;
        self.give(Input::DrainBegan { lost: self.kernel.lost_since_attach() });
        if !self.kernel.ring.is_empty() {
            self.stir();
        }
        while let Some(record) = self.kernel.ring.pop_front() {
            if self.kernel.is_narrated {
                self.kernel.narrate(format_args!("  applies {}", self.kernel.brief(&record)));
            }
            self.core.handle_record(&record);
        }
        self.give(Input::DrainEnded {
            lost: self.kernel.lost_since_attach(),
            complete_until: Some(began),
        });
    }

    /// The machine does not hold still for it.
    fn snapshot(&mut self) {
        let is_unlucky =
            self.daemon.ready_at > 0 && self.kernel.dice.percent(self.faults.failures / 4);
        if is_unlucky || self.faults.fails_snapshots {
            return self.give(Input::SnapshotEnded(Err("the iterator failed".into())));
        }
        let began = self.kernel.now;
        self.daemon.snapshot_at = began;
        self.kernel.cpu += self.faults.snapshot_cost;
        self.kernel.narrate(format_args!("  a snapshot begins"));
        if let Some(race) = self.faults.race.take() {
            race(&mut self.kernel);
        }
        let mut pid = 0;
        while let Some(id) = self.kernel.next_in_walk(pid) {
            pid = self.kernel.pid(id);
            // An exec from another thread swaps two PIDs, and the walk can meet neither.
            let is_stepped_over = self.kernel[id].displaced_at > began;
            for record in self.kernel.sight(id).into_iter().filter(|_| !is_stepped_over) {
                if self.kernel.is_narrated {
                    self.kernel.narrate(format_args!("  reads {}", self.kernel.brief(&record)));
                }
                self.core.handle_record(&record);
            }
            self.stir();
        }
        if self.daemon.first_snapshot_at == 0 {
            self.daemon.first_snapshot_at = self.kernel.now;
        }
        self.give(Input::SnapshotEnded(Ok(())));
    }

    fn read_name(&self, asked: &Unnamed) -> Option<Program> {
        let id = self.kernel.holder_of(asked.pid)?;
        let is_readable = self.kernel[id].is_alive() && !self.faults.stuck.contains(&id);
        self.kernel.narrate(format_args!("  names #{id}: {is_readable}"));
        let task = &self.kernel[id];
        let command_line = match (task.title, task.arguments) {
            (Some(title), _) => [title.as_bytes(), b"\0"].concat(),
            (None, []) => [task.name, "\0", if is_bare_shell(task.name) { "-c\0" } else { "-\0" }]
                .concat()
                .into(),
            (None, arguments) => arguments.into(),
        };
        is_readable.then(|| {
            Program::of_running(Running {
                comm: &asked.comm,
                command_line: &command_line,
                executable: Some(task.name.as_bytes()),
                is_named_after_file: asked.is_named_after_file,
                finds_file: &|_| false,
            })
        })
    }

    fn read_limits(&self) -> LimitReadings {
        let kernel = &self.kernel;
        let reading = |group: Group| CgroupReading {
            max: kernel.limits.get(&group).copied(),
            current: kernel.tasks_in(group),
            peak: None,
            refused: kernel.refused.get(&group).copied().unwrap_or(0),
        };
        let groups =
            Group::ALL.into_iter().chain([Group::Lab]).filter(|_| !self.faults.fails_limits);
        LimitReadings {
            host: HostLimits {
                pid_max: 1 << 22,
                threads_max: 1 << 22,
                tasks: kernel.present.len() as u64,
            },
            cgroups: groups.map(|group| (group.id(), reading(group))).collect(),
        }
    }

    fn signal(&mut self, key: Key, signal: Signal) {
        // No guard can see what a process does in the very instant before its signal.
        if self.faults.signal_time > 0 {
            self.kernel.run_for(self.faults.signal_time);
        }
        if let Some(id) = self.daemon.opened[&key] {
            self.kernel.narrate(format_args!("  {signal:?} for #{id}"));
            self.judge().inspect(|judge| judge.signal(key, id, signal));
            self.outside.signals.push((id, signal, self.kernel.now));
            let reaper = Some(self.kernel.host_init);
            match (signal, self.kernel[id].on_sigterm) {
                (Signal::Kill, _) => self.kernel.kill(id, SIGKILL, reaper),
                (Signal::Terminate, None) => self.kernel.kill(id, SIGTERM, reaper),
                (Signal::Terminate, Some(handler)) => handler(&mut self.kernel, id),
            }
        }
        self.give(Input::Signalled(Ok(())));
    }

    fn collect(&mut self, adopter: Identity, zombies: &[Identity]) -> Collection {
        let mut left = Vec::new();
        for zombie in zombies {
            let kernel = &mut self.kernel;
            let is_it = |&id: &Id| {
                self.core.model.calendar.ticks(crate::time::Moment(kernel[id].key.started))
                    == zombie.start_ticks
                    && kernel[id].life == Life::Zombie
                    && kernel.pid(kernel[id].parent) == adopter.pid
            };
            match kernel.holder_of(zombie.pid).filter(is_it) {
                Some(id) => {
                    kernel.on_collecting(id);
                    kernel.release(id);
                }
                None => left.push((zombie.pid, None)),
            }
        }
        Collection { left, longest_pause: Some(Duration::from_millis(1)), error: None }
    }
}

fn readings<A, F>(results: impl Iterator<Item = (A, F)>) -> Readings<A, F> {
    Readings { results: results.collect(), stuck: Vec::new(), cost: Duration::from_millis(10) }
}
