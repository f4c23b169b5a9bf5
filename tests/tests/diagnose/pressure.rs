//! Refused forks, whose limit it is, and what holds the PIDs.

use reaper_tests::{Hierarchies, LEAK_A_ZOMBIE, Lab, assert_fits, container_id, needs, wait_until};
use serde_json::json;

use crate::control::assert_nothing_was_found;

/// Starts threads, or processes, until one is refused.
const FILL: &str = "
import os, signal, sys, threading
try:
    while sys.argv[1] == 'threads': threading.Thread(target=threading.Event().wait).start()
    while os.fork(): pass
except (OSError, RuntimeError): open('full', 'w')
signal.pause()
";

#[test]
fn threads_fill_the_limit_and_a_stray_zombie_is_not_blamed() {
    needs!("python3");
    for hierarchies in [Hierarchies::All, Hierarchies::PidsOnly] {
        let lab = Lab::on(hierarchies);
        let daemon = lab.daemon();
        lab.scratch.write("server.py", FILL);
        let script =
            format!("{LEAK_A_ZOMBIE}; mkfifo gate; cat gate; exec python3 server.py threads");
        let workload = lab.under_deaf_init("app.service", &script);
        workload.cgroup.set_pids_max(60).unwrap();
        lab.wait_for_file("gate");
        lab.scratch.write("gate", "");
        lab.expect_finding(
            json!({"kind": "pid-pressure", "severity": "critical", "caused_by": null,
                   "culprit": {"name": "server.py"}, "summary": "~58 threads of server.py",
                   "fix": "~TasksMax=", "will_not_help": "~an init"}),
        );
        lab.expect_finding(json!({"kind": "unreaped-orphans", "severity": "warning"}));
        let tasks = json!({"current": 60, "max": 60, "refused": 1, "seconds_to_refusal": 0});
        assert_fits(&lab.row(&workload)["tasks"], tasks);
        daemon.wait_for_metric("reaper_forks_refused_total", &[("cgroup", workload.path())], 1);
    }
}

#[test]
fn threads_that_grow_close_to_the_limit_are_forecast() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let cgroup = lab.scope.child(&container_id()).unwrap();
    cgroup.set_pids_max(1000).unwrap();
    lab.scratch.write("server.py",
        "import ctypes, time\n\
         libc, thread = ctypes.CDLL(None), ctypes.c_ulong()\n\
         for n in range(990):\n  \
         libc.pthread_create(ctypes.byref(thread), None, libc.pause, None); time.sleep(0.4 * (n > 800))\n\
         libc.pause()");
    let _workload = lab.workload_in(cgroup, &["python3", "server.py"]);
    lab.expect_only_finding(
        json!({"kind": "pid-pressure", "headline": "~forks will be refused in about",
               "summary": "~threads of server.py"}),
    );
}

#[test]
fn old_refusals_whose_cause_has_gone_are_told_only_by_a_first_look() {
    needs!("python3");
    let lab = Lab::default();
    let cgroup = lab.scope.child(&container_id()).unwrap();
    cgroup.set_pids_max(20).unwrap();
    lab.scratch
        .write("server.py", FILL.replace("signal.pause()", "os.execlp('sleep', 'sleep', '9000')"));
    let workload = lab.workload_in(cgroup, &["python3", "server.py", "threads"]);
    workload.process("sleep");
    assert_fits(
        &lab.json(&["status"]),
        json!({"findings": [{"severity": "info", "culprit": null, "headline": "~refused: 1 so far"}],
               "workloads": [{"tasks": {"refused": 1}}]}),
    );
    assert_nothing_was_found(&lab, &lab.daemon());
}

#[test]
fn under_a_pods_limit_the_holder_is_blamed_and_not_the_one_refused() {
    needs!("python3");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let kubepods = lab.scope.child("kubepods").unwrap();
    let pod = kubepods.child("pod12ab").unwrap();
    pod.set_pids_max(50).unwrap();
    lab.scratch.write("sidecar.py", FILL);
    lab.scratch.write("pool.sh", "for n in $(seq 40); do sleep 9000 & done; : >up; wait");
    let holder = lab.workload_in(pod.child(&container_id()).unwrap(), &["sh", "pool.sh"]);
    lab.wait_for_file("up");
    let sidecar = pod.child(&container_id()).unwrap();
    let _sidecar = lab.workload_in(sidecar, &["python3", "sidecar.py", "processes"]);
    let finding = lab.expect_only_finding(
        json!({"kind": "pid-pressure", "cgroup": holder.path(), "culprit": {"name": "pool.sh"},
               "summary": "~41 live processes hold 82% of pids.max", "fix": "~podPidsLimit"}),
    );
    assert_fits(&finding["summary"], format!("~set on {}", pod.path()).into());
    let labels = [("cgroup", holder.path()), ("limit_cgroup", pod.path())];
    daemon.wait_for_metric("reaper_pids_max", &labels, 50);
}

#[test]
fn a_refusal_in_a_containers_own_sub_cgroup_counts() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let container = lab.scope.child(&container_id()).unwrap();
    container.set_pids_max(20).unwrap();
    lab.scratch.write("server.py", FILL);
    let _inner =
        lab.workload_in(container.child("inner").unwrap(), &["python3", "server.py", "processes"]);
    lab.expect_only_finding(
        json!({"kind": "pid-pressure", "cgroup": container.path(), "count": 20}),
    );
}

#[test]
fn daemons_that_probes_leave_are_forecast_and_their_adopter_is_not_blamed() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let workload = lab.under_tini(&container_id(), ":");
    workload.process("sleep");
    wait_until("a forecast", || {
        lab.run_in(&workload, "tail -f /dev/null &");
        lab.findings().iter().any(|one| one["kind"] == "pid-pressure")
    });
    lab.expect_finding(
        json!({"kind": "pid-pressure", "culprit": {"name": "sh"}, "summary": "~orphaned live processes",
               "origins": [{"entered": true}], "fix": "~whatever starts tail"}),
    );
}

#[test]
fn a_trickle_is_not_blamed_for_a_flood_under_the_same_limit() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch
        .write("leak.py", "import os, sys, time\nwhile os.fork(): time.sleep(float(sys.argv[1]))");
    let flood = lab.workload("flood", &["python3", "leak.py", "0.02"]);
    lab.expect_finding(json!({"kind": "pid-pressure", "cgroup": flood.path()}));
    let trickle = lab.workload("trickle", &["python3", "leak.py", "0.8"]);
    lab.expect_finding(
        json!({"kind": "unreaped-children", "cgroup": trickle.path(), "severity": "warning"}),
    );
    let leak = lab.finding("unreaped-children", |one| {
        one["cgroup"] == trickle.path() && one["count"].as_u64() >= Some(5)
    });
    assert_eq!(leak["severity"], "warning");
    assert!(lab.row(&trickle)["tasks"]["seconds_to_refusal"].is_null());
}

#[test]
fn a_busy_workload_that_does_not_grow_gets_no_forecast() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--zombie-grace", "3s", "--orphan-grace", "3s"]);
    lab.scratch.write(
        "busy.py",
        "import random, subprocess, threading, time\n\
         random.seed(7)\n\
         for _ in range(60): threading.Thread(target=threading.Event().wait).start()\n\
         for turn in range(9000):\n  \
         jobs = [subprocess.Popen('sleep 0.2 &', shell=True) for _ in range(random.randrange(1, 8))]\n  \
         for job in jobs: job.wait()\n  \
         time.sleep(0.3); open(f'turn-{turn}', 'w')",
    );
    let workload = lab.under_tini(&container_id(), "python3 busy.py");
    workload.cgroup.set_pids_max(100).unwrap();
    wait_until("thirty turns", || {
        assert!(lab.row(&workload)["tasks"]["seconds_to_refusal"].is_null());
        lab.scratch.join("turn-30").exists()
    });
    assert_nothing_was_found(&lab, &daemon);
    let labels = [("cgroup", workload.path())];
    assert_eq!(daemon.metrics().sum("reaper_fork_refusal_eta_seconds", &labels), None);
}
