//! Hosts the core with no kernel, so that its cost can be counted: `core-alone POPULATION SIZE`.
//!
//! The population grows in ten steps and outlasts the graces, on virtual time. Then a `status` is
//! answered. It prints its own peak memory in KiB.

use std::time::Duration;

use reaper_common::record::{
    Activity, Cgroup, Change, Descriptor, Header, Key, Link, Sighting, Task, class, flag,
};
use reaper_core::diagnose::Coverage;
use reaper_core::input::{Readings, Ticket};
use reaper_core::program::{Exec, Program};
use reaper_core::record::Record;
use reaper_core::report::{AnsweredBy, Kind, Status};
use reaper_core::signal::SIGKILL;
use reaper_core::time::{Calendar, Clocks, Moment};
use reaper_core::views::{self, Within};
use reaper_core::workload::Viewpoint;
use reaper_core::workload::limits::{HostLimits, LimitReadings};
use reaper_core::{Core, Input, Output, Restored, Setup};

const WORKER: Exec = Exec { arguments: b"worker\0", is_script: false, path: b"", executable: b"" };
const STEPS: u64 = 10;
const STEP: u64 = 10_000_000_000;
const ROOT_CGROUP: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Population {
    Processes,
    /// Each of these two has a killed parent of its own, as after a probe that timed out.
    Zombies,
    Orphans,
    Workloads,
}

struct Host {
    core: Core,
    now: u64,
    population: Population,
    per_step: u64,
    born: u64,
}

fn main() {
    reaper::internal::configure_allocator();
    let arguments: Vec<_> = std::env::args().collect();
    let population = match arguments[1].as_str() {
        "processes" => Population::Processes,
        "zombies" => Population::Zombies,
        "orphans" => Population::Orphans,
        "workloads" => Population::Workloads,
        other => panic!("there is no population `{other}`"),
    };
    let size: u64 = arguments[2].parse().unwrap();
    let status = Host::start(population, size / STEPS).live_and_answer();
    let counted = match population {
        Population::Zombies | Population::Orphans => {
            let leaks = status.findings.iter().filter(|finding| finding.kind != Kind::PidPressure);
            leaks.map(|finding| finding.count).sum()
        }
        _ => status.workloads.iter().map(|row| row.processes).sum::<usize>() - 1,
    };
    assert_eq!(counted as u64, size, "{:#?}", status.findings);
    println!("{}", reaper_tests::memory_kib(std::process::id(), "VmHWM"));
}

impl Host {
    fn start(population: Population, per_step: u64) -> Self {
        let viewpoint = Viewpoint {
            cgroup_roots: [ROOT_CGROUP, 0],
            cgroups: vec![cgroup(ROOT_CGROUP)],
            ..Viewpoint::default()
        };
        let (coverage, role) = (Coverage::Continuous, AnsweredBy::Daemon);
        let setup = Setup { viewpoint, config: <_>::default(), coverage, role };
        let mut core = Core::new(setup, clocks(STEP));
        core.restore(<_>::default(), Restored::Nothing);
        Self { core, now: STEP, population, per_step, born: 0 }
    }

    fn live_and_answer(mut self) -> Status {
        self.carry_out_all();
        for step in 0..2 * STEPS {
            if step < STEPS {
                (0..self.per_step).for_each(|_| self.give_birth());
            }
            self.now += STEP;
            self.give(Input::Timeout);
            self.carry_out_all();
        }
        self.give(Input::Review(Ticket(1)));
        self.carry_out_all();
        views::status(&self.core, Within(None), false)
    }

    fn init(&self) -> Task {
        Task { ns_pid: 1, ..task(1, 2, Key::default(), "server") }
    }

    fn member(&self, number: u64) -> Task {
        let (step, place) = (number / self.per_step, number % self.per_step);
        let started = (step + 1) * STEP + 1_000_000 + place * 1000;
        let mut member = task(started + 1, number * 2 + 11, self.init().key, "worker");
        if self.population == Population::Workloads {
            member.cgroups[0] += 1 + number;
        }
        member
    }

    fn give_birth(&mut self) {
        let member = self.member(self.born);
        self.born += 1;
        let header = |value| Header { kind: 0, value, time: member.key.started + 1 };
        let change = |task, value| Change { header: header(value), task };
        let mut apply = |record| self.core.handle_record(&record);
        apply(Record::Cgroup(cgroup(member.cgroups[0])));
        if matches!(self.population, Population::Processes | Population::Workloads) {
            apply(Record::Fork(change(member, 0)));
            return apply(Record::Exec(change(Task { execs: 1, ..member }, 0), WORKER));
        }
        let probe = task(member.key.started - 1, member.key.tgid + 1, member.parent, "probe");
        apply(Record::Fork(change(probe, 0)));
        let child = Task { parent: probe.key, ..member };
        apply(Record::Fork(change(child, 0)));
        apply(Record::Exec(change(Task { execs: 1, ..child }, 0), WORKER));
        apply(Record::Exit(change(probe, SIGKILL)));
        apply(Record::Free(Link { header: header(0), from: probe.key, to: probe.parent }));
        if self.population == Population::Zombies {
            apply(Record::Exit(change(Task { execs: 1, ..member }, 0)));
        }
    }

    fn snapshot(&mut self) {
        let header = Header { time: self.now, ..Header::default() };
        let sight =
            |task| Record::Sighting(Sighting { header, task, threads: 1, ..<_>::default() });
        let init = self.init();
        self.core.handle_record(&Record::Cgroup(cgroup(ROOT_CGROUP)));
        self.core.handle_record(&Record::Cgroup(cgroup(init.cgroups[0])));
        self.core.handle_record(&sight(init));
        let flags = if self.population == Population::Zombies { flag::ZOMBIE } else { 0 };
        for number in 0..self.born {
            let member = Task { execs: 1, flags, ..self.member(number) };
            if member.cgroups != init.cgroups {
                self.core.handle_record(&Record::Cgroup(cgroup(member.cgroups[0])));
            }
            self.core.handle_record(&sight(member));
        }
    }

    fn give(&mut self, input: Input) {
        self.core.handle(clocks(self.now), input);
    }

    fn carry_out_all(&mut self) {
        while let Some(output) = self.core.poll_output(clocks(self.now)) {
            self.answer(output).into_iter().for_each(|input| self.give(input));
            while self.core.poll_event().is_some() {}
        }
    }

    fn answer(&mut self, output: Output) -> Option<Input> {
        let cost = Duration::ZERO;
        Some(match output {
            Output::Drain => Input::DrainEnded { lost: 0, complete_until: Some(Moment(self.now)) },
            Output::Snapshot => {
                self.snapshot();
                Input::SnapshotEnded(Ok(()))
            }
            Output::ReadLimits(_) => {
                let host = HostLimits { pid_max: 1 << 22, threads_max: 1 << 22, tasks: self.born };
                Input::Limits(LimitReadings { host, ..<_>::default() })
            }
            Output::ReadNames(asker, unnamed) => {
                let results = unnamed.iter().map(|one| (*one, Program::named(&one.comm))).collect();
                Input::Names(asker, Readings { results, stuck: Vec::new(), cost })
            }
            Output::Scan(mut scan, earlier) => {
                let header = Header { value: 1, ..Header::default() };
                let output =
                    Descriptor { header, class: class::PIPE_WRITE, inode: 7, ..<_>::default() };
                let members = || (0..self.born).map(|number| self.member(number).key);
                for holder in members() {
                    scan.take_in(&Record::Descriptor(Descriptor { holder, ..output }));
                }
                scan.end_first_pass();
                for process in members() {
                    scan.take_in(&Record::Activity(Activity { process, ..<_>::default() }));
                }
                Input::Scanned { scanned: Ok(scan.finish(&earlier)), cost }
            }
            Output::MeasureMemory(processes) => {
                let results = processes.into_iter().map(|(_, key, _)| (key, 1 << 20)).collect();
                Input::Memory(Readings { results, stuck: Vec::new(), cost })
            }
            Output::SaveCheckpoint => {
                let bytes = self.core.checkpoint().unwrap().len();
                Input::CheckpointSaved { outcome: Ok(()), bytes, cost }
            }
            Output::LookUpContainers(_) => Input::ContainerNames(Vec::new()),
            Output::ReadUsers => Input::Users(Some(Vec::new())),
            _ => return None,
        })
    }
}

fn clocks(now: u64) -> Clocks {
    let calendar = Calendar { booted: Duration::ZERO, namespace_offset: 0 };
    Clocks { now: Moment(now), cpu: Duration::ZERO, calendar }
}

fn padded<const LENGTH: usize>(text: &str) -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

fn cgroup(id: u64) -> Cgroup {
    let (parent, name) =
        if id == ROOT_CGROUP { (0, String::new()) } else { (ROOT_CGROUP, format!("{id:064x}")) };
    Cgroup { header: Header::default(), id, parent, name: padded(&name) }
}

fn task(started: u64, tgid: u64, parent: Key, name: &str) -> Task {
    let (key, pid) = (Key { started, tgid }, tgid as u32);
    let cgroups = [ROOT_CGROUP + 1, 0];
    Task { key, parent, cgroups, pid, ns_pid: pid, level: 1, comm: padded(name), ..Task::default() }
}
