//! The cost of watching 1,000 sleeping processes in 50 containers.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use reaper_tests::{Daemon, Lab, Selection, Storm, wait_until};

use crate::peers::Exporter;
use crate::report::Report;
use reaper_tests::usage;

fn populated(lab: &Lab) -> Storm {
    let mut storm = lab.storm();
    storm.run("workloads 50 20");
    storm
}

/// Returns once every workload is old enough to have its series.
fn settled_daemon(lab: &Lab) -> Daemon {
    let daemon = lab.daemon_with(&[]);
    wait_until("51 workloads' series", || {
        daemon.metrics().0.matches("\nreaper_forks_total{").count() == 51
    });
    daemon
}

pub fn scrape(selection: &Selection, report: &mut Report) {
    let lab = selection.lab();
    let storm = populated(&lab);
    let (daemon, exporter) = (settled_daemon(&lab), Exporter::start(&lab, &storm));
    // The pauses keep reaper from sharing an answer, and let Go's collector finish.
    let cost = |pid, scrape: &dyn Fn()| {
        let before = usage::cpu(pid);
        scrape();
        sleep(Duration::from_millis(250));
        (usage::cpu(pid) - before) * 1e3
    };
    let counts_all = |text: String| text.contains("num_procs{groupname=\"storm\"} 1001");
    let rounds = [(); 21].map(|()| {
        let ours = cost(daemon.process.id(), &|| drop(daemon.metrics()));
        (ours, cost(exporter.pid(), &|| assert!(counts_all(exporter.scrape().unwrap()))))
    });
    let ours = report.samples("reaper", &rounds.map(|round| round.0), "ms");
    let theirs = report.samples("process-exporter", &rounds.map(|round| round.1), "ms");
    report.at_least("process-exporter / reaper", theirs / ours, "x", 50.0);
    report.figure("process-exporter, resident", usage::memory_mib(exporter.pid(), "VmRSS"), "MiB");
}

pub fn idle(selection: &Selection, report: &mut Report) {
    /// Each holds one of the periodic snapshots.
    const SPAN: Duration = Duration::from_secs(30);
    let lab = selection.lab();
    let _storm = populated(&lab);
    let daemon = settled_daemon(&lab);
    let pid = daemon.process.id();
    let shares = [(); 3].map(|()| {
        let before = usage::cpu(pid);
        sleep(SPAN);
        (usage::cpu(pid) - before) / SPAN.as_secs_f64() * 100.0
    });
    let share = report.samples("of a core, over 30 s", &shares, "%");
    report.at_most("idle CPU", share, "%", 0.1);
    daemon.metrics();
    report.at_most("resident", usage::memory_mib(pid, "VmRSS"), "MiB", 12.0);
    for (part, field) in [("heap and stacks", "RssAnon"), ("code and rings", "RssFile")] {
        report.figure(&format!("  of that, {part}"), usage::memory_mib(pid, field), "MiB");
    }
    report.at_most("resident at the peak", usage::memory_mib(pid, "VmHWM"), "MiB", 32.0);
    report.figure("eBPF maps", usage::maps_mib(pid), "MiB");
}

pub fn start(selection: &Selection, report: &mut Report) {
    let lab = selection.lab();
    let _storm = populated(&lab);
    let times = [(); 11].map(|()| {
        let (mut command, start) = (lab.reaper(&["daemon"]), Instant::now());
        let mut daemon = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines();
        let is_ready = log.any(|line| line.unwrap().contains("ready:"));
        let taken = start.elapsed();
        daemon.kill().unwrap();
        daemon.wait().unwrap();
        assert!(is_ready, "the daemon did not start");
        taken.as_secs_f64() * 1e3
    });
    let time = report.samples("from exec to the log's `ready`", &times, "ms");
    report.at_most("start to ready", time, "ms", 300.0);
}
