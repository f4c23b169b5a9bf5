//! The [`Core`]: takes inputs, keeps the model, and says what to do next.
//!
//! Three things can be under way, each a small state machine in a file of its own: the steps that
//! keep the table current, a review, and an action. [`Core::poll_output`] advances them in that
//! order. So a review or an action that has asked for a snapshot goes on only once it has it.

mod acting;
mod container_names;
mod events;
mod limits;
mod orders;
mod pods;
mod probes;
mod remembering;
mod review;
mod review_pace;
mod scans;
mod schedule;
mod signalling;
mod table_updates;
mod users;
mod workload_upkeep;

use std::collections::VecDeque;
use std::time::Duration;

pub use acting::RecentAction;
use events::Events;
#[cfg(test)]
pub use events::Reported;
use orders::Actions;
pub use pods::Pods;
use probes::Probes;
use remembering::Memory;
pub use remembering::Restored;
use review::Reviews;
use review_pace::ReviewPace;
use schedule::{Timer, Timers};
use table_updates::TableUpdates;

use crate::config::Config;
use crate::counters::Counters;
use crate::diagnose::{
    Census, Coverage, Deaths, Model, OrphanMemory, Pressure, Probed, Reparents, Tracker,
};
use crate::input::Input;
use crate::lineage::Table;
use crate::output::Output;
use crate::overflow_log::OverflowLog;
use crate::report::{AnsweredBy, Event};
use crate::time::{Clocks, Moment};
use crate::workload::{Viewpoint, Workloads};

/// Just under the time between the two snapshots of a first look.
const FIRST_LOOK_GRACE: Duration = Duration::from_millis(900);

pub struct Setup {
    pub viewpoint: Viewpoint,
    pub config: Config,
    pub coverage: Coverage,
    /// Only a daemon applies rules and remembers.
    pub role: AnsweredBy,
}

/// Its public fields are for reading. Only an input changes them.
pub struct Core {
    pub model: Model,
    pub pressure: Pressure,
    pub orphan_memory: OrphanMemory,
    pub tracker: Tracker,
    pub deaths: Deaths,
    pub counters: Counters,
    pub reparents: Reparents,
    pub totals: Totals,
    pub reload: ReloadState,
    pub pods: Pods,
    pub(crate) recent_actions: VecDeque<RecentAction>,
    pub(crate) role: AnsweredBy,
    pub(crate) overflow_log: OverflowLog,
    pub(crate) events: Events,
    pub(crate) memory: Memory,
    outputs: VecDeque<Output>,
    timers: Timers,
    updates: TableUpdates,
    reviews: Reviews,
    pace: ReviewPace,
    probes: Probes,
    scans: scans::Scans,
    limit_reads: limits::LimitReads,
    actions: Actions,
    /// As of the latest call.
    cpu: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub events: u64,
    pub lost: u64,
    pub resyncs: u64,
    pub overflows: u64,
    pub stops_ignored: u64,
    pub misread_exits: u64,
}

#[derive(Default)]
pub struct ReloadState {
    /// Why the last reload failed.
    pub error: Option<String>,
    is_under_way: bool,
}

impl Core {
    /// Its first outputs take a snapshot and review it.
    pub fn new(Setup { viewpoint, mut config, coverage, role }: Setup, clocks: Clocks) -> Self {
        if coverage != Coverage::Continuous {
            config.observe.zombie_grace = FIRST_LOOK_GRACE;
        }
        let model = Model {
            table: Table::default(),
            ends: <_>::default(),
            workloads: Workloads::new(&viewpoint),
            census: Census::default(),
            probed: Probed::default(),
            config,
            coverage,
            started: clocks.now,
            snapshot_at: Moment(0),
            now: clocks.now,
            calendar: clocks.calendar,
        };
        let mut core = Self {
            model,
            pressure: <_>::default(),
            orphan_memory: <_>::default(),
            tracker: <_>::default(),
            deaths: <_>::default(),
            counters: <_>::default(),
            reparents: <_>::default(),
            totals: <_>::default(),
            reload: <_>::default(),
            pods: <_>::default(),
            recent_actions: <_>::default(),
            role,
            overflow_log: <_>::default(),
            events: <_>::default(),
            memory: <_>::default(),
            outputs: <_>::default(),
            timers: <_>::default(),
            updates: <_>::default(),
            reviews: <_>::default(),
            pace: <_>::default(),
            probes: <_>::default(),
            scans: <_>::default(),
            limit_reads: <_>::default(),
            actions: <_>::default(),
            cpu: clocks.cpu,
        };
        core.start_draining();
        core.start_first_review();
        core
    }

    pub fn handle(&mut self, clocks: Clocks, input: Input) {
        self.set_time(clocks);
        match input {
            Input::Timeout => self.fire_timers(),
            Input::RingWoke => self.on_ring_woke(),
            Input::DrainBegan { lost } => self.note_losses(lost),
            Input::DrainEnded { lost, complete_until } => self.on_drained(lost, complete_until),
            Input::SnapshotEnded(outcome) => self.on_snapshot_ended(outcome),
            Input::Limits(readings) => self.on_limits(&readings),
            Input::Units(units) => self.on_units(units),
            Input::Pods(pods) => self.on_pods(pods),
            Input::Users(users) => self.on_users(users),
            Input::Names(asker, readings) => self.on_names(asker, readings),
            Input::ContainerNames(names) => self.on_container_names(names),
            Input::Scanned { scanned, cost } => self.on_scanned(scanned, cost),
            Input::Memory(readings) => self.on_memory(readings),
            Input::Review(ticket) => self.ask_for_review(review::Waiter::Client(ticket)),
            Input::Clean(ticket, order) => self.on_order(ticket, order),
            Input::Audience(audience) => self.events.audience = audience,
            Input::ReloadBegan => self.reload.is_under_way = true,
            Input::Reloaded(config) => self.on_reloaded(config),
            Input::Stop => {
                self.actions.is_stopping = true;
                self.take_incidents();
                self.remember_open_findings();
                self.remember_deaths();
            }
            Input::OwnPids(pids) => self.on_own_pids(pids),
            Input::AdopterChecked(outcome) => self.on_adopter_checked(outcome),
            Input::Audited(outcome) => self.on_audited(outcome),
            Input::Signalled(outcome) => self.on_signalled(outcome),
            Input::Exited(keys) => self.on_exited(&keys),
            Input::Collected(outcome) => self.on_collected(outcome),
            Input::CheckpointSaved { outcome, bytes, cost } => self.on_saved(outcome, bytes, cost),
        }
    }

    /// `None` once there is nothing to do until the next input.
    pub fn poll_output(&mut self, clocks: Clocks) -> Option<Output> {
        self.set_time(clocks);
        loop {
            if let Some(output) = self.outputs.pop_front() {
                return Some(output);
            }
            if !(self.advance_table() || self.advance_action() || self.advance_review()) {
                return None;
            }
        }
    }

    /// For `reaper watch` and the log. It may be called at any time, also between two records.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            return None;
        }
        self.events.pop(self.model.calendar, self.model.now)
    }

    pub fn role(&self) -> AnsweredBy {
        self.role
    }

    /// When to give [`Input::Timeout`].
    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.earliest()
    }

    fn set_time(&mut self, Clocks { now, cpu, calendar }: Clocks) {
        self.model.now = now;
        self.model.calendar = calendar;
        self.cpu = cpu;
        self.note_review_cost();
    }

    fn fire_timers(&mut self) {
        while let Some(timer) = self.timers.take_due(self.model.now) {
            match timer {
                Timer::Drain => self.on_drain_timer(),
                Timer::Review => self.on_review_timer(),
                // It is no longer set, which is all that a paused action waits for.
                Timer::Action => {}
                Timer::Checkpoint => self.on_checkpoint_timer(),
            }
        }
    }

    fn on_reloaded(&mut self, config: Result<Box<Config>, String>) {
        self.reload.is_under_way = false;
        match config {
            Ok(config) => {
                self.stop_action_unless_allowed_by(&config);
                self.model.config = *config;
                self.reload.error = None;
                self.note_news();
            }
            Err(error) => self.reload.error = Some(error),
        }
    }
}
