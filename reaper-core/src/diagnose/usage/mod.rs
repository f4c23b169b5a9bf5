//! Whether anybody uses a tree. Looks keep its watch, and every answer here compares that one's times.

mod look;
mod traffic;
mod watchlist;
mod ways;

use std::time::Duration;

pub use watchlist::Watchlist;

use super::{Model, OrphanTree, orphaned_at};
use crate::answer::{Answer, Doubt};
use crate::finding::Usage;
use crate::lineage::{Key, Look, Process, Watch};
use crate::report::Use;
use crate::time::Moment;

/// A tree serves for this many orphan graces after a request.
const GRACES_OF_A_REQUEST: u32 = 10;
/// Until then, nothing is concluded from a lack of requests. `clean` waits for this long.
pub const SHORTEST_WATCH: Duration = Duration::from_secs(3);
/// Reviews can be this far apart on a crowded node, whatever the grace.
const LONGEST_LAPSE_AT_LEAST: Duration = Duration::from_secs(10);

/// A tree's watch, as of its latest look.
#[derive(Clone, Copy)]
pub struct Watched<'a> {
    model: &'a Model,
    root: &'a Process,
    pub watch: Watch,
    pub look: Look,
}

impl Model {
    /// The look may be an old one.
    pub fn watched<'a>(&'a self, root: &'a Process) -> Option<Watched<'a>> {
        let watch = root.watch()?;
        let look = watch.look.filter(|_| watch.looked_at >= orphaned_at(root))?;
        Some(Watched { model: self, root, watch, look })
    }

    /// Only if the latest try at a scan has looked at it.
    fn watched_now<'a>(&'a self, root: &'a Process) -> Result<Watched<'a>, Doubt> {
        if let Some(doubt) = self.old_scan(root) {
            return Err(doubt);
        }
        let is_latest =
            |it: &Watched<'_>| Some(it.watch.looked_at) == self.probed.channels.scanned_at;
        self.watched(root).filter(is_latest).ok_or(Doubt::Unwatched)
    }

    /// How long a new orphan, or a new listener of one, can wait for its first look.
    fn longest_lapse(&self) -> Duration {
        (self.config.observe.orphan_grace / 2).max(LONGEST_LAPSE_AT_LEAST)
    }

    pub fn time_of_a_request(&self) -> Duration {
        self.config.observe.orphan_grace * GRACES_OF_A_REQUEST
    }

    pub fn is_serving(&self, root: &Process) -> Answer {
        if self.watched(root).is_some_and(Watched::is_serving) {
            return Answer::Yes;
        }
        let doubt = match self.watched_now(root) {
            Ok(it) if it.is_too_new() => it.look.blindness.or(Some(Doubt::JustWatched)),
            Ok(it) if it.look.has_remote_client && root.last_asked_as_orphan().is_some() => {
                Some(Doubt::RemoteClient)
            }
            Ok(it) => it.look.blindness,
            Err(doubt) => Some(doubt),
        };
        Answer::No.unless_missed(doubt)
    }

    /// Whether a verdict on a new orphan must wait, because a look that is due may yet spare it.
    pub(super) fn awaits_look(&self, root: &Process) -> bool {
        match self.watched(root) {
            _ if self.old_scan(root).is_some() => false,
            Some(watched) => {
                watched.is_whole() && watched.is_too_new() && watched.look.blindness.is_none()
            }
            None => !self.probed.channels.was_scanned(root.key),
        }
    }

    pub fn was_asked_as_orphan(&self, root: &Process) -> Answer {
        let was_asked = root.last_asked_as_orphan().is_some()
            || self.watched(root).is_some_and(|it| it.look.standing.is_some());
        let doubt = match self.watched_now(root) {
            Ok(it) => it.may_have_missed_a_request().then_some(Doubt::Clients),
            Err(doubt) => Some(doubt),
        };
        Answer::known(was_asked).unless_missed(doubt)
    }

    pub fn has_worked_since_first_grace(&self, root: &Process) -> Answer {
        let last_worked = root.watch().and_then(|watch| watch.last_worked);
        let doubt = self.watched_now(root).map_or_else(Some, Watched::doubt_of_idleness);
        Answer::known(last_worked > Some(self.end_of_first_grace(root))).unless_missed(doubt)
    }

    /// What was seen of these trees together, by their roots. `None` if there is none.
    pub fn usage_of(&self, roots: impl IntoIterator<Item = Key>) -> Option<Usage> {
        self.sum_of_usage(roots, Watched::usage)
    }

    /// The same for workers that were asked to stop.
    pub(super) fn usage_by_clients(&self, roots: impl IntoIterator<Item = Key>) -> Option<Usage> {
        self.sum_of_usage(roots, |watched| watched.by_clients().usage())
    }

    fn sum_of_usage<'a>(
        &'a self,
        roots: impl IntoIterator<Item = Key>,
        usage: fn(Watched<'a>) -> Usage,
    ) -> Option<Usage> {
        let roots = roots.into_iter().filter_map(|root| self.table.get(root));
        roots
            .map(|root| self.watched_now(root).map_or_else(Usage::unknown, usage))
            .reduce(Usage::with)
    }

    /// Of the tree that it is in.
    pub fn usage_around(&self, process: &Process) -> Usage {
        let lineage = std::iter::successors(Some(process), |&it| self.table.parent_of(it));
        let mut lineage = lineage.take_while(|it| it.place == process.place);
        let is_helper = |tree: &OrphanTree| tree.members.contains(&process.key);
        let root = lineage.find(|it| self.watched_now(it).is_ok()).map(|it| it.key).or_else(|| {
            let orphans = &self.census.of(process.workload()?)?.orphans;
            self.trees(orphans).into_iter().find(is_helper).map(|tree| tree.root())
        });
        self.usage_of(root).unwrap_or(Usage::unknown(Doubt::Unwatched))
    }
}

impl Process {
    pub fn last_asked_as_orphan(&self) -> Option<Moment> {
        self.watch()?.last_asked.filter(|&asked| asked > orphaned_at(self))
    }
}

impl Watched<'_> {
    pub fn length(self) -> Duration {
        self.watch.looked_at - self.watch.watched_since
    }

    /// A master tells its old workers of each new one, which is no request.
    pub fn by_clients(mut self) -> Self {
        self.watch.last_asked = self.look.last_asked_by_client;
        self
    }

    /// To say that nothing asks it.
    pub fn is_too_new(self) -> bool {
        self.look.can_be_asked && self.length() < SHORTEST_WATCH
    }

    /// Since its orphaning, or since its birth in a pile.
    pub fn is_whole(self) -> bool {
        self.watch.watched_since - orphaned_at(self.root) <= self.model.longest_lapse()
    }

    pub fn may_have_missed_a_request(self) -> bool {
        self.look.can_be_asked && self.watch.looked_at < self.watch.doubted_until
    }

    /// Whether such a request would still make it serve.
    pub fn may_serve_unseen(self) -> bool {
        self.may_have_missed_a_request() && self.length() < self.model.time_of_a_request()
    }

    pub fn is_serving(self) -> bool {
        self.look.standing.is_some() || self.is_recent(self.watch.last_asked)
    }

    /// Of a request.
    pub fn is_recent(self, time: Option<Moment>) -> bool {
        time.is_some_and(|time| self.watch.looked_at - time < self.model.time_of_a_request())
    }

    fn doubt_of_idleness(self) -> Option<Doubt> {
        match self.look.blindness {
            None if self.look.is_blocked => Some(Doubt::Blocked),
            None if self.length().is_zero() => Some(Doubt::JustWatched),
            blindness => blindness,
        }
    }

    fn usage(self) -> Usage {
        let (Self { watch, look, .. }, grace) = (self, self.model.config.observe.orphan_grace);
        let ago = |time: Moment| self.model.now - time;
        let is_too_short = !self.is_whole() && self.length() < grace.max(SHORTEST_WATCH);
        let doubt = self.doubt_of_idleness().or(is_too_short.then_some(Doubt::JustWatched));
        let is_working = watch.last_worked.is_some_and(|worked| watch.looked_at - worked < grace);
        let state = match doubt {
            _ if self.is_serving() => Use::Serving,
            _ if is_working && look.blindness.is_none() => Use::Working,
            Some(_) => Use::Unknown,
            None => Use::Idle,
        };
        Usage {
            state,
            trees: 1,
            watched: self.length(),
            asked: watch.last_asked.map(ago),
            worked: watch.last_worked.map(ago),
            work: look.work,
            standing: look.standing,
            doubt,
        }
    }
}
