//! D2 and H24.

use std::fs;

use reaper_tests::{Lab, Workload, assert_fits, needs, wait_for, wait_until};
use serde_json::json;

use crate::expect_in_history;

const POSTGRES: &str = r#"bin=$(ls -d /usr/lib/postgresql/*/bin | tail -1); as='setpriv --reuid 65534 --clear-groups'
    $as $bin/initdb -N -U test -D data >/dev/null
    exec $as $bin/postgres -D data -k '' -c shared_memory_type=mmap 2>log"#;
const CHECK: (&str, &str) = ("check", "until [ -e late ]; do sleep 0.05; done; rm late; exit $1");

/// A probe's shell is killed at its timeout, and the check below it fails afterwards.
/// Gives the check's PID in the container.
fn time_out_a_check(lab: &Lab, workload: &Workload, code: u32) -> u32 {
    let folder = lab.file_of(workload, "");
    let mut shell =
        lab.enter(workload, &["sh", "-c", &format!("cd {}; ./check {code}; :", folder.display())]);
    let check = workload.process("check");
    shell.kill().unwrap();
    shell.wait().unwrap();
    fs::write(folder.join("late"), "").unwrap();
    wait_until("the check to end", || workload.processes().iter().all(|row| row.pid != check.pid));
    check.ns_pid
}

fn wait_for_log(lab: &Lab, workload: &Workload, words: &str) -> String {
    let read = || fs::read_to_string(lab.file_of(workload, "log")).ok();
    wait_for(words, || read().filter(|log| log.contains(words)))
}

#[test]
fn postgresql_restarts_for_a_failed_check_unless_it_is_under_tini() {
    needs!("/usr/lib/postgresql", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let [fixed, bare] =
        ["tini -- start", "start"].map(|it| lab.image(it, &[("start", POSTGRES), CHECK]));
    let [_, pid] = [&fixed, &bare].map(|workload| {
        wait_for_log(&lab, workload, "ready to accept");
        time_out_a_check(&lab, workload, 2)
    });
    wait_for_log(&lab, &bare, &format!("(PID {pid}) exited with exit code 2"));
    let pattern = json!({"kind": "misread-exit", "cgroup": bare.path(), "severity": "warning",
        "culprit": {"name": "postgres", "ns_pid": 1}, "summary": format!("~check (PID {pid} as postgres sees it)"),
        "fix": "~under an init", "origins": [{"entered": true, "signal": "SIGKILL"}]});
    let finding = expect_in_history(&lab, "findings", pattern);
    println!("{}", lab.text(&["status"]));
    assert_eq!(lab.json(&["history"])["findings"].as_array().unwrap().len(), 1);

    let story = lab.json(&["explain", &pid.to_string(), "--in", bare.path()]);
    assert_fits(&story, json!({"process": {"name": "check"}, "findings": [{"id": finding["id"]}]}));
}

#[test]
fn gunicorn_takes_a_failed_check_for_a_worker_that_cannot_boot() {
    needs!("gunicorn");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let files = [("./app.py", "def app(*_): pass"), CHECK];
    let server = lab.image("gunicorn -w 2 app:app 2>log", &files);
    wait_until("both workers", || server.processes().len() == 3);
    time_out_a_check(&lab, &server, 3);
    let pattern =
        json!({"kind": "misread-exit", "culprit": {"name": "gunicorn"}, "summary": "~exited 3"});
    expect_in_history(&lab, "findings", pattern);
}

#[test]
fn a_launcher_that_waits_for_any_child_ends_too_early() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let launcher = "os.posix_spawn('worker', ['worker', '600'], {}); sys.exit(os.wait()[1] >> 8)";
    let workload = lab.image("launcher.py", &[("launcher.py", launcher), ("worker", ""), CHECK]);
    workload.process("worker");
    time_out_a_check(&lab, &workload, 7);
    expect_in_history(
        &lab,
        "findings",
        json!({"kind": "misread-exit", "summary": "~launcher.py exited 7"}),
    );
}

#[test]
fn a_supervisor_that_restarts_its_own_failed_children_raises_nothing() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let supervisor = "while True:
    flaky, steady = (os.posix_spawn(name, [name, '600'], os.environ) for name in ('flaky', 'steady'))
    while os.wait()[0] != flaky: pass
    os.kill(steady, signal.SIGTERM); os.waitpid(steady, 0); print('restart', file=open('log', 'a'))";
    let files = [("all.py", supervisor), ("flaky", "sleep 0.6; exit 1"), ("steady", ""), CHECK];
    let workload = lab.image("all.py", &files);
    for restarts in 1..=6 {
        wait_for_log(&lab, &workload, &"restart\n".repeat(restarts));
        time_out_a_check(&lab, &workload, 1);
    }
    wait_for_log(&lab, &workload, &"restart\n".repeat(9));
    lab.findings();
    let history = lab.json(&["history"]);
    assert_eq!((&history["findings"], &history["deaths"]), (&json!([]), &json!([])));
}
