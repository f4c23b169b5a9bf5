//! All that the engine knows, and the steps that renew it without blocking.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::Depth;
use super::overflow_log::OverflowLog;
use super::world::World;
use crate::clock::{Moment, cpu_time};
use crate::config::Config;
use crate::diagnose::{Census, Facts, Pressure, Scene, Sight, Tracker, diagnose};
use crate::kernel::{Record, Source, Viewpoint};
use crate::lineage::{Snapshot, Table};
use crate::report::{self, Happening};
use crate::workload::limits::LimitReader;

const SNAPSHOT_WHEN_QUIET: Duration = Duration::from_secs(30);
const SNAPSHOT_WITH_ZOMBIES: Duration = Duration::from_secs(5);
/// By then an orphan has called setsid and exec, and one snapshot settles it.
const DOUBT_RIPENS_IN: Duration = Duration::from_millis(60);
const LIMITS_WHEN_QUIET: Duration = Duration::from_secs(10);
/// Just under the time between the two looks.
const FIRST_LOOK_GRACE: Duration = Duration::from_millis(900);
const GIVE_BACK_MEMORY_EVERY: Duration = Duration::from_secs(30);
const MAX_REFUSED_BEFORE: usize = 4096;

pub struct State {
    pub(super) source: Source,
    pub model: Model,
    pub pressure: Pressure,
    pub tracker: Tracker,
    pub totals: Totals,
    pub overflow_log: OverflowLog,
    /// Whether this is the daemon, or one command observing by itself.
    pub role: report::Source,
    pub started: Moment,
    snapshot_cost: Duration,
    memory_given_back_at: Moment,
    /// Forgotten cgroups whose refused forks are no news if they fill again.
    refused_before: HashSet<String>,
}

/// What a [`Scene`] borrows.
pub struct Model {
    pub table: Table,
    pub world: World,
    pub census: Census,
    pub facts: Facts,
    pub config: Config,
    pub sight: Sight,
    pub looked_at: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub events: u64,
    pub lost: u64,
    pub resyncs: u64,
}

impl Model {
    pub fn scene(&self) -> Scene<'_> {
        Scene {
            table: &self.table,
            workloads: &self.world.workloads,
            census: &self.census,
            facts: &self.facts,
            observe: self.config.observe,
            ignores: &self.config.ignore,
            sight: self.sight,
            looked_at: self.looked_at,
            now: Moment::now(),
        }
    }
}

impl State {
    pub fn new(
        source: Source,
        viewpoint: &Viewpoint,
        mut config: Config,
        sight: Sight,
        role: report::Source,
    ) -> Self {
        if sight != Sight::History {
            config.observe.zombie_grace = FIRST_LOOK_GRACE;
        }
        let model = Model {
            table: Table::default(),
            world: World::new(viewpoint, role == report::Source::Daemon),
            census: Census::default(),
            facts: Facts::default(),
            config,
            sight,
            looked_at: Moment(0),
        };
        Self {
            source,
            model,
            pressure: Pressure::default(),
            tracker: Tracker::default(),
            totals: Totals::default(),
            overflow_log: OverflowLog::default(),
            role,
            started: Moment::now(),
            snapshot_cost: Duration::ZERO,
            memory_given_back_at: Moment::now(),
            refused_before: HashSet::new(),
        }
    }

    pub fn is_first_look(&self) -> bool {
        self.model.sight != Sight::History
    }

    /// Applies the events so far, and says how many there were.
    pub fn drain(&mut self) -> u64 {
        // Records from after a loss must not be judged as if nothing were missing.
        self.check_for_loss();
        let (Model { table, world, .. }, mut count) = (&mut self.model, 0);
        self.source.drain(|record| {
            count += 1;
            match record {
                Record::Cgroup(cgroup) => world.workloads.cgroups.learn(&cgroup),
                _ => table.apply(&record, world),
            }
        });
        if count > 0 {
            self.totals.events += count;
            self.check_for_loss();
        }
        count
    }

    fn check_for_loss(&mut self) {
        let lost = self.source.lost().saturating_sub(self.totals.lost);
        if lost > 0 {
            self.totals.lost += lost;
            self.model.table.note_gap(Moment::now());
            self.model.world.feed.publish(
                Moment::now(),
                None,
                Happening::Gap { lost, at: "kernel".into() },
            );
        }
    }

    pub(super) fn snapshot(&mut self) -> Result<()> {
        self.drain();
        let mends_a_gap = self.model.table.is_in_gap();
        self.totals.resyncs += u64::from(mends_a_gap);
        self.look()?;
        // A process whose exit was lost passes for alive until a second look misses it too.
        if mends_a_gap { self.look() } else { Ok(()) }
    }

    fn look(&mut self) -> Result<()> {
        let before = cpu_time();
        let Model { table, world, looked_at, .. } = &mut self.model;
        let mut snapshot =
            Snapshot { began: Moment::now(), outsiders: Vec::new(), sightings: Vec::new() };
        *looked_at = snapshot.began;
        world.workloads.cgroups.mark();
        self.source.snapshot(|record| match record {
            Record::Cgroup(cgroup) => world.workloads.cgroups.learn(&cgroup),
            Record::Outsider(outsider) => snapshot.outsiders.push(outsider),
            Record::Sighting(sighting) => snapshot.sightings.push(sighting),
            _ => {}
        })?;
        table.sight(&mut snapshot, world);
        self.drain();
        let Model { table, world, .. } = &mut self.model;
        table.conclude(&snapshot, Moment::now(), world);
        world.workloads.cgroups.sweep();
        self.snapshot_cost = cpu_time() - before;
        Ok(())
    }

    /// Whether there are events, and not only snapshots.
    pub(super) fn is_watching(&self) -> bool {
        matches!(self.source, Source::Ebpf(_))
    }

    /// Whether the events show each fork, exec, exit and move, as far as they have been applied.
    pub(super) fn has_events(&self) -> bool {
        self.is_watching() && !self.model.table.is_in_gap()
    }

    /// Afterwards, a process that the table has as alive and not missing was so at `moment`, with
    /// the name and the cgroups that the table gives it or later ones.
    pub(super) fn catch_up_to(&mut self, moment: Moment) -> Result<()> {
        self.drain();
        if self.has_events() && self.source.is_drained_up_to(moment) {
            return Ok(());
        }
        self.snapshot()
    }

    /// Whether a snapshot now keeps them within one part in `parts` of a core.
    pub(super) fn can_afford_snapshot(&self, parts: u32) -> bool {
        let pause =
            (self.snapshot_cost * parts).clamp(Duration::from_millis(100), SNAPSHOT_WITH_ZOMBIES);
        Moment::now() - self.model.looked_at >= pause
    }

    /// Takes a snapshot if an adoption or a gap is waiting for one.
    pub(super) fn settle_doubts(&mut self) -> Result<()> {
        let is_ripe = |since| Moment::now() - since >= DOUBT_RIPENS_IN;
        if self.can_afford_snapshot(50)
            && self.model.table.wants_snapshot_since().is_some_and(is_ripe)
        {
            self.snapshot()?;
        }
        Ok(())
    }

    pub(super) fn catch_up(&mut self, depth: Depth) -> Result<()> {
        if depth == Depth::Fresh || self.is_snapshot_due() {
            self.snapshot()?;
        } else {
            self.drain();
            self.settle_doubts()?;
        }
        self.take_census();
        Ok(())
    }

    /// Anybody may scrape, so this costs no snapshot unless there are zombies to confirm.
    pub fn catch_up_for_scrape(&mut self) -> Result<()> {
        let is_worth_it = self.has_dead() || self.model.census.oldest_unconfirmed.is_some();
        self.catch_up(if is_worth_it && self.can_afford_snapshot(10) {
            Depth::Fresh
        } else {
            Depth::Routine
        })?;
        self.expire_workloads();
        Ok(())
    }

    fn has_dead(&self) -> bool {
        self.model
            .census
            .tallies()
            .any(|tally| !tally.zombies.is_empty() || !tally.exiting.is_empty())
    }

    fn is_snapshot_due(&self) -> bool {
        let (now, Model { census, config, looked_at, .. }) = (Moment::now(), &self.model);
        let has_come_of_age = census
            .oldest_unconfirmed
            .is_some_and(|ended| now - ended >= config.observe.zombie_grace);
        let period = if self.has_dead() { SNAPSHOT_WITH_ZOMBIES } else { SNAPSHOT_WHEN_QUIET };
        let has_grown = self.model.world.workloads.cgroups.has_doubled();
        now - *looked_at >= period
            || ((has_come_of_age || has_grown) && self.can_afford_snapshot(50))
    }

    /// Whether only the passing of time could change the findings, and none is near.
    pub(super) fn is_at_rest(&self) -> bool {
        let Model { census, table, world, .. } = &self.model;
        let mut running = world.workloads.iter().filter(|one| one.ended.is_none());
        !self.has_dead()
            && census.oldest_unconfirmed.is_none()
            && table.wants_snapshot_since().is_none()
            && self.tracker.open().next().is_none()
            && running.all(|one| self.pressure.of(one.id).is_some_and(|gauge| gauge.is_steady()))
    }

    pub(super) fn take_census(&mut self) {
        self.model.census = Census::take(&self.model.table, self.model.config.observe.zombie_grace);
    }

    pub(super) fn diagnose(&mut self, depth: Depth) {
        self.read_limits(depth);
        let scene = self.model.scene();
        let found = diagnose(&scene, &mut self.pressure);
        for (change, finding) in self.tracker.update(&scene, found) {
            let about = (finding.cgroup.clone(), finding.workload.clone());
            let happening = Happening::Finding { change, finding: Box::new(finding) };
            self.model.world.feed.publish(Moment::now(), Some(about), happening);
        }
        self.log_overflows();
        self.expire_workloads();
        self.model.world.feed.flush_log();
    }

    fn log_overflows(&mut self) {
        let Model { table, world, .. } = &mut self.model;
        let of_cgroups = &mut world.workloads.cgroups.overflows;
        let all =
            [&mut table.overflows, of_cgroups, &mut world.overflows, &mut self.tracker.overflows];
        for overflows in all.map(std::mem::take) {
            self.overflow_log.take_in(overflows, &world.workloads, Moment::now());
        }
    }

    fn read_limits(&mut self, depth: Depth) {
        let (now, Model { world, census, .. }) = (Moment::now(), &mut self.model);
        let mut reader = None;
        for workload in world.workloads.iter() {
            let Some(tally) = census.of(workload.id) else { continue };
            let is_quiet = !world.ledger.take_activity(workload.id)
                && self.pressure.of(workload.id).is_some_and(|gauge| {
                    gauge.is_steady() && now - gauge.read_at < LIMITS_WHEN_QUIET
                });
            if depth == Depth::Fresh || !is_quiet {
                let reading = reader.get_or_insert_with(LimitReader::new).read(&workload.pids);
                let is_new = tally
                    .oldest_process
                    .is_some_and(|oldest| Moment(oldest.started) > self.started)
                    && !self.refused_before.contains(&workload.cgroup);
                self.pressure.record(workload.id, reading, tally.tasks(), is_new, now);
                world.ledger.set_refused(
                    workload.id,
                    self.pressure.of(workload.id).map_or(0, |gauge| gauge.refused),
                );
            }
        }
    }

    /// Gives workloads their series, and forgets those that have ended.
    fn expire_workloads(&mut self) {
        let Model { world, census, .. } = &mut self.model;
        let troubled: HashSet<_> = self.tracker.open().map(|finding| finding.workload).collect();
        for (id, cgroup) in world.expire_workloads(census, &troubled, Moment::now()) {
            if self.pressure.forget(id).is_some_and(|gauge| gauge.refused > 0) {
                if self.refused_before.len() == MAX_REFUSED_BEFORE {
                    self.refused_before.clear();
                }
                self.refused_before.insert(cgroup);
            }
        }
        if Moment::now() - self.memory_given_back_at >= GIVE_BACK_MEMORY_EVERY {
            self.memory_given_back_at = Moment::now();
            crate::allocator::give_back();
        }
    }
}
