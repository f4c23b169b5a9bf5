//! Every member ends, whatever it does about it, and what cannot end is reported.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use reaper_tests::{ProcessRow, Workload, needs, wait_until};
use rustix::process::Signal;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;

use crate::held::Held;
use crate::stage::{
    GRACES, Stage, abandon, action_from, assert_listed, assert_result, pids, planned, text,
};

/// Only tini and the `sleep` that keeps the container up.
#[track_caller]
fn assert_swept(workload: &Workload, action: &Value) {
    assert_result(action, "done");
    let mut left = workload.processes();
    left.retain(|row| row.ns_pid > 2 && !row.is_zombie());
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn stopped_detached_and_stubborn_members_end() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    stage.scratch.write(
        "root.sh",
        "./keeper 600 & setsid ./worker 600 & (trap '' TERM; exec ./helper 600) & wait",
    );
    let leak = abandon(stage.owned("exec sh root.sh"), "root.sh");
    let members = ["keeper", "worker", "helper"].map(|name| Held::find(&leak.workload, name));
    members[0].signal(Signal::STOP);
    let finding = stage.finding_in(&leak.workload, "abandoned", 4);
    let action = stage.clean(&finding, &["--yes"]);
    let resolved = &stage.json(&["explain", &finding])["findings"][0];
    assert_eq!(resolved["count"], 4, "not what was left during the grace: {resolved:#}");
    assert_swept(&leak.workload, &action);
    assert_eq!(pids(&action["freed"]), planned(&action));
    for (member, signal) in members.iter().zip([None, Some("SIGTERM"), Some("SIGKILL")]) {
        member.assert_ended();
        let ended = &stage.json(&["explain", &member.pid.to_string()])["process"]["ended"];
        assert!(signal.is_none_or(|signal| ended["signal"] == signal), "{ended}");
    }
}

#[test]
fn a_stopped_member_gets_to_clean_up_and_the_action_ends_with_it() {
    needs!("tini");
    let stage = Stage::new();
    stage.configure("[enforce]\nterm_grace = \"1h\"");
    let _daemon = stage.start();
    let script = "trap 'sleep 0.3 && : >tidy; exit' TERM; ./worker 600 & wait";
    stage.scratch.write("root.sh", script);
    let leak = abandon(stage.owned("exec sh root.sh"), "root.sh");
    Held::find(&leak.workload, "worker");
    leak.root.signal(Signal::STOP);
    wait_until("the stop", || ProcessRow::read(leak.root.pid).unwrap().state == 'T');
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 2), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert!(stage.scratch.join("tidy").exists(), "its clean-up was cut short");
}

#[test]
fn members_that_fork_while_they_die_end() {
    needs!("python3", "tini");
    // On SIGTERM it detaches daemons without end, and starts a chain that forks and exits.
    let hydra = "
import os, signal, time
def breed(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        while os.fork() == 0: os.setsid()
        os._exit(0)
    open('breeding', 'w').close()
    while True:
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0: os.execv('worker', ['./worker', '600'])
            os._exit(0)
        os.wait(); time.sleep(0.005)
signal.signal(signal.SIGTERM, breed)
open('ready', 'w').close()
while True: signal.pause()";
    let stage = Stage::new();
    stage.configure("[enforce]\nterm_grace = \"2s\"");
    let _daemon = stage.start();
    stage.scratch.write("hydra.py", hydra);
    let leak = abandon(stage.owned("exec python3 hydra.py"), "hydra.py");
    stage.wait_for_file("ready");
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 1), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert!(stage.scratch.join("breeding").exists() && pids(&action["freed"]).len() > 1);
    // A listing can miss a chain that keeps changing its PID. The controller cannot.
    wait_until("two tasks", || leak.workload.cgroup.pids_figure("pids.current").unwrap() == 2);
}

#[test]
fn a_tree_of_hundreds_ends_in_one_action() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    stage
        .scratch
        .write("root.sh", "trap '' TERM; for n in $(seq 370); do ./worker 600 & done; wait");
    let leak = abandon(stage.owned("exec sh root.sh"), "root.sh");
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 371), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert_eq!(pids(&action["freed"]).len(), 371);
}

/// Only the v1 freezer holds a process against SIGKILL. Dropping it thaws the process.
struct Frozen(PathBuf, u32);

impl Frozen {
    fn hold(stage: &Stage, pid: u32) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (_, path) = own.lines().find_map(|line| line.split_once(":freezer:/")).unwrap();
        let name = stage.scope.directory().file_name().unwrap();
        let frozen = Self(Path::new("/sys/fs/cgroup/freezer").join(path).join(name), pid);
        fs::create_dir(&frozen.0).unwrap();
        fs::write(frozen.0.join("cgroup.procs"), pid.to_string()).unwrap();
        let state = frozen.0.join("freezer.state");
        wait_until("the freeze", || {
            fs::write(&state, "FROZEN").unwrap();
            fs::read_to_string(&state).unwrap() == "FROZEN\n"
        });
        frozen
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = fs::write(self.0.with_file_name("cgroup.procs"), self.1.to_string());
        let _ = fs::write(self.0.join("freezer.state"), "THAWED");
        reaper_sandbox::poll(reaper_tests::PATIENCE, || fs::remove_dir(&self.0).ok());
    }
}

#[test]
fn a_member_in_uninterruptible_sleep_is_reported() {
    needs!("tini", reaper_tests::V1_FREEZER);
    let stage = Stage::new();
    let daemon = stage.start();
    let leak = abandon(stage.owned("./keeper 600 & exec ./worker 600"), "worker");
    let keeper = Held::find(&leak.workload, "keeper");
    let frozen = Frozen::hold(&stage, keeper.pid);
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 2), &["--yes"]);
    assert_result(&action, "incomplete");
    assert_eq!(pids(&action["freed"]), [leak.root.pid]);
    assert_listed(&action, "survivors", &keeper, "D state");
    daemon.wait_for_metric("reaper_actions_total", &[("result", "incomplete")], 1);
    drop(frozen);
    keeper.await_end();
}

#[test]
fn without_ebpf_a_member_that_cannot_be_signalled_is_reported() {
    needs!("setpriv", "tini");
    let stage = Stage::new();
    let job = "setpriv --reuid 65534 ./keeper 600 & exec ./worker 600";
    stage.scratch.write("job.sh", job);
    // /proc proves an adoption only by the orphan's session.
    let workload = stage.under_tini(&stage.container_id(), "setsid -w sh -c 'sh job.sh &'");
    let [root, keeper] = ["worker", "keeper"].map(|name| Held::find(&workload, name));
    let status = stage.json(&[&["status"], &GRACES[..]].concat());
    let mut clean = stage.clean_command(text(&status["findings"][0]["id"]), &["--yes", "--force"]);
    let lacking = [CapabilitySet::BPF, CapabilitySet::SYS_ADMIN, CapabilitySet::KILL];
    // SAFETY: the hook only makes system calls.
    unsafe {
        clean.pre_exec(move || {
            Ok(lacking.into_iter().try_for_each(remove_capability_from_bounding_set)?)
        });
    }
    let mut clean = clean.spawn().unwrap();
    if reaper_sandbox::poll(reaper_tests::PATIENCE, || clean.try_wait().unwrap()).is_none() {
        clean.kill().unwrap();
    }
    let action = action_from(clean);
    assert_result(&action, "incomplete");
    assert_listed(&action, "survivors", &keeper, "cannot be signalled");
    root.assert_ended();
}
