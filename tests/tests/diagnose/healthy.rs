//! Workloads that look like leaks and are not.

use reaper_tests::healthy::{self, Healthy};
use reaper_tests::{Lab, can_run, container_id, needs};
use serde_json::json;

use crate::control::assert_nothing_was_found;

#[track_caller]
fn assert_a_first_look_finds_nothing(lab: &Lab) {
    let flags = ["--orphan-grace", "1s"];
    for status in [lab.first_look(&flags), lab.first_look_unprivileged(&flags)] {
        assert!(status["findings"] == json!([]), "{:#}", status["findings"]);
    }
}

#[test]
fn no_healthy_shape_gets_a_finding() {
    if !can_run(healthy::PROGRAMS) {
        return;
    }
    let lab = Lab::default();
    // Six browsers that start at once can keep a parent from its wait for over a second.
    let daemon = lab.daemon_with(&["--zombie-grace", "5s", "--orphan-grace", "2s"]);
    let running = healthy::start(&lab, healthy::ALL);
    assert_nothing_was_found(&lab, &daemon);
    let status = lab.json(&["status"]);
    let is_orderly = |shape: &&Healthy<'_>| {
        ["build", "threads", "entered", "workers-of-pid-1"].contains(&shape.name)
    };
    let orderly: Vec<_> =
        running.iter().filter(is_orderly).map(|one| one.workloads[0].path()).collect();
    for row in status["workloads"].as_array().unwrap() {
        let cgroup = row["cgroup"].as_str().unwrap();
        if orderly.contains(&cgroup) || cgroup.contains("reaper-runc-") {
            assert_eq!((&row["reparents"], &row["zombies"]), (&json!(0), &json!(0)), "{row:#}");
        }
    }
    drop(daemon);
    assert_a_first_look_finds_nothing(&lab);

    // A daemon that starts later has no history of them either.
    lab.forget_state();
    let daemon = lab.daemon();
    assert!(!daemon.log().contains("restored"), "{}", daemon.log());
    assert_nothing_was_found(&lab, &daemon);
    running.iter().for_each(Healthy::assert_unharmed);
}

#[test]
fn a_parent_may_wait_twelve_seconds_late() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&[]);
    let waiter = healthy::LATE_WAITER.start(&lab);
    let status = lab.json(&["status"]);
    assert_eq!((&status["findings"], &status["resolved"]), (&json!([]), &json!([])));
    assert_eq!(status["workloads"][0]["cgroup"], waiter.workloads[0].path());
    assert!(!daemon.log().contains("unreaped"), "{}", daemon.log());
}

#[test]
fn everyday_shells_pools_and_agents_get_no_finding() {
    needs!("bash", "node", "python3", "ssh-agent", "tini", "timeout");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--zombie-grace", "3s", "--orphan-grace", "3s"]);
    lab.scratch.write(
        "pool.py",
        "import multiprocessing, signal\n\
         if __name__ == '__main__':\n  \
         pool = multiprocessing.get_context('forkserver').Pool(3, maxtasksperchild=1)\n  \
         pool.map(abs, range(9), 1); open('pool', 'w'); signal.pause()",
    );
    lab.scratch.write(
        "cluster.js",
        "const cluster = require('cluster');
        if (cluster.isPrimary) {
            cluster.fork().on('online', function () { this.process.kill('SIGKILL'); });
            cluster.once('exit', () => cluster.fork().on('online', () => require('fs').writeFileSync('cluster', '')));
        } else setInterval(() => {}, 1000);",
    );
    let scripts = [
        ("agent", "eval $(ssh-agent -a agent.sock); : >agent"),
        ("pool", "python3 pool.py"),
        ("cluster", "node cluster.js"),
        ("pipeline", "yes | head -1; timeout 0.2 sh -c 'sleep 9000; :'; : >pipeline"),
        (
            "logging",
            "bash -c 'exec > >(tee log) 2>&1; setsid -f sleep 9000; : >logging; exec sleep 9000'",
        ),
        ("substituted", "bash -c 'sleep 9000 > >(cat) 2>&1 & : >substituted'"),
        ("restarts", "for n in 1 2 3 4 5 6; do sh -c 'kill -9 $$'; done; : >restarts"),
        ("restarted", "cp /bin/sh cron; ./cron -c '(sleep 9000; :) & kill $$'; : >restarted"),
        ("inherited", "sh -c 'sleep 9000 &'; : >inherited"),
    ];
    let mut workloads: Vec<_> =
        scripts.iter().map(|(_, script)| lab.under_tini(&container_id(), script)).collect();
    for shell in ["sh", "bash"] {
        let script = "for n in 1 2 3; do (sleep 0.1 &); done; sleep 9000; :";
        workloads.push(lab.workload(&container_id(), &[shell, "-c", script]));
    }
    // A pod that shares its PID namespace: the application is in another cgroup than the init.
    let pause = lab.workload(&container_id(), &["tini", "--", "sleep", "9000"]);
    let member = lab.scope.child(&container_id()).unwrap();
    let script = "(sleep 0.1 &); setsid -f sleep 9000; : >$HOME/shared; exec sleep 9000";
    let mut application =
        pause.container.enter(&member, lab.command(&["sh", "-c", script])).unwrap();
    scripts
        .iter()
        .map(|(file, _)| *file)
        .chain(["shared"])
        .for_each(|file| lab.wait_for_file(file));

    assert_nothing_was_found(&lab, &daemon);
    drop(daemon);
    let first = lab.first_look(&["--orphan-grace", "1s"])["findings"].clone();
    assert!(first.as_array().unwrap().iter().all(|one| one["severity"] == "info"), "{first:#}");
    application.kill().unwrap();
    application.wait().unwrap();
}
