//! When the descriptors and threads of suspects are scanned. Each scan is also a look at their use.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::probes::{LastRun, hash_of, members, orphans_older_than};
use super::review::Depth;
use crate::bounds::Bound;
use crate::diagnose::{ChannelScan, Model, SHORTEST_WATCH, Scanned, Watchlist, orphaned_at};
use crate::lineage::{Key, Process};
use crate::output::Output;
use crate::time::Moment;

/// Most orphans exit sooner. Those of a failed parent are looked at first, since a request in their
/// first moments would make them wanted.
const WATCHED_AFTER: Duration = Duration::from_secs(2);
const WATCHED_AFTER_A_FAILURE: Duration = Duration::from_millis(100);
/// While a new orphan runs, it may be about to listen.
const PAUSE_WHILE_STARTING: Duration = Duration::from_secs(2);
/// While some suspect runs, looks may cost one part in this many of a core.
const PARTS_WHILE_RUNNING: u32 = 1000;
/// A verdict needs a few looks. Where one is slow, as beside a neighbour with many descriptors, so
/// many may come ahead of their pauses. Those are made up for later, so the average cost stays.
const LOOKS_IN_ADVANCE: u32 = 3;
/// A shorter pause keeps nobody waiting.
const LONG_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Scans {
    last: LastRun,
    /// When the pauses for all scans so far would be over.
    rested_at: Moment,
    /// A hash of the suspects that the latest scan was for.
    scanned: u64,
    /// The members of what may be piles, by the latest diagnosis.
    pub piled: Vec<Key>,
    /// What the hooks were last told.
    watchlist: Arc<Watchlist>,
}

impl Core {
    pub(super) fn scan_if_due(&mut self, depth: Depth) {
        let (model, scans) = (&mut self.model, &mut self.scans);
        let all_orphans = orphans_older_than(model, Duration::ZERO);
        let is_old_enough = |root: &&Process| {
            let wait =
                if root.has_failed_parent() { WATCHED_AFTER_A_FAILURE } else { WATCHED_AFTER };
            model.now - orphaned_at(root) >= wait.min(model.config.observe.orphan_grace / 2)
        };
        let orphans =
            all_orphans.iter().filter_map(|&key| model.table.get(key)).filter(is_old_enough);
        let suspects = orphans.chain(scans.piled.iter().filter_map(|&key| model.table.get(key)));
        let (mut count, mut hash, mut need) = (0, 0u64, Need::Renewal);
        for suspect in suspects {
            (count, hash) = (count + 1, hash.wrapping_add(hash_of([&suspect.key].into_iter())));
            need = need.max(Need::of(model, suspect));
        }
        if count == 0 {
            model.probed.channels = Arc::default();
            model.probed.scan_failure = None;
            scans.scanned = 0;
            return;
        }
        if hash != scans.scanned || model.probed.scan_failure.is_some() {
            need = Need::News;
        }
        let pause = scans.last.pause_for_news();
        let may_come_early = need == Need::News
            && pause > LONG_PAUSE
            && scans.rested_at - model.now <= pause * LOOKS_IN_ADVANCE;
        if depth == Depth::Routine && !need.is_due(model, &scans.last) && !may_come_early {
            return;
        }
        (scans.scanned, scans.last.at) = (hash, model.now);
        // Young orphans can be an old one's helpers.
        let adopters = all_orphans.iter().filter_map(|&root| Some(model.table.get(root)?.parent));
        let subjects = members(model, &all_orphans).chain(members(model, &scans.piled));
        let subjects = subjects.filter_map(|member| Some((member.key, member.workload()?)));
        let scan = ChannelScan::new(subjects.collect(), adopters.collect(), model.now);
        self.outputs.push_back(Output::Scan(Box::new(scan), model.probed.channels.clone()));
    }

    pub(super) fn on_scanned(&mut self, scanned: Result<Box<Scanned>, String>, cost: Duration) {
        self.scans.last.cost = cost;
        self.scans.rested_at =
            self.scans.rested_at.max(self.scans.last.at) + self.scans.last.pause_for_news();
        self.reviews.note_probe_answered();
        let probed = &mut self.model.probed;
        let Scanned { channels, threads } = match scanned {
            Ok(scanned) => *scanned,
            Err(error) => {
                if probed.scan_failure.is_none() {
                    log::warn!(
                        "cannot list pipes and sockets, so use and new held output go unseen: {error}"
                    );
                }
                probed.scan_failure = Some(error);
                return;
            }
        };
        for &id in &channels.cut {
            self.overflow_log.pending.count(Some(id), Bound::Descriptors);
        }
        let earlier = std::mem::replace(&mut probed.channels, Arc::new(channels));
        probed.scan_failure = None;
        let looks = self.model.look_at_use(&earlier, &threads, &self.scans.piled);
        if looks.has_news {
            self.checkpoint_soon();
        }
        self.set_watchlist(looks.watchlist);
    }

    pub(super) fn stop_counting_if_no_suspects(&mut self) {
        if self.model.probed.channels.scanned_at.is_none() {
            self.set_watchlist(Watchlist::default());
        }
    }

    fn set_watchlist(&mut self, watchlist: Watchlist) {
        if *self.scans.watchlist != watchlist {
            self.scans.watchlist = Arc::new(watchlist);
            self.outputs.push_back(Output::CountTraffic(self.scans.watchlist.clone()));
        }
    }
}

/// Why a suspect needs another look, from the least urgent on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// If it has not run, nobody has asked it for anything.
    Renewal,
    Running,
    Starting,
    /// A verdict or a permit waits for it.
    News,
}

impl Need {
    fn of(model: &Model, suspect: &Process) -> Self {
        let Some(watched) = model.watched(suspect) else { return Self::Renewal };
        let (look, first_grace) = (watched.look, model.end_of_first_grace(suspect));
        // The watch on a helper, or on what a subreaper has adopted, goes on with its tree's.
        if Some(watched.watch.looked_at) != model.probed.channels.scanned_at {
            return Self::Renewal;
        }
        let has_come = |moment: Moment| watched.watch.looked_at < moment && moment <= model.now;
        let is_verdict_due = has_come(first_grace)
            || (look.blindness.is_none() && has_come(watched.watch.watched_since + SHORTEST_WATCH));
        match look.has_run {
            _ if is_verdict_due => Self::News,
            true if model.now < first_grace => Self::Starting,
            true => Self::Running,
            false => Self::Renewal,
        }
    }

    fn is_due(self, model: &Model, last: &LastRun) -> bool {
        let (pause, grace) = (model.now - last.at, model.config.observe.orphan_grace);
        let is_starting = pause >= PAUSE_WHILE_STARTING.min(grace) && last.is_due(true, model.now);
        let is_running = pause >= (last.cost * PARTS_WHILE_RUNNING).max(SHORTEST_WATCH.min(grace));
        last.is_due(self == Self::News, model.now)
            || (self >= Self::Running && is_running)
            || (self >= Self::Starting && is_starting)
    }
}
