//! Drives the rest on one thread: drains the kernel, takes snapshots, probes, diagnoses and acts.
//!
//! Its tasks share one [`State`], which none holds across an `await`. Whatever can block runs on
//! a [`Pool`], so nothing stalls the drain.

mod act;
mod container_names;
mod feed;
mod ledger;
mod overflow_log;
mod probes;
mod reload;
mod signals;
mod state;
pub mod views;
mod worker;
mod world;

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

pub use act::{Approval, Order};
use anyhow::Result;
use container_names::LookUps;
pub use feed::{Interest, Subscriber};
pub use ledger::{Counts, Series};
use probes::Probes;
use reload::Reloads;
pub use state::State;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use worker::Pool;

use crate::clock::{Moment, cpu_time};
use crate::enforce::policy::Policy;
use crate::kernel::Source;

/// Waking for each record would cost eight times as much.
const BATCH: Duration = Duration::from_millis(100);
const BATCH_IN_A_STORM: Duration = Duration::from_millis(10);
const STORM_RECORDS: u64 = 2000;
/// With no daemon, a zombie counts if it is there in two looks this far apart.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const LONGEST_REVIEW_PAUSE: Duration = Duration::from_secs(10);
/// How many reviews in a row are left out while nothing happens.
const SKIPPED_AT_REST: u32 = 4;

pub struct Engine {
    pub state: RefCell<State>,
    probes: RefCell<Probes>,
    policy: RefCell<Policy>,
    look_ups: RefCell<LookUps>,
    reloads: Reloads,
    /// For what a workload can hold up.
    readers: Pool,
    /// For reaper's own files, and the helper of `collect`.
    control: Pool,
    /// Held for the length of a review.
    reviewing: tokio::sync::Mutex<()>,
    /// When the latest fresh review that succeeded began.
    fresh_since: Cell<Moment>,
    /// Held for the length of an action.
    acting: tokio::sync::Mutex<()>,
}

/// How much of what is known may be old.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only what is due is read again.
    Routine,
    /// Somebody is about to read the answer, or act on it.
    Fresh,
}

impl Engine {
    /// Takes the first snapshot, and keeps observing on the current `LocalSet`.
    pub async fn start(state: State) -> Result<Rc<Self>> {
        let ring = match &state.source {
            Source::Ebpf(programs) => {
                let ring = programs.ring.as_fd().try_clone_to_owned()?;
                // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
                Some(unsafe {
                    AsyncFd::register_with_interest(ring, tokio::io::Interest::READABLE)
                }?)
            }
            Source::Proc(_) => None,
        };
        let engine = Rc::new(Self {
            state: RefCell::new(state),
            probes: <_>::default(),
            policy: <_>::default(),
            look_ups: <_>::default(),
            reloads: <_>::default(),
            readers: Pool::start("reader", 3, 64)?,
            control: Pool::start("control", 2, 8)?,
            reviewing: <_>::default(),
            fresh_since: <_>::default(),
            acting: <_>::default(),
        });
        engine.state.borrow_mut().snapshot()?;
        ring.map(|ring| spawn_local(engine.clone().keep_draining(ring)));
        engine.review(Depth::Routine).await?;
        if engine.state.borrow().is_first_look() {
            sleep(BETWEEN_LOOKS).await;
        } else {
            spawn_local(engine.clone().keep_reviewing());
        }
        crate::allocator::give_back();
        Ok(engine)
    }

    /// Brings the findings up to date. Callers that wait together share one review.
    pub async fn review(&self, depth: Depth) -> Result<()> {
        let asked_at = Moment::now();
        let _turn = self.reviewing.lock().await;
        let began = Moment::now();
        if self.fresh_since.get() > asked_at {
            return Ok(());
        }
        self.state.borrow_mut().catch_up(depth)?;
        if self.probe(depth).await {
            self.state.borrow_mut().catch_up(Depth::Routine)?;
        }
        let state = &mut *self.state.borrow_mut();
        // After a loss the table can hold processes that have ended, which must raise no finding.
        if state.model.table.is_in_gap() {
            state.catch_up(Depth::Fresh)?;
        }
        state.diagnose(depth);
        if depth == Depth::Fresh {
            self.fresh_since.set(began);
        }
        Ok(())
    }

    /// Lets an action that is under way write its last record.
    pub async fn finish(&self) {
        if let Ok(turn) = timeout(Duration::from_secs(10), self.acting.lock()).await {
            std::mem::forget(turn);
        }
    }

    /// The kernel wakes us for the first record of a batch, and again only if the ring is filling.
    async fn keep_draining(self: Rc<Self>, ring: AsyncFd<OwnedFd>) {
        let woken = async || ring.readable().await.map(|mut readiness| readiness.clear_ready());
        loop {
            let (drained, awaits_snapshot) = {
                let mut state = self.state.borrow_mut();
                let drained = state.drain();
                report(state.settle_doubts());
                (drained, state.model.table.wants_snapshot_since().is_some())
            };
            let batch = if drained > STORM_RECORDS { BATCH_IN_A_STORM } else { BATCH };
            if drained == 0 && !awaits_snapshot {
                let _ = woken().await;
            } else if timeout(batch, woken()).await.is_err() {
                continue;
            }
            let _ = timeout(batch, woken()).await;
        }
    }

    async fn keep_reviewing(self: Rc<Self>) {
        let (mut cost, mut rests_left, mut events) = (Duration::ZERO, 0, 0);
        loop {
            let observe = self.state.borrow().model.config.observe;
            let period = (observe.zombie_grace.min(observe.orphan_grace) / 2)
                .clamp(Duration::from_millis(200), Duration::from_secs(1));
            sleep((cost * 30).clamp(period, LONGEST_REVIEW_PAUSE)).await;
            if rests_left > 0 && self.state.borrow().totals.events == events {
                rests_left -= 1;
                continue;
            }
            events = self.state.borrow().totals.events;
            let before = cpu_time();
            report(self.review(Depth::Routine).await);
            cost = cpu_time() - before;
            report(self.apply_policy().await);
            rests_left = if self.state.borrow().is_at_rest() { SKIPPED_AT_REST } else { 0 };
        }
    }
}

fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::error!("{error:#}");
    }
}
