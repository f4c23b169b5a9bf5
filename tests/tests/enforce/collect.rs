//! `reaper clean` on real programs as PID 1: the zombies go, and the program carries on.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::thread;

use reaper_tests::{
    Hierarchies, Lab, PATIENCE, ProcessRow, Runc, SHORT_GRACES, Scratch, container_id, needs, pids,
    procfs, text, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::outcomes::assert_result;

/// Each server answers a connection with the exit code of a child that it starts for it.
const NODE_SERVER: &str = "
require('net').createServer(client => {
  const child = require('child_process').spawn('sh', ['-c', 'exit 7']);
  child.on('exit', code => client.end(String(code))).on('error', error => client.end(error.code));
}).listen('socket');";

const PYTHON_SERVER: &str = "
import socket, subprocess
server = socket.socket(socket.AF_UNIX)
server.bind('socket')
server.listen()
while True:
    with server.accept()[0] as client:
        try:
            client.send(b'%d' % subprocess.call(['sh', '-c', 'exit 7']))
        except OSError as error:
            client.send(str(error).encode())";

fn ask(scratch: &Scratch) -> String {
    let mut connection = UnixStream::connect(scratch.join("socket")).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    reply
}

const NODE: &[&str] = &["node", "-e", NODE_SERVER];
const PYTHON: &[&str] = &["python3", "-c", PYTHON_SERVER];
const THREADED: &[&str] = &["./fixture", "server", "socket"];

/// This many zombies whose parent exits 0, and one whose parent is killed.
fn leak_script(count: usize) -> String {
    format!("./fixture orphans {count}; sh -c 'sleep 0.2 & kill -9 $$'")
}

fn lab_with_fixture(hierarchies: Hierarchies) -> Lab {
    let lab = Lab::on(hierarchies).with_leaks();
    lab.scratch.install("collect-fixture", "fixture");
    lab
}

fn await_listening(pid: u32) {
    const ACCEPTS_CONNECTIONS: &str = " 00010000 ";
    let sockets = || std::fs::read_to_string(format!("/proc/{pid}/net/unix")).unwrap();
    wait_until("the server to listen", || sockets().contains(ACCEPTS_CONNECTIONS));
}

#[track_caller]
pub fn zombies_of(lab: &Lab, adopter: u32, count: usize) -> Value {
    lab.finding("unreaped-orphans", |one| one["culprit"]["pid"] == adopter && one["count"] == count)
}

/// Gives the last action. A loaded machine may keep the adopter from stopping in time.
#[track_caller]
pub fn collect(lab: &Lab, finding: &Value, flags: &[&str]) -> Value {
    wait_for("the adopter to stop in time", || {
        let action = lab.clean(text(&finding["id"]), &[&["--yes"], flags].concat());
        let was_late = action["error"].as_str().is_some_and(|error| error.contains("did not stop"));
        (!was_late).then_some(action)
    })
}

#[track_caller]
fn collect_all(lab: &Lab, finding: &Value) {
    assert_result(&collect(lab, finding, &[]), "done");
    let mut zombies = finding["pids"].as_array().unwrap().iter();
    assert!(zombies.all(|pid| ProcessRow::read(pid.as_u64().unwrap() as u32).is_none()));
    assert!(lab.findings().iter().all(|open| open["id"] != finding["id"]));
}

/// Collects while clients keep the server starting and waiting for children of its own.
fn collect_under_load(lab: &Lab, adopter: u32, count: usize) {
    let (finding, scratch) = (zombies_of(lab, adopter, count), &lab.scratch);
    thread::scope(|scope| {
        let (running, over) = std::sync::mpsc::channel::<()>();
        scope.spawn(move || {
            while over.try_recv() != Err(std::sync::mpsc::TryRecvError::Disconnected) {
                let clients = [(); 4].map(|()| scope.spawn(|| ask(scratch)));
                assert_eq!(clients.map(|client| client.join().unwrap()), ["7"; 4]);
            }
        });
        collect_all(lab, &finding);
        drop(running);
    });
    assert_eq!(ask(scratch), "7");
}

fn recovers_from_its_limit_and_keeps_serving(server: &[&str]) {
    let lab = lab_with_fixture(Hierarchies::All);
    let daemon = lab.quick_daemon();
    let workload = lab.workload(&container_id(), server);
    let adopter = workload.container.pid();
    await_listening(adopter);
    assert_eq!(ask(&lab.scratch), "7");
    lab.run_in(&workload, &leak_script(50));
    let finding = zombies_of(&lab, adopter, 51);
    let tasks = workload.cgroup.pids_figure("pids.current").unwrap();
    workload.cgroup.set_pids_max(tasks as u32).unwrap();
    assert_ne!(ask(&lab.scratch), "7", "the fork was not refused");
    collect_all(&lab, &finding);
    assert_eq!(ask(&lab.scratch), "7");

    // The waits that reaper brought about do not count as the server's own habit.
    workload.cgroup.set_pids_max(1_000).unwrap();
    lab.run_in(&workload, &leak_script(500));
    collect_under_load(&lab, adopter, 501);
    assert_eq!(workload.zombies().len(), 0);
    daemon.wait_for_metric("reaper_actions_total", &[("action", "collect"), ("result", "done")], 2);
}

#[test]
fn node() {
    needs!("node");
    recovers_from_its_limit_and_keeps_serving(NODE);
}

#[test]
fn python() {
    needs!("python3");
    recovers_from_its_limit_and_keeps_serving(PYTHON);
}

#[test]
fn a_threaded_server() {
    needs!();
    recovers_from_its_limit_and_keeps_serving(THREADED);
}

#[test]
fn sleep_with_no_daemon() {
    needs!();
    let lab = lab_with_fixture(Hierarchies::All);
    let workload = lab.workload(&container_id(), &["sleep", "600"]);
    lab.run_in(&workload, &leak_script(20));
    wait_until("the zombies", || workload.zombies().len() == 21);
    let finding = &lab.first_look(&SHORT_GRACES)["findings"][0];
    assert_eq!(finding["evidence"], "proven", "{finding:#}");
    let plan = lab.clean(text(&finding["id"]), &["--dry-run"]);
    assert!(text(&plan["warnings"][1]).contains("SIGKILL"), "{plan:#}");
    assert_eq!(pids(&plan["zombies"]).len(), workload.zombies().len());
    assert_result(&collect(&lab, finding, &[]), "done");
    assert_eq!(workload.processes().len(), 1);
}

/// Starts `command` in runc, under a profile that kills for the `forbidden` calls, with zombies.
fn in_runc(command: &[&str], forbidden: &[&str], test: impl FnOnce(&Lab, u32)) {
    // On a hybrid host runc picks a place of its own in the v2 hierarchy.
    let lab = lab_with_fixture(Hierarchies::PidsOnly);
    let _daemon = lab.quick_daemon();
    let profile = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": forbidden, "action": "SCMP_ACT_KILL_PROCESS"}],
    });
    let runc = Runc::start(&lab.scope, &lab.scratch, command, Some(profile));
    let status = std::fs::read_to_string(format!("/proc/{}/status", runc.pid())).unwrap();
    assert!(status.contains("Seccomp:\t2"));
    assert!(runc.exec(&["./fixture", "orphans", "200"]).status().unwrap().success());
    test(&lab, runc.pid());
}

#[test]
fn sleep_in_runc_under_a_profile_that_kills_for_a_wait() {
    needs!("runc");
    in_runc(&["sleep", "600"], &["wait4", "waitid"], |lab, adopter| {
        collect_all(lab, &zombies_of(lab, adopter, 200));
        procfs::wait_for_state(adopter, 'S');
    });
}

#[test]
fn servers_in_runc_under_a_profile() {
    needs!("runc", "node", "python3");
    for server in [NODE, PYTHON, THREADED] {
        in_runc(server, &["ptrace", "mount"], |lab, adopter| {
            await_listening(adopter);
            collect_under_load(lab, adopter, 200);
        });
    }
}

/// Probes with Chromium and kills only its top process, then serves as the others do.
const MONITOR: &str = "
const flags = `--headless --no-sandbox --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync
    --user-data-dir=profile --remote-debugging-port=0 about:blank`.split(/\\s+/);
const browser = require('child_process').spawn('chromium', flags);
browser.stderr.on('data', said => said.includes('DevTools') && browser.kill('SIGKILL'));
browser.on('exit', () => require('./server.js'));";

#[test]
fn pid_pressure_from_killed_browsers_is_relieved_by_its_own_id() {
    needs!("chromium", "node");
    let lab = lab_with_fixture(Hierarchies::All);
    let _daemon = lab.quick_daemon();
    lab.scratch.write("monitor.js", MONITOR);
    lab.scratch.write("server.js", NODE_SERVER);
    let workload = lab.workload(&container_id(), &["env", "TMPDIR=.", "node", "monitor.js"]);
    lab.wait_for_file("socket");
    wait_until("the browser to be dead", || workload.cgroup.members().len() == 1);
    // A few probes' worth more, so that zombies outnumber node's threads.
    lab.run_in(&workload, "./fixture orphans 30");
    wait_until("the zombies", || workload.zombies().len() + 1 == workload.processes().len());
    let zombies = zombies_of(&lab, workload.container.pid(), workload.zombies().len());
    assert!(zombies["origins"].to_string().contains("chromium"), "{zombies:#}");
    let tasks = workload.cgroup.pids_figure("pids.current").unwrap();
    workload.cgroup.set_pids_max(tasks as u32).unwrap();
    assert_eq!(ask(&lab.scratch), "EAGAIN");

    let pressure = lab.finding("pid-pressure", |one| one["caused_by"] == zombies["id"]);
    assert_result(&collect(&lab, &pressure, &[]), "done");
    assert_eq!(workload.zombies().len(), 0);
    assert_eq!(ask(&lab.scratch), "7");
}
