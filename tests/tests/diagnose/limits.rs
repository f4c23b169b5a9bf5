//! Limits that outlive what is under them, and those that no cgroup sets.

use reaper_tests::{Lab, assert_fits, container_id, needs, wait_until};
use serde_json::json;

const ZOMBIES: &str = "while True:\n  try: os.fork() or os._exit(0)\n  except OSError: open('full', 'w'); signal.pause()";

#[test]
fn a_slice_that_each_login_has_left_one_process_in_is_one_finding() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.alias("/bin/sleep", "leftover");
    let sshd = lab.workload("ssh.service", &["tini", "--", "sleep", "9000"]);
    let slice = lab.scope.child("user-1004.slice").unwrap();
    slice.set_pids_max(12).unwrap();
    let sessions: Vec<_> =
        (0..13).map(|n| slice.child(&format!("session-{n}.scope")).unwrap()).collect();
    let script = format!("{}/leftover 9000 &", lab.scratch.path().display());
    for session in &sessions {
        sshd.container.enter(session, lab.command(&["sh", "-c", &script])).unwrap().wait().unwrap();
    }
    lab.expect_only_finding(
        json!({"kind": "pid-pressure", "cgroup": slice.path(), "workload": "user-1004.slice", "count": 11,
               "at_fault": {"name": "leftover"}, "summary": "~in 11 workloads",
               "details": [{"text": "TasksMax= of user-1004.slice"}]}),
    );
}

#[test]
fn a_burst_is_blamed_after_it_has_passed_and_a_bound_stops_the_refusals() {
    needs!("make");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("Makefile", "all: $(shell seq 40)\n$(shell seq 40):\n\tsleep 0.3\n");
    let [flood, bounded] = ["-j", "-j8"].map(|jobs| {
        let cgroup = lab.scope.child(&container_id()).unwrap();
        cgroup.set_pids_max(20).unwrap();
        let script = format!("make -sk {jobs}; : >done{jobs}; exec sleep 9000");
        lab.workload_in(cgroup, &["sh", "-c", &script])
    });
    ["done-j", "done-j8"].into_iter().for_each(|file| lab.wait_for_file(file));
    lab.expect_only_finding(
        json!({"kind": "pid-pressure", "cgroup": flood.path(), "culprit": {"name": "make"},
               "headline": "~forks were refused", "summary": "~peak has passed", "fix": "~bound how many processes make"}),
    );
    assert_eq!(lab.row(&bounded)["tasks"]["refused"], 0);
}

#[test]
fn rlimit_nproc_is_a_limit_unless_a_program_only_keeps_itself_from_forking() {
    needs!("prlimit", "python3", "setpriv", "tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    // The kernel counts a uid's tasks across the machine.
    let uid = 1_000_000 + std::process::id() * 2;
    let run = |uid, max, program| {
        format!("tini -- prlimit --nproc={max} setpriv --reuid {uid} --clear-groups {program}")
    };
    let full = lab.image(&run(uid, 30, "forks.py"), &[("forks.py", ZOMBIES)]);
    let sandboxed = lab.image(&run(uid + 1, 1, "sleep 9000"), &[]);
    sandboxed.process("sleep");
    let pressure = json!({"kind": "pid-pressure", "cgroup": full.path(), "severity": "critical",
                          "culprit": {"name": "forks.py"}, "summary": format!("~uid {uid}"),
                          "details": [{"text": "~nproc ulimit"}]});
    lab.expect_finding(pressure);
    assert_fits(
        &lab.row(&full)["tasks"],
        json!({"limit": "RLIMIT_NPROC", "max": 30, "seconds_to_refusal": 0}),
    );
    assert!(lab.findings().iter().all(|one| one["cgroup"] == full.path()));
    drop(daemon);
    let first =
        json!({"findings": [{"kind": "pid-pressure", "headline": "~RLIMIT_NPROC is used up"}]});
    assert_fits(&lab.first_look_unprivileged(&[]), first);
}

#[test]
fn a_pid_namespace_has_a_pid_max_of_its_own_where_the_kernel_allows_that() {
    needs!("python3");
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    // Before 6.14 the file is the whole machine's, and there is no such limit to test.
    if version[..] < [6, 14][..] {
        return eprintln!("SKIPPED: Linux {release} has one pid_max for all namespaces");
    }
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let start = "echo 400 >/proc/sys/kernel/pid_max; exec forks.py";
    let workload = lab.image("start", &[("start", start), ("forks.py", ZOMBIES)]);
    lab.expect_finding(
        json!({"kind": "pid-pressure", "severity": "critical", "culprit": {"name": "forks.py"},
                              "details": [{"text": "kernel.pid_max of its PID namespace"}]}),
    );
    assert_eq!(lab.row(&workload)["tasks"]["limit"], "pid_max");
}

#[test]
fn a_services_limit_inside_a_container_is_read_and_blamed_on_that_service() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let container = lab.scope.child(&container_id()).unwrap();
    let [big, small] = ["big.service", "small.service"].map(|name| container.child(name).unwrap());
    small.set_pids_max(15).unwrap();
    let _pool = lab
        .workload_in(big, &["sh", "-c", "for n in $(seq 60); do sleep 9000 & done; : >up; wait"]);
    lab.scratch.write("forks.py", format!("import os, signal\n{ZOMBIES}"));
    let _leaker = lab.workload_in(small, &["python3", "forks.py"]);
    wait_until("both", || ["up", "full"].iter().all(|name| lab.scratch.join(name).exists()));
    lab.expect_finding(
        json!({"kind": "pid-pressure", "cgroup": container.path(), "culprit": {"name": "forks.py"},
                              "details": [{"text": "TasksMax= of small.service"}]}),
    );
}

#[test]
fn a_victim_of_a_shared_limit_is_excused_and_told_who_holds_it() {
    needs!("python3");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let pods = lab.scope.child("pods").unwrap();
    pods.set_pids_max(60).unwrap();
    let start = |name: &str, text: &str| {
        lab.scratch.write(name, format!("import os, signal, time\n{text}"));
        lab.workload_in(pods.child(&container_id()).unwrap(), &["python3", name])
    };
    let poll = "while not time.sleep(0.2):\n  try: os.waitpid(os.fork() or os._exit(0), 0)\n  except OSError: pass";
    let victim = start("poll.py", poll);
    let hog = start("hog.py", &ZOMBIES.replace("signal.pause()", "time.sleep(0.05)"));
    let excused = [("cgroup", victim.path()), ("reason", "shared")];
    daemon.wait_for_metric("reaper_refusals_excused", &excused, 1);
    daemon.wait_for_metric("reaper_shared_limit_eta_seconds", &[("limit_cgroup", pods.path())], 0);
    let holds =
        |cgroup| daemon.metrics().sum("reaper_shared_limit_holder_tasks", &[("cgroup", cgroup)]);
    wait_until("the holder", || holds(hog.path()) > Some(50));
    assert_eq!(holds(victim.path()), None);
    let finding = json!({"kind": "pid-pressure", "at_fault": {"name": "hog.py"}, "holders": [{"cgroup": hog.path()}]});
    assert_fits(
        &lab.json(&["status", victim.path()]),
        json!({"findings": [finding], "workloads": [{"tasks": {"shared": true}}]}),
    );
}
