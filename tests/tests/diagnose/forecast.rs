//! The forecast against the real first refusal.

use std::time::{Duration, SystemTime};

use reaper_tests::{Lab, container_id, needs, wait_for};
use rustix::process::{Pid, setpriority_process};

/// The fixture and the daemon need little time, but they need it when it is due.
const PRIORITY: i32 = -15;

/// PID 1. At each step it leaks some processes and starts a burst of short threads. Steps keep to
/// absolute deadlines, so that a busy machine delays one step and not all later ones.
const LEAKER: &str = "
import ctypes, itertools, os, signal, sys, time
period, leaked, burst = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
libc, nap = ctypes.CDLL(None), ctypes.c_long(int(period / 4 * 1e6))
threads = [ctypes.c_ulong() for _ in range(burst)]
def note(name): open('note', 'w').write(str(time.time())); os.rename('note', name)
open('gate').read(); began = time.monotonic(); note('began')
try:
    for step in itertools.count():
        time.sleep(max(0, began + step * period - time.monotonic()))
        for _ in range(leaked):
            if (child := os.fork()) == 0:
                if sys.argv[4] == 'true' and os.fork() == 0: signal.pause()
                os._exit(1)
            if sys.argv[4] == 'true' and os.waitpid(child, 0)[1] != 256: raise OSError
        for thread in threads:
            if libc.pthread_create(ctypes.byref(thread), None, libc.usleep, nap): raise OSError
        for thread in threads: libc.pthread_join(thread, None)
except OSError: note('refused')
signal.pause()
";

#[derive(Clone, Copy)]
struct Leak {
    period: f64,
    leaked: u32,
    burst: u32,
    /// How many steps fit.
    steps: u32,
    /// Abandoned processes instead of zombies.
    are_alive: bool,
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Scrapes once, when a third of the headroom is used, and holds that against what happens.
fn check(grace: &str, Leak { period, leaked, burst, steps, are_alive }: Leak) {
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--zombie-grace", grace, "--orphan-grace", grace]);
    lab.scratch.write("leaker.py", LEAKER);
    let cgroup = lab.scope.child(&container_id()).unwrap();
    cgroup.set_pids_max(1 + burst + leaked * steps).unwrap();
    let script =
        format!("mkfifo gate; exec python3 leaker.py {period} {leaked} {burst} {are_alive}");
    let workload = lab.workload_in(cgroup, &["sh", "-c", &script]);
    for process in [&daemon.process, &workload.container.init] {
        // Without the right to it, the test still holds on a machine that is not overloaded.
        let _ = setpriority_process(Some(Pid::from_child(process)), PRIORITY);
    }
    lab.wait_for_file("gate");
    lab.scratch.write("gate", "");
    let noted = |name| wait_for(name, || lab.scratch.read(name).parse::<f64>().ok());
    let third = noted("began") + period * f64::from(steps) / 3.0;
    std::thread::sleep(Duration::from_secs_f64((third - now()).max(0.0)));
    let (asked, metrics) = (now(), daemon.metrics());
    let forecast = metrics.sum("reaper_fork_refusal_eta_seconds", &[("cgroup", workload.path())]);
    let forecast = forecast.unwrap_or_else(|| panic!("no forecast in\n{}", metrics.0)) as f64;
    assert!(lab.row(&workload)["tasks"]["seconds_to_refusal"].is_u64());
    let summary = lab.finding("pid-pressure", |_| true)["summary"].to_string();
    assert_eq!(summary.contains("A launch needs"), burst > 0, "{summary}");

    let real = noted("refused") - asked;
    let error = (forecast - real) / real * 100.0;
    println!(
        "grace {grace}, burst {burst}, alive {are_alive}: forecast {forecast} s, real {real:.1} s, {error:+.1}%"
    );
    assert!(error.abs() <= 15.0, "forecast {forecast} s, real {real:.1} s");
}

/// Under the default grace no zombie counts for 15 s, so the first third is longer than that.
#[test]
fn a_steady_leak_is_forecast_within_15_percent_with_and_without_bursts() {
    needs!("python3");
    let steady = Leak { period: 0.5, leaked: 1, burst: 0, steps: 114, are_alive: false };
    let launches = Leak { period: 1.5, leaked: 8, burst: 100, steps: 38, are_alive: false };
    let abandoned = Leak { leaked: 1, burst: 20, are_alive: true, ..launches };
    std::thread::scope(|threads| {
        for grace in ["1s", "15s"] {
            for leak in [steady, launches, abandoned] {
                threads.spawn(move || check(grace, leak));
            }
        }
    });
}
