//! What has been seen of the use of one tree. It is kept with the tree's root.

use serde::{Deserialize, Serialize};

use super::{Key, Marks, Process, Table};
use crate::answer::Doubt;
use crate::time::Moment;

/// Each time is that of the look which noticed it, so it is never too early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// Nothing that could ask it for something has gone unseen since.
    pub watched_since: Moment,
    pub looked_at: Moment,
    /// Until then, a request that went unseen before the watch would still be a reason to spare it.
    pub doubted_until: Moment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_asked: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_worked: Option<Moment>,
    /// When a filter last passed on its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_passed_on: Option<Moment>,
    /// The totals of its members. If the first is the same after a restart, nothing was missed.
    pub runtime: u64,
    pub written: u64,
    #[serde(skip)]
    pub look: Option<Look>,
}

/// Of the latest look, and what the next needs from it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Look {
    /// Since the look before. True at the first.
    pub has_run: bool,
    /// When it was last found to have run between two looks.
    pub woke_at: Option<Moment>,
    /// Something has arrived, and no member has run since.
    pub has_unanswered: bool,
    pub can_be_asked: bool,
    pub listens: bool,
    /// One of its own, and no ancestor.
    pub has_client: bool,
    /// One on another machine, whose age is unknown.
    pub has_remote_client: bool,
    pub is_blocked: bool,
    /// Why a request may have gone unseen since the look before.
    pub blindness: Option<Doubt>,
    pub standing: Option<StandingUse>,
    /// What it last did.
    pub work: Work,
    /// As `last_asked`, without what came through a pipe or a socket pair.
    pub last_asked_by_client: Option<Moment>,
    pub sockets: u32,
    /// From when its share of a core is counted, and its runtime then.
    pub share_from: (Moment, u64),
}

/// How an orphan serves with no traffic, for as long as that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StandingUse {
    NewClient,
    /// It has connected to that one's listener, as a D-Bus service does.
    OfAncestor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    Writes,
    Forks,
    Talks,
    Computes,
    /// It runs, and holds something whose traffic cannot be seen.
    #[default]
    Unseen,
}

/// A crowd of orphans mostly sleeps, and the watch on each then takes a quarter of the room.
#[derive(Debug)]
pub enum KeptWatch {
    Asleep { times: [Moment; 2], runtime: u64, written: u64, is_first: bool, can_be_asked: bool },
    Whole(Box<Watch>),
}

impl From<Watch> for KeptWatch {
    fn from(watch: Watch) -> Self {
        let (Watch { runtime, written, .. }, look) = (watch, watch.look.unwrap_or_default());
        let (is_first, can_be_asked) = (look.has_run, look.can_be_asked);
        let times = [watch.watched_since, watch.looked_at];
        let asleep = Self::Asleep { times, runtime, written, is_first, can_be_asked };
        if asleep.whole() == watch { asleep } else { Self::Whole(Box::new(watch)) }
    }
}

impl KeptWatch {
    pub fn whole(&self) -> Watch {
        match *self {
            Self::Whole(ref watch) => **watch,
            Self::Asleep {
                times: [watched_since, looked_at],
                runtime,
                written,
                is_first,
                can_be_asked,
            } => {
                let share_from = (looked_at, runtime);
                let look =
                    Some(Look { has_run: is_first, can_be_asked, share_from, ..Look::default() });
                Watch { watched_since, looked_at, runtime, written, look, ..Watch::default() }
            }
        }
    }
}

impl Process {
    /// Of the tree below it, if it is an orphan or in a pile.
    pub fn watch(&self) -> Option<Watch> {
        self.watch.as_deref().map(KeptWatch::whole)
    }
}

impl Table {
    /// Its `members` are then no longer marked as having forked.
    pub fn set_watch(&mut self, root: Key, watch: KeptWatch, members: &[Key]) {
        match self.get_mut(root).map(|root| &mut root.watch) {
            Some(Some(kept)) => **kept = watch,
            Some(none) => *none = Some(Box::new(watch)),
            None => {}
        }
        for &member in members {
            if let Some(member) = self.get_mut(member) {
                member.marks -= Marks::HAS_FORKED;
            }
        }
    }
}
