//! Live orphans: abandoned, multiplying, or merely listed.

use std::fs;

use reaper_tests::{Hierarchies, Lab, assert_fits, container_id, fits, needs, signal, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::control::assert_nothing_was_found;

#[test]
fn the_oom_killer_is_named() {
    needs!("node", "tini");
    let lab = Lab::on(Hierarchies::WithControllers);
    let _daemon = lab.daemon();
    lab.scratch.write(
        "daemon.js",
        "require('child_process').spawn('sleep', ['9000'], {stdio: 'ignore'});
        process.on('SIGUSR2', () => {
            const kept = [];
            while (kept.length < 512) kept.push(Buffer.alloc(1 << 20, 1));
        });
        require('fs').writeFileSync('up', '');",
    );
    let workload = lab.under_tini(&container_id(), "node daemon.js");
    lab.wait_for_file("up");
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", workload.container.pid())).unwrap();
    let (directory, [limit, swap]) =
        match cgroups.lines().find_map(|one| one.split_once(":memory:")) {
            Some((_, path)) => (
                format!("/sys/fs/cgroup/memory{path}").into(),
                ["memory.limit_in_bytes", "memory.swappiness"],
            ),
            None => (lab.scope.directory().to_owned(), ["memory.max", "memory.swap.max"]),
        };
    assert!(directory.to_str().unwrap().contains("reaper-sandbox"), "{cgroups}");
    fs::write(directory.join(limit), (128 << 20).to_string()).unwrap();
    // Absent where the kernel has no swap.
    let _ = fs::write(directory.join(swap), "0");
    signal(workload.process("node").pid, Signal::USR2);
    lab.expect_only_finding(json!({"kind": "abandoned", "culprit": {"name": "daemon.js"}, "summary": "~the OOM killer",
               "origins": [{"cause": "parent-killed", "signal": "SIGKILL", "oom": true, "sender": null}],
               "fix": "~runs out of memory"}),
    );
    let death = json!({"cause": "oom", "process": {"name": "daemon.js"}, "sender": null});
    reaper_tests::assert_fits(&lab.json(&["history"]), json!({"deaths": [death]}));
}

#[test]
fn sigterm_reaches_only_the_wrapper_of_a_server() {
    needs!("node", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch
        .write("server.js", "require('fs').writeFileSync('up', ''); setInterval(() => {}, 1000)");
    lab.scratch.write("start.sh", "node server.js; :");
    lab.scratch.write(
        "deploy.sh",
        "sh start.sh & until [ -e up ]; do sleep 0.05; done; kill $!; sleep 9000",
    );
    let _workload = lab.under_tini("user", "tini -s -- sh deploy.sh");
    lab.expect_only_finding(json!({"kind": "abandoned", "culprit": {"name": "start.sh"}, "adopter": "subreaper",
               "origins": [{"cause": "parent-killed", "signal": "SIGTERM", "sender": {"name": "deploy.sh"}}],
               "summary": "~killed by deploy.sh", "fix": "~SIGTERM reached only start.sh"}),
    );
}

#[test]
fn a_wrapper_that_traps_sigterm_and_fails_still_names_the_sender() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("start.sh", "trap 'exit 143' TERM; sleep 9000 & wait");
    let workload = lab.under_tini(&container_id(), "sh start.sh");
    signal(workload.process("sleep").parent, Signal::TERM);
    lab.expect_only_finding(json!({
        "kind": "abandoned", "fix": "~SIGTERM reached only start.sh",
        "origins": [{"cause": "parent-failed", "exit_code": 143, "signal": "SIGTERM",
                     "sender": {"pid": std::process::id()}}],
    }));
}

#[test]
fn nginx_workers_outlive_their_killed_master() {
    needs!("nginx", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("nginx.conf", "pid nginx.pid; worker_processes 2; events {}");
    let workload = lab.under_tini(&container_id(), "nginx -p . -c nginx.conf -e error.log; : >up");
    lab.wait_for_file("up");
    let master = wait_for("two workers", || {
        let rows: Vec<_> =
            workload.processes().into_iter().filter(|row| row.comm == "nginx").collect();
        (rows.len() == 3).then(|| rows[0].pid)
    });
    signal(master, Signal::KILL);
    lab.expect_only_finding(
        json!({"kind": "abandoned", "count": 2, "culprit": {"name": "nginx", "pid": master},
               "origins": [{"cause": "parent-killed", "signal": "SIGKILL", "count": 2}]}),
    );
}

#[test]
fn a_subprocess_timeout_kills_only_the_shell() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write(
        "worker.py",
        "import os, signal, subprocess, time\n\
         job = subprocess.Popen('(: >up; exec sleep 9000); :', shell=True)\n\
         while not os.path.exists('up'): time.sleep(0.05)\n\
         job.kill(); job.wait(); signal.pause()",
    );
    let _workload = lab.under_tini(&container_id(), "python3 worker.py");
    lab.expect_only_finding(
        json!({"kind": "abandoned", "culprit": {"name": "sh"}, "fix": "~worker.py kills only sh",
               "origins": [{"sender": {"name": "worker.py"}}]}),
    );
}

#[test]
fn a_hung_probe_outlives_its_timeout() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let workload = lab.under_tini(&container_id(), ":");
    workload.process("sleep");
    let mut probe = lab.enter(&workload, &["sh", "-c", "tail -f /dev/null; true"]);
    workload.process("tail");
    probe.kill().unwrap();
    probe.wait().unwrap();
    lab.expect_only_finding(json!({"kind": "abandoned", "origins": [{"entered": true}], "fix": "~probe or exec command"}),
    );
}

/// As Gradle, Bazel and adb do. A failed build does not make their server a leak.
#[test]
fn a_server_that_a_failed_client_set_free_is_only_information() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write(
        "server.py",
        "import signal, socket\n\
         listener = socket.create_server(('127.0.0.1', 0)); open('up', 'w'); signal.pause()",
    );
    lab.scratch.write(
        "client.sh",
        "setsid python3 server.py >log 2>&1 & until [ -e up ]; do sleep 0.05; done; exit 1",
    );
    let _workload = lab.under_tini(&container_id(), "sh client.sh");
    lab.expect_only_finding(json!({"kind": "abandoned", "severity": "info", "fix": "~[[ignore]]"}));
    lab.text(&["status", "--check"]);
}

#[test]
fn a_gateway_forgets_the_daemon_of_each_job() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("job.sh", "setsid sleep 9000 >/dev/null 2>&1 &");
    lab.scratch.write(
        "gateway.sh",
        "for n in 1 2 3 4 5 6; do sh job.sh; sleep 0.3; done; tail -f /dev/null",
    );
    let _workload = lab.under_tini(&container_id(), "sh gateway.sh");
    lab.expect_finding(
        json!({"kind": "multiplying", "severity": "info", "count": 6, "fix": "~idle timeout",
               "culprit": {"name": "job.sh"}, "origins": [{"cause": "detached"}]}),
    );
}

/// Their start looks like a steady leak for as long as the latest of them is within the grace.
#[test]
fn daemons_started_once_one_by_one_get_no_forecast() {
    needs!("tini");
    let lab = Lab::default();
    let daemon = lab.daemon_with(&["--orphan-grace", "2s"]);
    lab.scratch.write(
        "cluster.sh",
        "for n in 1 2 3 4 5 6 7 8; do setsid -f sleep 9000; sleep 0.3; done; tail -f /dev/null",
    );
    let _workload = lab.under_tini(&container_id(), "sh cluster.sh");
    // Not by asking, which would take a fresh snapshot each time.
    daemon.wait_for_metric("reaper_finding_processes", &[("kind", "multiplying")], 8);
    lab.expect_only_finding(json!({"kind": "multiplying", "severity": "info", "count": 8}));
    assert_eq!(lab.json(&["status"])["resolved"], json!([]));
    assert!(!daemon.log().contains("pid-pressure"));
}

#[test]
fn what_escapes_a_runners_group_kill_is_listed_by_status_all() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    lab.scratch.write("job.sh", "setsid -f sh -c ': >up; exec tail -f /dev/null'; sleep 9000");
    lab.scratch.write(
        "runner.py",
        "import os, signal, subprocess, time\n\
         job = subprocess.Popen(['sh', 'job.sh'], start_new_session=True)\n\
         while not os.path.exists('up'): time.sleep(0.05)\n\
         time.sleep(0.5); os.killpg(job.pid, 9); job.wait(); open('killed', 'w'); signal.pause()",
    );
    let workload = lab.under_tini(&container_id(), "python3 runner.py");
    lab.wait_for_file("killed");
    let survivor = workload.process("tail").pid;
    let listed = json!({"orphans": [{"pid": survivor, "name": "tail", "cause": "detached"}]});
    wait_for("the survivor", || fits(&lab.json(&["status", "--all"]), &listed).then_some(()));
    let text = lab.text(&["status", "--all"]);
    assert!(text.contains("runner.py > job.sh > setsid > tail, detached"), "{text}");
    assert_eq!(lab.json(&["status"]).get("orphans"), None);
    assert_nothing_was_found(&lab, &daemon);

    drop(daemon);
    let listed =
        json!({"orphans": [{"pid": survivor, "cause": "unknown", "orphaned_seconds": null}]});
    assert_fits(&lab.json(&["status", "--all"]), listed);
}

#[test]
fn a_server_that_ignores_the_end_of_its_stdin_is_abandoned_although_its_parent_exited_0() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let start = "server 9000 >log & agent.py; exec sleep 9000";
    let agent = "sp.Popen(['server', '9000'], stdin=sp.PIPE, stdout=sp.PIPE)";
    let _workload =
        lab.image("tini -- start", &[("start", start), ("agent.py", agent), ("server", "")]);
    lab.expect_only_finding(json!({
        "kind": "abandoned", "severity": "warning", "count": 1, "use": "idle",
        "culprit": {"name": "agent.py"}, "fix": "~have server exit at the end of its stdin",
    }));
}
