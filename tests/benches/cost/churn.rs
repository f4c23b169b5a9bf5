//! The cost of each process or thread that comes and goes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use reaper_tests::{Container, Selection};

use crate::peers::Tracer;
use crate::report::Report;
use reaper_tests::usage;

const ROUNDS: usize = 5;
/// For the late records of reaps, and a tool's last batch.
const AFTERMATH: Duration = Duration::from_millis(300);

pub fn lifecycle(selection: &Selection, report: &mut Report) {
    let tools = ["reaper", "exitsnoop", "empty programs", "bpftrace", "forkstat"];
    let [reaper, exitsnoop, empty, bpftrace, forkstat] =
        per_cycle(selection, report, tools, "fork", 40_000);
    report.at_least("exitsnoop / reaper", exitsnoop / reaper, "x", 8.0);
    report.figure("reaper / empty programs", reaper / empty, "x");
    report.figure("bpftrace / reaper", bpftrace / reaper, "x");
    report.figure("forkstat / reaper", forkstat / reaper, "x");
}

pub fn exec(selection: &Selection, report: &mut Report) {
    let [reaper, exitsnoop] = per_cycle(selection, report, ["reaper", "exitsnoop"], "exec", 10_000);
    report.figure("exitsnoop / reaper", exitsnoop / reaper, "x");
}

pub fn threads(selection: &Selection, report: &mut Report) {
    let [reaper, exitsnoop] =
        per_cycle(selection, report, ["reaper", "exitsnoop"], "thread", 40_000);
    report.figure("exitsnoop / reaper", exitsnoop / reaper, "x");
}

/// Each tool's median in µs. They take turns, and only one runs at a time.
fn per_cycle<const TOOLS: usize>(
    selection: &Selection,
    report: &Report,
    tools: [&str; TOOLS],
    order: &str,
    cycles: u32,
) -> [f64; TOOLS] {
    let (lab, _timing) = (selection.lab(), usage::time_programs());
    let mut storm = lab.storm();
    let mut measure = |name| {
        let tracer = Tracer::start(name, &lab, &mut storm);
        sleep(AFTERMATH);
        let before = tracer.used();
        storm.run(&format!("{order} {cycles}"));
        sleep(AFTERMATH);
        let after = tracer.used();
        if let Tracer::Reaper(daemon) = &tracer {
            assert_eq!(daemon.metrics().sum("reaper_events_lost_total", &[]), Some(0));
        }
        [0, 1].map(|part| (after[part] - before[part]) * 1e6 / f64::from(cycles))
    };
    let rounds = [(); ROUNDS].map(|()| tools.map(&mut measure));
    std::array::from_fn(|tool| {
        let parts = rounds.map(|round| round[tool]);
        let whole = report.samples(tools[tool], &parts.map(|[own, kernel]| own + kernel), "µs");
        report.samples("  of that, in eBPF programs", &parts.map(|[_, kernel]| kernel), "µs");
        whole
    })
}

/// Small files, so that there are as many processes a second as a build can have.
pub fn build(selection: &Selection, report: &mut Report) {
    const FILES: usize = 300;
    let lab = selection.lab();
    for file in 0..FILES {
        lab.scratch.write(&format!("{file}.c"), format!("int f(int x) {{ return x * {file}; }}\n"));
    }
    lab.scratch.write("Makefile", "all: $(patsubst %.c,%.o,$(wildcard *.c))\n");
    let cgroup = lab.scope.child("build").unwrap();
    let jobs = format!("-j{}", std::thread::available_parallelism().unwrap());
    let make = || {
        let (mut command, start) = (lab.command(&["make", "-sB", "CC=gcc", &jobs]), Instant::now());
        command.env_remove("LD_LIBRARY_PATH").env_remove("MAKEFLAGS");
        assert!(Container::start(&cgroup, command).unwrap().init.wait().unwrap().success());
        start.elapsed().as_secs_f64()
    };
    make();
    let rounds = [(); 11].map(|()| {
        let (alone, daemon) = (make(), lab.daemon_with(&[]));
        let watched = make();
        let (pid, _timing) = (daemon.process.id(), usage::time_programs());
        let before = usage::cpu(pid);
        make();
        (alone, watched, usage::cpu(pid) - before + usage::programs_cpu(pid))
    });
    report.samples(&format!("make {jobs}, {FILES} files"), &rounds.map(|round| round.0), "s");
    report.samples("the same under reaper", &rounds.map(|round| round.1), "s");
    report.samples("slowdown", &rounds.map(|round| (round.1 / round.0 - 1.0) * 100.0), "%");
    report.samples("reaper's CPU for one build", &rounds.map(|round| round.2 * 1e3), "ms");
}
