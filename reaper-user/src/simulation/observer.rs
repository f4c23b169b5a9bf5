//! The product's side: its table, driven in the order that `engine::State` uses.

use std::time::Duration;

use super::kernel::Kernel;
use super::truth::{Group, Id, MICROSECOND, MILLISECOND, SECOND};
use crate::clock::Moment;
use crate::config::Config;
use crate::diagnose::{Census, ChannelScan, Facts, Scene, Sight};
use crate::kernel::{Record, Viewpoint};
use crate::lineage::{Cause, Event, Key, Place, Process, Snapshot, Surroundings, Table, Unnamed};
use crate::program::Program;
use crate::workload::Workloads;

pub const BATCH: u64 = 100 * MILLISECOND;
pub const SNAPSHOT_PERIOD: u64 = 5 * SECOND;
const DOUBT_RIPENS_IN: Duration = Duration::from_millis(60);

/// A reparent event.
#[derive(Clone, Copy, Debug)]
pub struct Reported {
    pub child: Key,
    pub from: Option<Key>,
    pub to: Option<Key>,
    pub cause: Cause,
    pub sender: Option<Key>,
}

pub struct Listener {
    pub workloads: Workloads,
    pub reparents: Vec<Reported>,
    pub forks: usize,
    pub exits: usize,
}

pub struct Observer {
    pub table: Table,
    pub listener: Listener,
    pub config: Config,
    pub census: Census,
    pub facts: Facts,
    lost: u64,
    /// When the latest snapshot began.
    pub looked_at: u64,
    /// When the first was complete.
    pub ready_at: u64,
    /// The chance, in percent, that a process acts while a snapshot is at one PID.
    pub unrest: u64,
    /// Those whose command lines do not answer.
    pub stuck: Vec<Id>,
}

impl Surroundings for Listener {
    fn place(&mut self, cgroups: [u64; 2]) -> Option<Place> {
        self.workloads.place(cgroups)
    }

    fn notify(&mut self, _: &Table, process: &Process, _: Moment, event: Event<'_>) {
        match event {
            Event::Fork => self.forks += 1,
            Event::Exit => self.exits += 1,
            Event::Reparent(reparent) => {
                let ending = reparent.adoption.parent_ending.as_ref();
                self.reparents.push(Reported {
                    child: process.key,
                    from: reparent.from.map(|from| from.key),
                    to: reparent.to.map(|to| to.key),
                    cause: reparent.adoption.cause,
                    sender: ending.and_then(|ending| Some(ending.sender()?.key)),
                });
            }
            Event::Exec(_) | Event::Reap => {}
        }
    }
}

impl Observer {
    pub fn attach(kernel: &mut Kernel, config: Config, unrest: u64) -> Self {
        kernel.attached_at = Some(kernel.tick());
        let viewpoint = Viewpoint {
            cgroup_roots: [Group::ROOT_ID, 0],
            cgroups: kernel.announce(None),
            scope: kernel.setting.is_scoped.then_some((0, Group::LAB_ID)),
            ..Viewpoint::default()
        };
        let workloads = Workloads::new(&viewpoint);
        let mut observer = Self {
            table: Table::default(),
            listener: Listener { workloads, reparents: Vec::new(), forks: 0, exits: 0 },
            config,
            census: Census::default(),
            facts: Facts::default(),
            lost: 0,
            looked_at: 0,
            ready_at: 0,
            unrest,
            stuck: Vec::new(),
        };
        observer.stir(kernel);
        observer.snapshot(kernel);
        observer.name_processes(kernel);
        observer.ready_at = kernel.now;
        observer
    }

    fn check_for_loss(&mut self, kernel: &mut Kernel) {
        let lost = std::mem::replace(&mut self.lost, kernel.lost);
        if kernel.lost > lost {
            kernel.narrate(format_args!("  a gap is noted"));
            self.table.note_gap(Moment(kernel.tick()));
        }
    }

    pub fn drain(&mut self, kernel: &mut Kernel) {
        self.check_for_loss(kernel);
        if !kernel.ring.is_empty() {
            self.stir(kernel);
        }
        while let Some(record) = kernel.ring.pop_front() {
            if kernel.is_narrated {
                kernel.narrate(format_args!("  applies {}", kernel.brief(&record)));
            }
            match record {
                Record::Cgroup(cgroup) => self.listener.workloads.cgroups.learn(&cgroup),
                _ => self.table.apply(&record, &mut self.listener),
            }
        }
        self.check_for_loss(kernel);
    }

    fn stir(&self, kernel: &mut Kernel) {
        while kernel.dice.percent(self.unrest) {
            kernel.act();
            kernel.run_for(MILLISECOND);
        }
        kernel.run_for(20 * MICROSECOND);
    }

    pub fn snapshot(&mut self, kernel: &mut Kernel) {
        self.snapshot_after(kernel, |_| ());
    }

    /// The machine does not hold still for it: `race` happens between the drain and the walk.
    pub fn snapshot_after(&mut self, kernel: &mut Kernel, race: impl FnOnce(&mut Kernel)) {
        self.drain(kernel);
        self.looked_at = kernel.tick();
        kernel.narrate(format_args!("  a snapshot begins"));
        let began = Moment(self.looked_at);
        let mut snapshot = Snapshot { began, outsiders: Vec::new(), sightings: Vec::new() };
        self.listener.workloads.cgroups.mark();
        race(kernel);
        let mut pid = 0;
        while let Some(id) = kernel.next_in_walk(pid) {
            pid = kernel.pid(id);
            // An exec from another thread swaps two PIDs, and the walk can meet neither.
            let is_stepped_over = kernel[id].displaced_at > self.looked_at;
            for record in kernel.sight(id).into_iter().filter(|_| !is_stepped_over) {
                if kernel.is_narrated {
                    kernel.narrate(format_args!("  reads {}", kernel.brief(&record)));
                }
                match record {
                    Record::Cgroup(cgroup) => self.listener.workloads.cgroups.learn(&cgroup),
                    Record::Outsider(outsider) => snapshot.outsiders.push(outsider),
                    Record::Sighting(sighting) => snapshot.sightings.push(sighting),
                    _ => unreachable!("the iterator sends nothing else"),
                }
            }
            self.stir(kernel);
        }
        self.table.sight(&mut snapshot, &mut self.listener);
        self.drain(kernel);
        self.table.conclude(&snapshot, Moment(kernel.tick()), &mut self.listener);
        self.listener.workloads.cgroups.sweep();
    }

    /// What the daemon does once a batch.
    pub fn keep_up(&mut self, kernel: &mut Kernel) {
        self.drain(kernel);
        let is_ripe = |since| Moment(kernel.now) - since >= DOUBT_RIPENS_IN;
        let pause = kernel.now - self.looked_at;
        if pause >= SNAPSHOT_PERIOD
            || (pause >= BATCH && self.table.wants_snapshot_since().is_some_and(is_ripe))
        {
            self.snapshot(kernel);
            self.name_processes(kernel);
        }
    }

    /// Nothing new is begun, but what was begun goes on.
    pub fn idle(&mut self, kernel: &mut Kernel, time: u64) {
        let (until, unrest) = (kernel.now + time, std::mem::take(&mut self.unrest));
        while kernel.now < until {
            kernel.run_for(BATCH);
            self.keep_up(kernel);
        }
        self.unrest = unrest;
    }

    /// `Program::of_process` goes by the comm that the table has.
    fn name_processes(&mut self, kernel: &Kernel) {
        let is_readable = |asked: &Unnamed| !self.stuck.contains(&kernel.id_of(asked.key));
        for asked in self.table.unnamed().filter(is_readable).collect::<Vec<_>>() {
            kernel.narrate(format_args!("  names #{}", kernel.id_of(asked.key)));
            self.table.name(&asked, Program::named(&asked.comm));
        }
    }

    /// What comes before every action: a snapshot, the probes and a census.
    pub fn review(&mut self, kernel: &mut Kernel) {
        self.snapshot(kernel);
        self.name_processes(kernel);
        self.census = Census::take(&self.table, self.config.observe.zombie_grace);
        let subjects = self.table.all().filter_map(|one| Some((one.key, one.workload()?)));
        let adopters = self.table.all().map(|process| process.key).collect();
        let scan = ChannelScan::new(subjects.collect(), adopters, Moment(kernel.now));
        self.facts.channels =
            scan.over(kernel.descriptors().into_iter(), &self.facts.channels).into();
        kernel.narrate(format_args!("  a review"));
    }

    pub fn scene(&self, kernel: &Kernel) -> Scene<'_> {
        Scene {
            table: &self.table,
            workloads: &self.listener.workloads,
            census: &self.census,
            facts: &self.facts,
            observe: self.config.observe,
            ignores: &self.config.ignore,
            sight: Sight::History,
            looked_at: Moment(self.looked_at),
            now: Moment(kernel.now),
        }
    }

    pub fn entry(&self, kernel: &Kernel, id: Id) -> Option<&Process> {
        self.table.get(kernel[id].key)
    }
}
