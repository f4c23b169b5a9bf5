//! Sends the signals that a [`Termination`] calls for, a few at a time.
//!
//! A PID is opened first, and the table is brought up to date afterwards. If the member still
//! lives then, the pidfd is its own. Nothing reads `/proc/PID/stat`, which waits for a process that
//! is stuck in exec.

use std::collections::VecDeque;

use super::Core;
use super::schedule::Timer;
use crate::diagnose::Coverage;
use crate::enforce::terminate::{Signal, Termination};
use crate::input::Asker;
use crate::lineage::{Key, Unnamed};
use crate::output::Output;
use crate::time::Moment;

/// So that what is known of a member is never more than a few milliseconds old.
const SIGNALS_PER_ROUND: usize = 64;
/// Without events each round takes a snapshot, which costs as much as all the signals.
const SIGNALS_PER_SNAPSHOT: usize = 512;
const EXITS_CONFIRMED_PER_ROUND: usize = 1024;

pub struct Signalling {
    pub termination: Termination,
    next: Step,
    /// Those whose PIDs are open, and whose turn has not come.
    opened: VecDeque<Key>,
    /// The table must be current as of this moment before anything is concluded from it.
    needs_table_as_of: Moment,
    began: Moment,
    in_flight: Option<(Key, Signal)>,
}

/// One round, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Open,
    CatchUp,
    ReadNames,
    AwaitNames,
    CatchUpAfterNames,
    AwaitReload,
    TakeIn,
    Send,
    EndRound,
    /// After the last round, on a snapshot, for the survivors' sake.
    LastTakeIn,
    Finish,
}

impl Signalling {
    pub fn new(termination: Termination, now: Moment) -> Self {
        Self {
            termination,
            next: Step::Open,
            opened: VecDeque::new(),
            needs_table_as_of: Moment(0),
            began: now,
            in_flight: None,
        }
    }

    /// No record tells of a freeze, so the first SIGTERM and the first SIGKILL each need a snapshot.
    fn needs_snapshot(&self, latest: Moment) -> bool {
        !self.opened.is_empty() && self.termination.kills_since().unwrap_or(self.began) > latest
    }

    pub fn is_ready(&self, is_reloading: bool) -> bool {
        match self.next {
            Step::AwaitNames => false,
            Step::AwaitReload => !is_reloading,
            _ => true,
        }
    }
}

impl Core {
    /// Gives an outcome once no member is left, the time is up, or it has been stopped.
    pub(super) fn signal_step(
        &mut self,
        state: &mut Signalling,
        must_stop: bool,
    ) -> Option<Result<(), String>> {
        state.next = match state.next {
            Step::Open => self.open_due(state),
            Step::CatchUp => {
                self.catch_up_for_round(state);
                Step::ReadNames
            }
            Step::ReadNames if self.read_names_for_ignore_entries() => Step::AwaitNames,
            Step::ReadNames => Step::TakeIn,
            Step::AwaitNames => Step::AwaitNames,
            // Without events, a further snapshot would make every name unread again.
            Step::CatchUpAfterNames if self.model.coverage == Coverage::Unprivileged => {
                Step::TakeIn
            }
            Step::CatchUpAfterNames => {
                self.require_current_table(state);
                Step::TakeIn
            }
            Step::AwaitReload => {
                self.require_current_table(state);
                Step::ReadNames
            }
            Step::TakeIn | Step::Send if self.reload.is_under_way => Step::AwaitReload,
            Step::TakeIn => {
                if self.updates.current_as_of < state.needs_table_as_of
                    || state.needs_snapshot(self.model.snapshot_at)
                {
                    let failure = self.updates.failure.clone();
                    return Some(Err(failure.unwrap_or("the table is not up to date".into())));
                }
                self.take_in(state);
                // The last member may have forked as it ended, which only this later look shows.
                if state.termination.is_empty() {
                    return Some(Ok(()));
                }
                Step::Send
            }
            Step::Send => {
                if !must_stop && self.send_next(state) {
                    return None;
                }
                self.check_exits(state, EXITS_CONFIRMED_PER_ROUND);
                Step::EndRound
            }
            Step::EndRound if must_stop || state.termination.is_overdue(self.model.now) => {
                self.take_snapshot();
                Step::LastTakeIn
            }
            Step::EndRound => {
                // Even a pause of zero lets the host serve others.
                self.timers.set(Timer::Action, self.model.now + state.termination.pause());
                Step::Open
            }
            Step::LastTakeIn => {
                self.take_in(state);
                self.check_exits(state, usize::MAX);
                Step::Finish
            }
            Step::Finish => return Some(self.updates.failure.clone().map_or(Ok(()), Err)),
        };
        None
    }

    fn open_due(&mut self, state: &mut Signalling) -> Step {
        let most = if self.has_events() { SIGNALS_PER_ROUND } else { SIGNALS_PER_SNAPSHOT };
        let due = state.termination.take_due(&self.model.table, self.model.now, most);
        state.opened = due.iter().map(|&(key, _)| key).collect();
        self.outputs.push_back(Output::OpenProcesses(due));
        Step::CatchUp
    }

    fn catch_up_for_round(&mut self, state: &mut Signalling) {
        let only_waits = state.opened.is_empty() && !state.termination.is_empty();
        if only_waits && (self.has_events() || !self.can_afford_snapshot(4)) {
            return self.drain_only();
        }
        if state.needs_snapshot(self.model.snapshot_at) {
            state.needs_table_as_of = self.model.now;
            return self.take_snapshot();
        }
        self.require_current_table(state);
    }

    fn require_current_table(&mut self, state: &mut Signalling) {
        state.needs_table_as_of = self.model.now;
        self.catch_up();
    }

    /// An entry by name covers whatever has none, so a name is worth reading before it is judged.
    fn read_names_for_ignore_entries(&mut self) -> bool {
        if !self.model.config.ignore.select_by_name() {
            return false;
        }
        let unnamed = self.model.table.changed_followed().filter_map(Unnamed::of).collect();
        self.read_names(Asker::Action, unnamed)
    }

    fn take_in(&mut self, state: &mut Signalling) {
        let changed = self.model.table.take_changes_of_followed();
        state.termination.take_in(&self.model, &changed);
    }

    /// Says whether there was a signal to send.
    fn send_next(&mut self, state: &mut Signalling) -> bool {
        while let Some(key) = state.opened.pop_front() {
            if let Some(signal) = state.termination.signal_after_guards(&self.model, key) {
                state.in_flight = Some((key, signal));
                self.outputs.push_back(Output::Signal(key, signal));
                return true;
            }
        }
        false
    }

    fn check_exits(&mut self, state: &mut Signalling, most: usize) {
        let doubtful = state.termination.ends_to_confirm(&self.model.table, most);
        if !doubtful.is_empty() {
            self.outputs.push_back(Output::CheckExits(doubtful));
        }
    }

    pub(super) fn on_names_for_action(&mut self) {
        if let Some(state) = self.signalling() {
            state.next = Step::CatchUpAfterNames;
        }
    }

    pub(super) fn on_signalled(&mut self, outcome: Result<(), String>) {
        let now = self.model.now;
        let Some(state) = self.signalling() else { return };
        let Some((key, signal)) = state.in_flight.take() else { return };
        match outcome {
            Ok(()) => state.termination.note_sent(key, signal, now),
            Err(error) => state.termination.note_failure(key, &error),
        }
    }

    pub(super) fn on_exited(&mut self, keys: &[Key]) {
        if let Some(state) = self.signalling() {
            keys.iter().for_each(|&key| state.termination.note_exit(key));
        }
    }
}
