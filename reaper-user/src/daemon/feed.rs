//! Hands events to `watch` clients and to the log. A slow reader loses events, and is told so.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use tokio::sync::Notify;

use super::event_log::EventLog;
use crate::host::clock;
use reaper_core::input::Audience;
use reaper_core::report::{Event, EventKind, GapPlace};
use reaper_core::workload::is_within;

const MAX_SUBSCRIBERS: usize = 16;
/// For one subscriber, and for all together.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_QUEUED_IN_ALL: usize = 16 << 20;

pub struct Feed {
    subscribers: Vec<Weak<Subscriber>>,
    log: Option<EventLog>,
}

pub struct Interest {
    pub all: bool,
    pub args: bool,
    /// Only workloads at or below this cgroup.
    pub within: Option<String>,
}

pub struct Subscriber {
    interest: Interest,
    queue: RefCell<BytesMut>,
    dropped: Cell<u64>,
    filled: Notify,
}

impl Feed {
    pub fn new(is_logged: bool) -> Self {
        Self { subscribers: Vec::new(), log: is_logged.then(EventLog::default) }
    }

    pub fn subscribe(&mut self, interest: Interest) -> Result<Rc<Subscriber>> {
        self.subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        ensure!(
            self.subscribers.len() < MAX_SUBSCRIBERS,
            "{MAX_SUBSCRIBERS} clients are watching already"
        );
        let subscriber = Rc::new(Subscriber {
            interest,
            queue: <_>::default(),
            dropped: Cell::new(0),
            filled: Notify::new(),
        });
        self.subscribers.push(Rc::downgrade(&subscriber));
        Ok(subscriber)
    }

    pub fn audience(&self) -> Audience {
        let of = |one: Rc<Subscriber>| {
            if one.interest.all { Audience::WatcherOfAll } else { Audience::Watcher }
        };
        self.subscribers.iter().filter_map(Weak::upgrade).map(of).max().unwrap_or_default()
    }

    pub fn publish(&mut self, mut event: Event) {
        let args = match &mut event.kind {
            EventKind::Exec { args, .. } => args.take(),
            _ => None,
        };
        self.subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        let room = MAX_QUEUED_BYTES.min(MAX_QUEUED_IN_ALL / self.subscribers.len().max(1));
        for subscriber in self.subscribers.iter().filter_map(Weak::upgrade) {
            if let EventKind::Exec { args: shown, .. } = &mut event.kind {
                *shown = args.as_ref().filter(|_| subscriber.interest.args).cloned();
            }
            subscriber.offer(&event, room);
        }
        if let Some(log) = self.log.as_mut().filter(|_| event.is_shown_by_default()) {
            write(log.take(&event, clock::now()));
        }
    }

    /// Says what the log has left out, once a period is over.
    pub fn flush_log(&mut self) {
        if let Some(log) = &mut self.log {
            write(log.flush(clock::now()));
        }
    }
}

fn write(lines: impl IntoIterator<Item = (log::Level, String)>) {
    lines.into_iter().for_each(|(level, line)| log::log!(level, "{line}"));
}

impl Subscriber {
    fn offer(&self, event: &Event, room: usize) {
        let is_elsewhere =
            self.interest.within.as_ref().is_some_and(|within| match &event.cgroup {
                Some(cgroup) => !is_within(cgroup, within),
                None => !matches!(event.kind, EventKind::Gap { .. }),
            });
        if is_elsewhere || !(self.interest.all || event.is_shown_by_default()) {
            return;
        }
        if self.queue.borrow().len() < room {
            self.enqueue(event);
        } else {
            self.dropped.set(self.dropped.get() + 1);
        }
    }

    fn enqueue(&self, event: &Event) {
        let mut queue = self.queue.borrow_mut();
        // Writing to memory cannot fail, and an event has no map whose keys are not text.
        let _ = serde_json::to_writer((&mut *queue).writer(), event);
        queue.put_u8(b'\n');
        self.filled.notify_one();
    }

    /// Waits for the next JSON lines.
    pub async fn next(&self) -> Bytes {
        self.filled.notified().await;
        if self.dropped.get() > 0 {
            let gap = EventKind::Gap { lost: self.dropped.take(), at: GapPlace::Client };
            self.enqueue(&Event::new(clock::calendar().rfc3339(clock::now()), None, gap));
        }
        self.queue.take().freeze()
    }
}
