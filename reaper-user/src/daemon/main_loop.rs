//! The one loop: take an input, give it to the core, and carry out the outputs.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use reaper_core::ids::Key;
use reaper_core::input::Ticket;
use reaper_core::output::Signal;
use reaper_core::report::Action;
use reaper_core::time::Moment;
use reaper_core::{Core, Input, Output};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_local;

use super::storing::Store;
use super::waking::{Alarm, Bell};
use super::{Engine, Message, Reply, as_text};
use crate::host::handle::Handle;
use crate::host::kernel::EventSource;
use crate::host::{clock, limits};

const GIVE_BACK_MEMORY_EVERY: Duration = Duration::from_secs(30);

pub struct MainLoop {
    engine: Rc<Engine>,
    source: EventSource,
    ring: Option<Bell>,
    alarm: Alarm,
    store: Option<Store>,
    /// `None` for a process that has gone.
    pidfds: FxHashMap<Key, io::Result<Option<Handle>>>,
    must_stop_collecting: Arc<AtomicBool>,
    last_ticket: u64,
    reviews: BTreeMap<Ticket, Reply<()>>,
    orders: BTreeMap<Ticket, Reply<Box<Action>>>,
    started: Option<Reply<()>>,
    stopped: Option<Reply<()>>,
    memory_given_back_at: Moment,
}

impl MainLoop {
    pub fn new(
        engine: Rc<Engine>,
        source: EventSource,
        store: Option<Store>,
        started: Reply<()>,
    ) -> Result<Self> {
        let ring = match &source {
            EventSource::Ebpf(programs) => {
                Some(Bell::new(programs.ring.as_fd().try_clone_to_owned()?)?)
            }
            EventSource::Proc(_) => None,
        };
        Ok(Self {
            engine,
            source,
            ring,
            alarm: Alarm::new().context("cannot make a timer")?,
            store,
            pidfds: <_>::default(),
            must_stop_collecting: <_>::default(),
            last_ticket: 0,
            reviews: <_>::default(),
            orders: <_>::default(),
            started: Some(started),
            stopped: None,
            memory_given_back_at: clock::now(),
        })
    }

    pub async fn run(mut self, mut messages: UnboundedReceiver<Message>) {
        let engine = self.engine.clone();
        loop {
            self.carry_out_all(&mut engine.core.borrow_mut());
            if engine.core().awaits_ring() && !self.source.wake_for_next_record() {
                give(&mut engine.core.borrow_mut(), Input::RingWoke);
            }
            let deadline = engine.core().next_deadline();
            let message = tokio::select! {
                Some(message) = messages.recv() => message,
                () = rung(self.ring.as_ref()) => Message::Input(Input::RingWoke),
                () = self.alarm.wait_until(deadline) => Message::Input(Input::Timeout),
            };
            self.take(&mut engine.core.borrow_mut(), message);
        }
    }

    fn take(&mut self, core: &mut Core, message: Message) {
        match message {
            Message::Input(input) => give(core, input),
            Message::Drain(reply) => {
                self.drain(core);
                let _ = reply.send(Ok(()));
            }
            Message::Review(reply) => {
                let ticket = self.new_ticket();
                self.reviews.insert(ticket, reply);
                give(core, Input::Review(ticket));
            }
            Message::Descriptors(reply) => drop(reply.send(as_text(self.source.descriptors()))),
            Message::Clean(order, reply) => {
                let ticket = self.new_ticket();
                self.orders.insert(ticket, reply);
                give(core, Input::Clean(ticket, order));
            }
            Message::Reloaded(config, reply) => {
                self.engine.reloads.note_applied();
                give(core, Input::Reloaded(config));
                let _ = reply.send(core.reload.error.clone().map_or(Ok(()), Err));
            }
            Message::Stop(reply) => {
                self.stopped = Some(reply);
                self.drain(core);
                give(core, Input::Stop);
            }
            Message::Save(reply) => {
                self.drain(core);
                match &self.store {
                    Some(store) => store.save(core, Some(reply)),
                    None => drop(reply.send(Ok(()))),
                }
            }
        }
    }

    fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    fn carry_out_all(&mut self, core: &mut Core) {
        loop {
            // Before each output, since any of them can be a signal.
            if self.engine.reloads.is_pending() {
                give(core, Input::ReloadBegan);
            }
            let output = core.poll_output(clock::read_all());
            publish_events(&self.engine, core);
            match output {
                Some(output) => self.carry_out(core, output),
                None => break,
            }
        }
        if let Some(reply) = self.stopped.take_if(|_| !core.is_acting()) {
            let _ = reply.send(Ok(()));
        }
        self.engine.feed.borrow_mut().flush_log();
        self.source.rest_costly_hooks(core.model.now);
        if core.model.now - self.memory_given_back_at >= GIVE_BACK_MEMORY_EVERY {
            self.memory_given_back_at = core.model.now;
            crate::allocator::give_back();
        }
    }

    fn carry_out(&mut self, core: &mut Core, output: Output) {
        let engine = self.engine.clone();
        match output {
            Output::Drain => self.drain(core),
            Output::Snapshot => {
                let outcome = self.source.snapshot(|record| core.handle_record(record));
                give(core, Input::SnapshotEnded(as_text(outcome)));
            }
            Output::ReadLimits(cgroups) => give(core, Input::Limits(limits::read(&cgroups))),
            Output::OpenProcesses(processes) => {
                self.pidfds.clear();
                self.pidfds
                    .extend(processes.into_iter().map(|(key, pid)| (key, Handle::of_pid(pid))));
            }
            Output::Signal(key, signal) => give(core, Input::Signalled(self.signal(key, signal))),
            Output::CheckExits(mut processes) => {
                processes.retain(|&(_, pid)| has_exited(pid));
                give(core, Input::Exited(processes.into_iter().map(|(key, _)| key).collect()));
            }

            Output::ReadNames(asker, unnamed) => {
                self.later(async move { Input::Names(asker, engine.read_names(unnamed).await) });
            }
            Output::LookUpContainers(ids) => {
                self.later(
                    async move { Input::ContainerNames(engine.look_up_containers(ids).await) },
                );
            }
            Output::Scan(mut scan, earlier) => {
                let source = &mut self.source;
                let passes = [source.descriptors(), source.descriptors(), source.threads()];
                scan.skips = source.skips();
                self.later(async move { engine.scan(*scan, passes, earlier).await });
            }
            Output::ReadUnits(units) => {
                self.later(async move { Input::Units(engine.read_units(units).await) });
            }
            Output::ReadUsers => self.later(async move { Input::Users(engine.read_users().await) }),
            Output::MeasureMemory(processes) => {
                self.later(async move { Input::Memory(engine.measure_memory(processes).await) });
            }
            Output::ListOwnPids { caller } => {
                self.later(async move { Input::OwnPids(as_text(engine.own_pids(caller).await)) });
            }
            Output::CheckAdopter(adopter) => {
                self.later(
                    async move { Input::AdopterChecked(engine.check_adopter(adopter).await) },
                );
            }
            Output::Audit(action) => {
                self.later(async move { Input::Audited(as_text(engine.audit(action).await)) });
            }
            Output::Collect { adopter, zombies } => {
                self.must_stop_collecting = Arc::default();
                let stop = self.must_stop_collecting.clone();
                self.later(async move {
                    Input::Collected(engine.collect(adopter, zombies, stop).await)
                });
            }
            Output::CountTraffic(watchlist) => self.source.count_traffic(watchlist),
            Output::StopCollecting => self.must_stop_collecting.store(true, Ordering::SeqCst),

            Output::SaveCheckpoint => self.store.iter().for_each(|store| store.save(core, None)),
            Output::AppendToHistory(entry) => {
                self.store.iter().for_each(|store| store.append(&entry))
            }
            Output::Started(outcome) => answer(self.started.take(), outcome),
            Output::Reviewed(ticket, outcome) => answer(self.reviews.remove(&ticket), outcome),
            Output::Cleaned(ticket, outcome) => answer(self.orders.remove(&ticket), outcome),
        }
    }

    /// Gives the core the job's result, once there is one.
    fn later(&self, job: impl Future<Output = Input> + 'static) {
        let engine = self.engine.clone();
        spawn_local(async move { engine.send(job.await) });
    }

    fn drain(&mut self, core: &mut Core) {
        let clocks = clock::read_all();
        core.handle(clocks, Input::Audience(self.engine.feed.borrow().audience()));
        core.handle(clocks, Input::DrainBegan { lost: self.source.lost() });
        self.source.drain(|record| {
            core.handle_record(record);
            publish_events(&self.engine, core);
        });
        let complete_until = self.source.is_drained_up_to(clocks.now).then_some(clocks.now);
        give(core, Input::DrainEnded { lost: self.source.lost(), complete_until });
    }

    fn signal(&self, key: Key, signal: Signal) -> Result<(), String> {
        use rustix::process::Signal as Number;
        let handle = match self.pidfds.get(&key) {
            Some(Ok(Some(handle))) => handle,
            Some(Ok(None)) => return Ok(()),
            Some(Err(error)) => return Err(error.to_string()),
            None => return Err("it was not opened".into()),
        };
        let sent = match signal {
            Signal::Terminate => {
                handle.signal(Number::TERM).and_then(|()| handle.signal(Number::CONT))
            }
            Signal::Kill => handle.signal(Number::KILL),
        };
        match sent {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(error.to_string()),
            _ => Ok(()),
        }
    }
}

fn give(core: &mut Core, input: Input) {
    core.handle(clock::read_all(), input);
}

fn publish_events(engine: &Engine, core: &mut Core) {
    while let Some(event) = core.poll_event() {
        engine.feed.borrow_mut().publish(event);
    }
}

/// Whoever asked may have gone.
fn answer<T>(reply: Option<Reply<T>>, outcome: Result<T, String>) {
    if let Some(reply) = reply {
        let _ = reply.send(outcome);
    }
}

fn has_exited(pid: u32) -> bool {
    Handle::of_pid(pid).is_ok_and(|handle| handle.is_none_or(|handle| handle.has_exited()))
}

async fn rung(bell: Option<&Bell>) {
    match bell {
        Some(bell) => bell.rung().await,
        None => std::future::pending().await,
    }
}
