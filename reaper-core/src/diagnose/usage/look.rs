//! A look: what a new scan adds to the watch on each suspect.

use std::time::Duration;

use reaper_common::usage::activity_flag::{BLOCKED, HIDES_WRITES, LISTED};
use reaper_common::usage::hook;
use rustc_hash::FxHashSet;

use super::SHORTEST_WATCH;
use super::traffic::{Traffic, TwoScans};
use super::watchlist::{Watchlist, Wishes};
use super::ways::{Suspect, Ways, family_of};
use crate::answer::Doubt;
use crate::diagnose::channel_scan::{Threads, Totals};
use crate::diagnose::{Channels, Model, OrphanTree, grace_starts_at, orphaned_at, trees};
use crate::ids::Key;
use crate::lineage::{KeptWatch, Look, Marks, Process, Watch, Work};
use crate::record::Flags;
use crate::time::Moment;

/// More than one part in this many of a core is work. An idle Chromium takes a tenth of that.
const PARTS_OF_A_CORE: u32 = 100;
/// That share is taken over the orphan grace, or over this. A shorter time would catch a timer.
const SHORTEST_SHARE: Duration = Duration::from_secs(1);

/// If requests are so frequent that one fell into a lapse, a watch of this many times its length
/// all but surely sees another.
const WATCH_PER_LAPSE: u32 = 100;

pub struct Looks {
    pub watchlist: Watchlist,
    /// Some tree has been asked for something, or has worked, for the first time.
    pub has_news: bool,
}

impl Model {
    /// After a scan that succeeded. `earlier` is the one before it.
    pub fn look_at_use(&mut self, earlier: &Channels, threads: &Threads, piled: &[Key]) -> Looks {
        let tallies = self.census.tallies();
        let orphans = tallies.flat_map(|it| trees::of_workload(self, &it.orphans, &it.suspects));
        let orphans: Vec<_> = orphans.collect();
        let tops = piled.iter().filter_map(|&top| self.table.get(top));
        let tops = tops.filter(|top| top.is_alive() && top.adoption.is_none());
        let piles: Vec<_> = tops.map(|top| OrphanTree::under(&self.table, top)).collect();

        let mut wishes = Wishes::default();
        let watches = [(&orphans, true), (&piles, false)].map(|(trees, are_orphans)| {
            self.look_at(trees, are_orphans, earlier, threads, &mut wishes)
        });
        let mut has_news = false;
        for (tree, kept) in watches.into_iter().flatten() {
            let watch = kept.whole();
            if let Some(root) = self.table.get(tree.root()).filter(|it| it.adoption.is_some()) {
                let evidence = |watch: Watch| {
                    let has_worked = watch.last_worked > Some(self.end_of_first_grace(root));
                    (watch.last_asked.is_some(), has_worked)
                };
                has_news |= evidence(watch) != evidence(root.watch().unwrap_or_default());
            }
            let hook = hook_for_own_sockets(watch.look.is_some_and(|look| look.listens));
            wishes.hooks_for_processes[usize::from(hook)] |=
                self.may_talk_unseen(tree.root(), &watch);
            self.table.set_watch(tree.root(), kept, &tree.members);
        }
        Looks { watchlist: wishes.within_bounds(), has_news }
    }

    fn look_at<'t>(
        &self,
        trees: &'t [OrphanTree],
        are_orphans: bool,
        earlier: &Channels,
        threads: &Threads,
        wishes: &mut Wishes,
    ) -> Vec<(&'t OrphanTree, KeptWatch)> {
        if trees.is_empty() {
            return Vec::new();
        }
        let suspects =
            trees.iter().filter_map(|tree| Some((tree, self.as_suspect(tree, are_orphans)?)));
        let mut ways = Ways::new(self, suspects.clone().map(|(_, suspect)| suspect));
        let (mut scans, mut watches) =
            (TwoScans::new(self, earlier), Vec::with_capacity(trees.len()));
        let (mut serving, mut backends) = (FxHashSet::default(), Vec::new());
        for (tree, suspect) in suspects {
            let mut traffic = scans.traffic_of(&suspect, &mut ways);
            let has_sockets = !traffic.sockets.is_empty();
            wishes.add(&suspect, &mut traffic.sockets);
            let is_backend = traffic.from_kin && are_orphans;
            let Some(sighting) = Sighting::of(self, earlier, threads, &suspect, traffic) else {
                wishes.has_one_awake |= has_sockets;
                continue;
            };
            let watch = sighting.into_watch();
            let needs_hook = has_sockets || self.may_talk_unseen(tree.root(), &watch);
            wishes.has_one_awake |= needs_hook && !self.is_asleep(suspect.root, &watch);
            serving.extend(self.has_recent_request(&watch).then_some(suspect.family));
            backends.extend(is_backend.then_some((watches.len(), suspect.family)));
            watches.push((tree, KeptWatch::from(watch)));
        }
        // Talk within a family is no use, unless it is on behalf of somebody outside.
        for (at, _) in backends.into_iter().filter(|(_, family)| serving.contains(family)) {
            let watch = watches[at].1.whole();
            watches[at].1 = Watch { last_asked: Some(watch.looked_at), ..watch }.into();
        }
        watches
    }

    /// The hook for that is left off for a tree that sleeps. If that one wakes after all, its watch
    /// begins anew. A frozen one is sure to wake, since a thaw does that.
    fn may_talk_unseen(&self, root: Key, watch: &Watch) -> bool {
        let is_frozen = self.table.get(root).is_some_and(|root| root.was_seen(Flags::FROZEN));
        watch.look.is_some_and(|look| {
            let is_new = watch.looked_at - watch.watched_since < self.time_of_a_request();
            (look.woke_at.is_some() || is_frozen || (is_new && !look.listens))
                && !self.has_recent_request(watch)
        })
    }

    /// It has not run for the latter half of its time as an orphan, or for as long as a request counts.
    fn is_asleep(&self, root: &Process, watch: &Watch) -> bool {
        let woke_at = watch.look.and_then(|look| look.woke_at).unwrap_or_default();
        let sleep = watch.looked_at - woke_at.max(watch.watched_since);
        let enough = ((watch.looked_at - orphaned_at(root)) / 2).min(self.time_of_a_request());
        sleep >= enough.max(SHORTEST_WATCH)
    }

    /// From outside its family.
    fn has_recent_request(&self, watch: &Watch) -> bool {
        let asked = watch.look.and_then(|look| look.last_asked_by_client);
        asked.is_some_and(|asked| watch.looked_at - asked < self.time_of_a_request())
    }

    fn as_suspect<'a>(&'a self, tree: &'a OrphanTree, is_orphan: bool) -> Option<Suspect<'a>> {
        let root = self.table.get(tree.root())?;
        // The parent of one whose adoption is only guessed may be anybody's adopter.
        let parent = root.birth_parent().filter(|_| root.orphaning().is_some());
        let family = family_of(parent.unwrap_or(root.key));
        self.probed.channels.was_scanned(root.key).then_some(Suspect {
            root,
            tree,
            family,
            is_orphan,
        })
    }

    pub fn end_of_first_grace(&self, root: &Process) -> Moment {
        grace_starts_at(root) + self.config.observe.orphan_grace
    }
}

/// No permit waits to learn whether a listener works, so that gets the cheaper one.
fn hook_for_own_sockets(listens: bool) -> u8 {
    if listens { hook::OWN_CONNECTIONS } else { hook::OWN_SOCKETS }
}

/// One tree in the latest scan.
struct Sighting<'a> {
    model: &'a Model,
    root: &'a Process,
    at: Moment,
    traffic: Traffic,
    totals: Totals,
    counts_sockets: bool,
    /// It is listed, and the hook for that is attached or was not asked for.
    can_count_sockets: bool,
    has_forked: bool,
    /// What was known. From before an orphaning, nothing counts.
    watch: Option<Watch>,
    /// The look before, if the two scans can be compared.
    before: Option<Look>,
}

impl<'a> Sighting<'a> {
    fn of(
        model: &'a Model,
        earlier: &Channels,
        threads: &Threads,
        &Suspect { root, tree, .. }: &Suspect<'a>,
        traffic: Traffic,
    ) -> Option<Self> {
        let channels = &model.probed.channels;
        if model.old_scan(root).is_some() || threads.of(root.key).is_none() {
            return None;
        }
        let mut totals = Totals::default();
        let mut is_listed = true;
        for own in tree.members.iter().filter_map(|&member| threads.of(member)) {
            totals.take_in(own);
            is_listed &= own.flags & LISTED != 0;
        }
        let is_current = |watch: &Watch| watch.looked_at >= orphaned_at(root);
        let watch = root.watch().filter(is_current);
        let last_look = watch.map(|watch| watch.looked_at);
        let before = watch.and_then(|watch| watch.look).filter(|_| last_look == earlier.scanned_at);
        let mut members = tree.members.iter().filter_map(|&member| model.table.get(member));
        let has_forked = members.any(|member| {
            member.marks.contains(Marks::HAS_FORKED)
                || last_look.is_some_and(|last_look| member.started() > last_look)
        });
        let hook = hook_for_own_sockets(traffic.listens);
        let counts_sockets = is_listed && channels.has_missed_nothing(earlier, hook);
        let is_attached = channels.skips[usize::from(hook)].is_some();
        let can_count_sockets = is_listed
            && (is_attached || !watch.is_some_and(|watch| model.may_talk_unseen(root.key, &watch)));
        let at = channels.scanned_at?;
        Some(Self {
            model,
            root,
            at,
            traffic,
            totals,
            counts_sockets,
            can_count_sockets,
            has_forked,
            watch,
            before,
        })
    }

    fn into_watch(self) -> Watch {
        let Self { at, totals, ref traffic, .. } = self;
        let mut look = Look {
            has_run: self.watch.is_none_or(|watch| watch.runtime != totals.runtime),
            can_be_asked: traffic.can_be_asked,
            listens: traffic.listens,
            has_client: traffic.has_client,
            has_remote_client: traffic.has_remote_client,
            is_blocked: totals.flags & BLOCKED != 0,
            standing: traffic.standing,
            sockets: totals.sockets,
            share_from: (at, totals.runtime),
            ..self.watch.and_then(|watch| watch.look).unwrap_or_default()
        };
        let mut watch = self.watch.unwrap_or(Watch { watched_since: at, ..Watch::default() });
        look.has_unanswered = false;
        // What went unseen may have been a request.
        look.blindness.take_if(|_| at - watch.watched_since >= self.model.time_of_a_request());
        match self.before {
            Some(before) => self.add_interval(before, &mut look, &mut watch),
            None if self.watch.is_some() && look.has_run => self.add_gap(&mut look, &mut watch),
            None if self.watch.is_none()
                && at - orphaned_at(self.root) > self.model.longest_lapse() =>
            {
                self.begin_anew(&mut watch, orphaned_at(self.root))
            }
            None => {}
        }
        watch.last_asked = watch.last_asked.max(traffic.asked_since);
        look.last_asked_by_client = look.last_asked_by_client.max(traffic.asked_since);
        let Totals { runtime, written, .. } = totals;
        Watch { looked_at: at, runtime, written, look: Some(look), ..watch }
    }

    fn add_interval(&self, before: Look, look: &mut Look, watch: &mut Watch) {
        let Self { at, ref traffic, .. } = *self;
        let has_arrived = traffic.from_client || traffic.from_line;
        let (since, runtime) = before.share_from;
        if at - since < self.share_period() && runtime != self.totals.runtime {
            look.share_from = before.share_from;
        }
        // Of the workers that share a listener, only those that run serve. A request can arrive on
        // one side of a look, and be served on the other.
        let may_have_served = look.has_run || (before.has_run && before.woke_at.is_some());
        look.has_unanswered = has_arrived && !may_have_served;
        if (has_arrived && may_have_served) || (before.has_unanswered && look.has_run) {
            watch.last_asked = Some(at);
            if traffic.from_client || !has_arrived {
                look.last_asked_by_client = Some(at);
            }
        }
        if !look.has_run {
            return;
        }
        look.woke_at = Some(at);
        // What wakes a tree that has no timers is most likely a request.
        if traffic.is_blind && traffic.can_be_asked && self.model.is_asleep(self.root, watch) {
            watch.doubted_until = Moment(u64::MAX);
        }
        if traffic.is_passed_on {
            watch.last_passed_on = Some(at);
        }
        let is_lapse = at - watch.looked_at > self.model.longest_lapse();
        if traffic.is_blind || (traffic.has_new_door && is_lapse) {
            look.blindness = Some(Doubt::Traffic);
            self.begin_anew(watch, watch.looked_at);
        } else if traffic.has_new_door {
            watch.watched_since = at;
        }
        // Where the next watch can be whole, a lapse in this one is no reason to spare it for good.
        let is_lapse = !self.counts_sockets && self.can_count_sockets && !traffic.listens;
        if is_lapse && !self.model.has_recent_request(watch) {
            watch.watched_since = at;
        }
        let is_unseen = traffic.has_opaque || !(self.counts_sockets || is_lapse);
        let work = match self.lasting_work(watch, before.share_from) {
            Some(work) => work,
            None if traffic.of_its_own || self.totals.sockets != before.sockets => Work::Talks,
            None if is_unseen || self.totals.flags & HIDES_WRITES != 0 => Work::Unseen,
            None => return,
        };
        (look.work, watch.last_worked) = (work, Some(self.time_of_work_since(watch.looked_at)));
        // Or one burst would count again at each look.
        look.share_from = (at, self.totals.runtime);
    }

    /// It has run while nobody looked.
    fn add_gap(&self, look: &mut Look, watch: &mut Watch) {
        if let Some(work) = self.lasting_work(watch, (self.at, watch.runtime)) {
            (look.work, watch.last_worked) = (work, Some(self.at));
        }
        self.begin_anew(watch, watch.looked_at);
    }

    fn begin_anew(&self, watch: &mut Watch, unseen_from: Moment) {
        let doubt = (self.at - unseen_from).saturating_mul(WATCH_PER_LAPSE);
        let until = self.at + doubt.max(self.model.time_of_a_request());
        watch.watched_since = self.at;
        if self.traffic.can_be_asked {
            watch.doubted_until = watch.doubted_until.max(until);
        }
    }

    /// The kinds that the kernel's own totals show.
    fn lasting_work(&self, watch: &Watch, (since, runtime): (Moment, u64)) -> Option<Work> {
        let used = Duration::from_nanos(self.totals.runtime.saturating_sub(runtime));
        let is_computing = used > (self.at - since).max(self.share_period()) / PARTS_OF_A_CORE;
        let kinds = [
            (Work::Writes, self.totals.written != watch.written),
            (Work::Forks, self.has_forked),
            (Work::Computes, is_computing),
        ];
        kinds.into_iter().find(|&(_, is_it)| is_it).map(|(work, _)| work)
    }

    /// A look is made as the first grace ends, and what that one notices belongs to the grace.
    fn time_of_work_since(&self, before: Moment) -> Moment {
        let end = self.model.end_of_first_grace(self.root);
        let is_that_look = before < end && self.at - end <= self.model.longest_lapse();
        if is_that_look { self.at.min(end) } else { self.at }
    }

    fn share_period(&self) -> Duration {
        self.model.config.observe.orphan_grace.max(SHORTEST_SHARE)
    }
}
