//! Real programs as PID 1: the zombies go, and the program carries on.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use reaper_tests::{Cgroup, Hierarchies, PATIENCE, Runc, Scratch, needs, wait_until};
use serde_json::json;

use crate::stage::{Stage, collect_all, fixture};
use crate::task;

/// Each server answers a connection with the exit code of a child that it starts for it.
const NODE_SERVER: &str = "
require('net').createServer(client => {
  const child = require('child_process').spawn('sh', ['-c', 'exit 7']);
  child.on('exit', code => client.end(String(code))).on('error', error => client.end(error.code));
}).listen('socket', () => console.log('ready'));";

const PYTHON_SERVER: &str = "
import socket, subprocess
server = socket.socket(socket.AF_UNIX)
server.bind('socket')
server.listen()
print('ready', flush=True)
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

/// Collects while clients keep the server starting and waiting for children of its own.
fn collect_under_load(scratch: &Scratch, adopter: u32, zombies: &[u32]) {
    let reaper = scratch.reaper();
    thread::scope(|scope| {
        let collecting = scope.spawn(|| collect_all(&reaper, adopter, zombies));
        while !collecting.is_finished() {
            let clients = [(); 4].map(|()| scope.spawn(|| ask(scratch)));
            assert_eq!(clients.map(|client| client.join().unwrap()), ["7"; 4]);
        }
    });
    assert_eq!(ask(scratch), "7");
    assert_eq!(task::children(adopter), [0_u32; 0]);
}

fn recovers_from_its_limit_and_keeps_serving(stage: Stage) {
    assert_eq!(ask(&stage.scratch), "7");
    let zombies = stage.leak(50);
    let tasks = stage.cgroup.pids_figure("pids.current").unwrap();
    stage.cgroup.set_pids_max(tasks as u32).unwrap();
    assert_ne!(ask(&stage.scratch), "7", "the fork was not refused");
    stage.collect_all(&zombies);
    assert_eq!(ask(&stage.scratch), "7");

    stage.cgroup.set_pids_max(1_000).unwrap();
    collect_under_load(&stage.scratch, stage.pid(), &stage.leak(500));
}

#[test]
fn node() {
    needs!("node");
    let stage = Stage::start(Scratch::default(), "node", &["-e", NODE_SERVER]);
    recovers_from_its_limit_and_keeps_serving(stage.ready());
}

#[test]
fn python() {
    needs!("python3");
    let stage = Stage::start(Scratch::default(), "python3", &["-c", PYTHON_SERVER]);
    recovers_from_its_limit_and_keeps_serving(stage.ready());
}

#[test]
fn a_threaded_server() {
    needs!();
    recovers_from_its_limit_and_keeps_serving(Stage::fixture(&["server", "socket"]));
}

#[test]
fn ten_thousand_zombies_under_sleep_take_many_pauses() {
    needs!();
    let stage = Stage::sleep();
    stage.cgroup.set_pids_max(10_002).unwrap();
    let zombies = stage.leak(10_000);
    assert_eq!(zombies.len(), 10_000);
    let started = Instant::now();
    let outcome = collect_all(&stage.scratch.reaper(), stage.pid(), &zombies);
    let elapsed = started.elapsed();
    let (pauses, count) = (&outcome["pauses"], outcome["collected"].as_array().unwrap().len());
    let [longest, total]: [Duration; 2] = ["longest_pause", "total_pause"]
        .map(|field| serde_json::from_value(outcome[field].clone()).unwrap());
    println!(
        "{count} zombies in {elapsed:.2?}: {pauses} pauses, {total:.2?}, longest {longest:.2?}"
    );
    assert!(pauses.as_u64().unwrap() * 64 >= count as u64);
    wait_until("the PIDs to be free", || stage.cgroup.pids_figure("pids.current").unwrap() == 1);
    task::await_state(stage.pid(), 'S');
}

/// Starts `command` in runc, under a profile that kills for the `forbidden` calls, with zombies.
fn in_runc(command: &[&str], forbidden: &[&str], test: impl FnOnce(&Scratch, u32, &[u32])) {
    let (scratch, cgroup) = (Scratch::default(), Cgroup::new(Hierarchies::All, 500).unwrap());
    fixture(&scratch);
    let profile = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": forbidden, "action": "SCMP_ACT_KILL_PROCESS"}],
    });
    let runc = Runc::start(&cgroup, &scratch, command, Some(profile));
    assert_eq!(task::status_field(runc.pid(), "Seccomp"), "2");
    assert!(cgroup.pids_figure("pids.current").unwrap() > 0);
    let leak = || assert!(runc.exec(&["./fixture", "orphans", "200"]).status().unwrap().success());
    let zombies = task::zombies_from(runc.pid(), leak);
    assert_eq!(zombies.len(), 200);
    test(&scratch, runc.pid(), &zombies);
}

#[test]
fn sleep_in_runc_under_a_profile_that_kills_for_a_wait() {
    needs!("runc");
    in_runc(&["sleep", "600"], &["wait4", "waitid"], |scratch, adopter, zombies| {
        collect_all(&scratch.reaper(), adopter, zombies);
        task::await_state(adopter, 'S');
    });
}

#[test]
fn servers_in_runc_under_a_profile() {
    needs!("runc", "node", "python3");
    let threaded = ["./fixture", "server", "socket"];
    for server in [["node", "-e", NODE_SERVER], ["python3", "-c", PYTHON_SERVER], threaded] {
        in_runc(&server, &["ptrace", "mount"], |scratch, adopter, zombies| {
            wait_until("the server to listen", || is_listening(adopter));
            collect_under_load(scratch, adopter, zombies);
        });
    }
}

fn is_listening(pid: u32) -> bool {
    const ACCEPTS_CONNECTIONS: &str = " 00010000 ";
    std::fs::read_to_string(format!("/proc/{pid}/net/unix")).unwrap().contains(ACCEPTS_CONNECTIONS)
}
