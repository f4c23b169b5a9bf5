//! Zombies, and who fails to collect them.

use reaper_tests::{LEAK_A_ZOMBIE, Lab, container_id, needs, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn an_agents_wrappers_are_told_apart_from_the_first_zombie_on() {
    needs!("node");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    for wrapper in ["tool-a.sh", "tool-b.sh"] {
        lab.scratch.write(wrapper, "sleep 0.3 &\n");
    }
    lab.scratch.write(
        "agent.js",
        "const call = (tool) => require('child_process').spawn('sh', [tool], {stdio: 'ignore'});
        process.on('SIGUSR2', () => { call('tool-b.sh'); call('tool-b.sh'); });
        call('tool-a.sh'); setInterval(() => {}, 1000);",
    );
    let workload = lab.workload(&container_id(), &["node", "agent.js"]);
    let from = |wrapper, count| {
        json!({"lineage": ["agent.js", wrapper, "sleep"], "count": count,
               "cause": "parent-exited", "signal": null, "sender": null, "entered": false})
    };
    let first = lab.expect_only_finding(
        json!({"kind": "unreaped-orphans", "severity": "warning", "count": 1,
               "culprit": {"name": "agent.js", "ns_pid": 1}, "origins": [from("tool-a.sh", 1)],
               "details": [{"text": "~tool-a.sh exits before sleep"}]}),
    );
    signal(workload.container.pid(), Signal::USR2);
    let origins = [from("tool-a.sh", 1), from("tool-b.sh", 2)];
    let all = lab.expect_finding(json!({"id": first["id"], "count": 3, "origins": origins}));
    let zombies: Vec<_> = workload.zombies().iter().map(|zombie| zombie.pid).collect();
    assert!(zombies.iter().all(|pid| all["pids"].as_array().unwrap().contains(&json!(pid))));
}

#[test]
fn a_probe_killed_at_its_timeout_is_told_from_the_application() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let workload = lab.under_deaf_init(&container_id(), ": >up");
    lab.wait_for_file("up");
    let mut probe = lab.enter(&workload, &["sh", "-c", "sleep 9000; true"]);
    let check = workload.process("sleep");
    probe.kill().unwrap();
    probe.wait().unwrap();
    signal(check.pid, Signal::TERM);
    lab.expect_only_finding(json!({
        "kind": "unreaped-orphans", "culprit": {"name": "deaf.py"},
        "details": [{"text": "~raise its timeout"}],
        "origins": [{"lineage": ["sh", "sleep"], "cause": "parent-killed", "entered": true,
                     "signal": "SIGKILL", "sender": {"pid": std::process::id()}}],
    }));
}

#[test]
fn git_detaches_its_maintenance() {
    needs!("python3", "git");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    // Newer versions detach at every commit, and all do once there are too many packs.
    let script = "git init -q repo; cd repo; git config gc.autoPackLimit 1
        for file in a b c; do
            echo $file >$file; git add $file
            git -c user.name=test -c user.email=test@localhost commit -qm $file; git repack -q
        done";
    let _workload = lab.under_deaf_init(&container_id(), script);
    lab.expect_finding(json!({
        "kind": "unreaped-orphans", "details": [{"text": "~autoDetach"}],
        "origins": [{"lineage": ["deaf.py", "sh", "git", "git"], "cause": "detached"}],
    }));
}

#[test]
fn an_init_that_is_not_pid_1_does_nothing() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let docker = lab.scope.child("docker").unwrap();
    lab.scratch
        .write("server.py", "import os, signal, sys\nos.system(sys.argv[1])\nsignal.pause()");
    let script = format!("tini -- {LEAK_A_ZOMBIE}");
    let cgroup = docker.child(&container_id()).unwrap();
    let _workload = lab.workload_in(cgroup, &["python3", "server.py", &script]);
    let finding =
        lab.expect_only_finding(json!({"kind": "unreaped-orphans", "fix": "~PID 1 is server.py"}));
    assert!(finding["fix"].as_str().unwrap().contains("docker run --init"), "{finding:#}");
}

#[test]
fn a_container_kept_alive_by_sleep_has_sleep_for_an_init() {
    needs!();
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let script = "sleep 0.3 & sh -c 'sleep 0.3 &'; exec tail -f /dev/null";
    let _workload = lab.workload(&container_id(), &["sh", "-c", script]);
    lab.expect_finding(json!({"kind": "unreaped-orphans", "count": 1, "fix": "~PID 1 is tail"}));
}

#[test]
fn a_subreaper_that_never_waits() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write(
        "keeper.py",
        "import ctypes, os, signal, sys\n\
         ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.system(sys.argv[1]); signal.pause()",
    );
    let script = format!("python3 keeper.py \"{LEAK_A_ZOMBIE}\"");
    let _workload = lab.under_tini(&container_id(), &script);
    lab.expect_only_finding(
        json!({"kind": "unreaped-orphans", "adopter": "subreaper", "evidence": "witnessed",
               "culprit": {"name": "keeper.py"}, "fix": "~an init above it never gets these"}),
    );
}

#[test]
fn a_parent_that_waits_for_nine_children_in_ten() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write(
        "turbo.py",
        "import os, signal\n\
         for n in range(30):\n  child = os.posix_spawnp('true', ['true'], {})\n  if n % 10: os.waitpid(child, 0)\n\
         signal.pause()",
    );
    let _workload = lab.under_tini(&container_id(), "python3 turbo.py");
    lab.expect_finding(
        json!({"kind": "unreaped-children", "count": 3, "evidence": "witnessed", "now": null,
               "culprit": {"name": "turbo.py"}, "origins": [{"cause": null, "count": 3}],
               "summary": "~An init will not help", "fix": "~wait for every child"}),
    );
}

#[test]
fn an_entrypoint_that_forks_before_its_exec() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("entrypoint.sh", "mkfifo gate; cat gate & exec sleep 9000");
    let workload = lab.under_tini(&container_id(), "sh entrypoint.sh");
    workload.process("sleep");
    lab.scratch.write("gate", "");
    lab.expect_only_finding(
        json!({"kind": "unreaped-children", "culprit": {"name": "sleep"}, "fix": "~entrypoint"}),
    );
}

#[test]
fn a_stopped_parent() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("shim.sh", "sleep 9000; :");
    let workload = lab.under_tini(&container_id(), "sh shim.sh");
    let child = workload.process("sleep");
    signal(child.parent, Signal::STOP);
    wait_until("it to stop", || workload.processes().iter().any(|row| row.state == 'T'));
    signal(child.pid, Signal::KILL);
    lab.expect_only_finding(
        json!({"kind": "unreaped-children", "culprit": {"name": "shim.sh"}, "pids": [child.pid],
               "summary": "~is stopped", "fix": format!("~kill -CONT {}", child.parent)}),
    );
}

#[test]
fn a_tracer_that_never_collects_its_tracee() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write(
        "tracer.py",
        "import ctypes, os, signal, sys\n\
         tracee = int(sys.argv[1]); assert ctypes.CDLL(None).ptrace(0x4206, tracee, 0, 0) == 0\n\
         os.kill(tracee, 9); signal.pause()",
    );
    let _workload = lab.under_tini(&container_id(), "sleep 9000 & python3 tracer.py $! & wait");
    lab.expect_only_finding(
        json!({"kind": "unreaped-children", "count": 1, "culprit": {"name": "tracer.py"},
               "summary": "~is its tracer", "fix": "~every tracee"}),
    );
}
