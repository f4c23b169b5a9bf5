//! What the latest snapshot showed of a process.

use std::num::NonZeroU32;
use std::time::Duration;

use super::{Key, Process, Table};
use crate::record::Flags;
use crate::time::Moment;

/// A parent that waits as soon as it can takes a small part of this, even on a busy machine.
const LATE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub at: Moment,
    pub flags: Flags,
    pub(super) threads: NonZeroU32,
    /// These two are 0 and [`NO_UID`] if only its threads were counted.
    pub pid_namespace: u32,
    pub(super) uid: u32,
}

/// The kernel gives it to no user.
pub(super) const NO_UID: u32 = u32::MAX;

impl Process {
    /// By the latest snapshot, and not just in a count of its threads.
    pub fn was_sighted(&self) -> bool {
        self.uid().is_some()
    }

    /// Whether the latest snapshot showed any of these flags.
    pub fn was_seen(&self, flags: Flags) -> bool {
        self.seen.is_some_and(|seen| seen.flags.intersects(flags))
    }

    /// For how long a snapshot has shown it to be a zombie. An exit alone proves nothing,
    /// because the news of a reap can be many seconds late.
    pub fn zombie_age(&self) -> Option<std::time::Duration> {
        let seen =
            self.seen.filter(|seen| self.is_watched() && seen.flags.contains(Flags::ZOMBIE))?;
        Some(seen.at - self.awaits_reap_since()?)
    }

    /// By the latest snapshot.
    pub fn tracer(&self) -> Option<Key> {
        self.seen.and(self.tracer.as_deref().copied())
    }

    pub fn threads(&self) -> u32 {
        self.seen.map_or(1, |seen| seen.threads.get())
    }

    pub fn uid(&self) -> Option<u32> {
        self.seen.map(|seen| seen.uid).filter(|&uid| uid != NO_UID)
    }
}

impl Table {
    /// For a process that has been reaped since the latest snapshot.
    pub(super) fn note_late_wait(&mut self, key: Key) {
        let was_left =
            |child: &&Process| child.adoption.is_none() && child.zombie_age() >= Some(LATE_WAIT);
        let parent = self.get(key).filter(was_left).map(|child| child.parent);
        if let Some(parent) = parent.and_then(|parent| self.get_mut(parent)) {
            parent.collects_late = true;
        }
    }
}
