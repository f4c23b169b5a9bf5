//! Sends the signals that a [`Termination`] calls for.
//!
//! A PID is opened first, and the table is brought up to date afterwards. If the member still
//! lives then, the pidfd is its own. Nothing here reads `/proc/PID/stat`, which waits for a process
//! that is stuck in exec.

use std::io;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use super::reload::Stop;
use super::{Engine, State};
use crate::clock::Moment;
use crate::enforce::handle::Handle;
use crate::enforce::terminate::Termination;
use crate::lineage::{Key, Unnamed};

/// So that what is known of a member is never more than a few milliseconds old.
const SIGNALS_PER_STEP: usize = 64;
/// Without events each step takes a snapshot, which costs as much as all the signals.
const SIGNALS_PER_SNAPSHOT: usize = 512;
const EXITS_CONFIRMED_PER_STEP: usize = 1024;
const RELOAD_POLL: Duration = Duration::from_millis(5);

type Opened = Vec<(Key, io::Result<Option<Handle>>)>;

impl Engine {
    /// Until no member is left, the time is up or `stop` is set.
    pub(super) async fn terminate(&self, termination: &mut Termination, stop: &Stop) -> Result<()> {
        loop {
            let opened = open_due(&mut self.state.borrow_mut(), termination)?;
            self.name_for_ignore_entries().await?;
            if self.reloads.is_pending() {
                while self.reloads.is_pending() {
                    tokio::time::sleep(RELOAD_POLL).await;
                }
                self.state.borrow_mut().catch_up_to(Moment::now())?;
            }
            let is_over = {
                let state = &mut *self.state.borrow_mut();
                take_in(state, termination);
                // The last member may have forked as it ended, which only this later look shows.
                if termination.is_empty() {
                    return Ok(());
                }
                if stop.get().is_none() {
                    send(state, termination, opened);
                }
                termination.confirm_ends(&state.model.table, EXITS_CONFIRMED_PER_STEP, has_exited);
                stop.get().is_some() || termination.is_overdue(Moment::now())
            };
            match termination.pause() {
                _ if is_over => break,
                Duration::ZERO => tokio::task::yield_now().await,
                pause => tokio::time::sleep(pause).await,
            }
        }
        let state = &mut *self.state.borrow_mut();
        state.snapshot()?;
        take_in(state, termination);
        termination.confirm_ends(&state.model.table, usize::MAX, has_exited);
        Ok(())
    }

    /// An entry by name covers whatever has none, so a name is worth reading before it is judged.
    async fn name_for_ignore_entries(&self) -> Result<()> {
        let unnamed: Vec<_> = {
            let model = &self.state.borrow().model;
            if !model.config.ignore.select_by_name() {
                return Ok(());
            }
            model.table.changed_followed().filter_map(Unnamed::of).collect()
        };
        if !unnamed.is_empty() {
            self.read_names(unnamed).await;
            let state = &mut *self.state.borrow_mut();
            if state.is_watching() {
                state.catch_up_to(Moment::now())?;
            }
        }
        Ok(())
    }
}

fn open_due(state: &mut State, termination: &mut Termination) -> Result<Opened> {
    let most = if state.has_events() { SIGNALS_PER_STEP } else { SIGNALS_PER_SNAPSHOT };
    let due = termination.take_due(&state.model.table, Moment::now(), most);
    let opened: Opened = due.into_iter().map(|(key, pid)| (key, Handle::of_pid(pid))).collect();
    state.drain();
    // A step that only waits can do with older facts.
    let is_waiting = opened.is_empty() && !termination.is_empty();
    if !is_waiting || (!state.has_events() && state.can_afford_snapshot(4)) {
        state.catch_up_to(Moment::now())?;
    }
    Ok(opened)
}

fn take_in(state: &mut State, termination: &mut Termination) {
    let changed = state.model.table.take_changes_of_followed();
    termination.take_in(&state.model.scene(), &changed);
}

fn send(state: &State, termination: &mut Termination, opened: Opened) {
    for (key, handle) in opened {
        let Some(signal) = termination.signal_after_guards(&state.model.scene(), key) else {
            continue;
        };
        let sent = handle.and_then(|handle| {
            let Some(handle) = handle else { return Ok(()) };
            handle.signal(signal)?;
            // A stopped process handles SIGTERM only once it runs.
            if signal == Signal::TERM { handle.signal(Signal::CONT) } else { Ok(()) }
        });
        match sent {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                termination.note_failure(key, &error)
            }
            _ => termination.note_sent(key, signal, Moment::now()),
        }
    }
}

/// The record of an exit comes before the memory and the descriptors are released.
fn has_exited(pid: u32) -> bool {
    Handle::of_pid(pid).is_ok_and(|handle| handle.is_none_or(|handle| handle.has_exited()))
}
