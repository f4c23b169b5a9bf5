//! Every member ends, whatever it does about it, and what cannot end is reported.

use reaper_tests::{
    Lab, SHORT_GRACES, Workload, abandon, action_from, container_id, drop_capabilities, needs,
    pids, procfs, text, wait_until,
};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde_json::Value;

use crate::outcomes::{assert_listed, assert_result, planned};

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
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    lab.scratch.write(
        "root.sh",
        "./keeper 600 & setsid ./worker 600 & (trap '' TERM; exec ./helper 600) & wait",
    );
    let leak = abandon(lab.under_owner("exec sh root.sh"), "root.sh");
    let members = ["keeper", "worker", "helper"].map(|name| leak.workload.find(name));
    members[0].signal(Signal::STOP);
    let finding = lab.finding_id(&leak.workload, "abandoned", 4);
    let action = lab.clean(&finding, &["--yes"]);
    let resolved = &lab.json(&["explain", &finding])["findings"][0];
    assert_eq!(resolved["count"], 4, "not what was left during the grace: {resolved:#}");
    assert_swept(&leak.workload, &action);
    assert_eq!(pids(&action["freed"]), planned(&action));
    for (member, signal) in members.iter().zip([None, Some("SIGTERM"), Some("SIGKILL")]) {
        member.assert_ended();
        let ended = &lab.json(&["explain", &member.pid.to_string()])["process"]["ended"];
        assert!(signal.is_none_or(|signal| ended["signal"] == signal), "{ended}");
    }
}

#[test]
fn a_stopped_member_gets_to_clean_up_and_the_action_ends_with_it() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"1h\"");
    let _daemon = lab.quick_daemon();
    let script = "trap 'sleep 0.3 && : >tidy; exit' TERM; ./worker 600 & wait";
    lab.scratch.write("root.sh", script);
    let leak = abandon(lab.under_owner("exec sh root.sh"), "root.sh");
    leak.workload.find("worker");
    leak.root.signal(Signal::STOP);
    procfs::wait_for_state(leak.root.pid, 'T');
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 2), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert!(lab.scratch.join("tidy").exists(), "its clean-up was cut short");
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
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"2s\"");
    let _daemon = lab.quick_daemon();
    lab.scratch.write("hydra.py", hydra);
    let leak = abandon(lab.under_owner("exec python3 hydra.py"), "hydra.py");
    lab.wait_for_file("ready");
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 1), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert!(lab.scratch.join("breeding").exists() && pids(&action["freed"]).len() > 1);
    // A listing can miss a chain that keeps changing its PID. The controller cannot.
    wait_until("two tasks", || leak.workload.cgroup.pids_figure("pids.current").unwrap() == 2);
}

#[test]
fn a_tree_of_hundreds_ends_in_one_action() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    lab.scratch.write("root.sh", "trap '' TERM; for n in $(seq 370); do ./worker 600 & done; wait");
    let leak = abandon(lab.under_owner("exec sh root.sh"), "root.sh");
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 371), &["--yes"]);
    assert_swept(&leak.workload, &action);
    assert_eq!(pids(&action["freed"]).len(), 371);
}

#[test]
fn without_ebpf_a_member_that_cannot_be_signalled_is_reported() {
    needs!("setpriv", "tini");
    let lab = Lab::default().with_leaks();
    let job = "setpriv --reuid 65534 ./keeper 600 & exec ./worker 600";
    lab.scratch.write("job.sh", job);
    // /proc proves an adoption only by the orphan's session.
    let workload = lab.under_tini(&container_id(), "setsid -w sh -c 'sh job.sh &'");
    let [root, keeper] = ["worker", "keeper"].map(|name| workload.find(name));
    let status = lab.first_look(&SHORT_GRACES);
    let mut clean = lab.clean_command(text(&status["findings"][0]["id"]), &["--yes", "--force"]);
    let lacking = [CapabilitySet::BPF, CapabilitySet::SYS_ADMIN, CapabilitySet::KILL];
    drop_capabilities(&mut clean, &lacking);
    let mut clean = clean.spawn().unwrap();
    if reaper_sandbox::poll(reaper_tests::PATIENCE, || clean.try_wait().unwrap()).is_none() {
        clean.kill().unwrap();
    }
    let action = action_from(clean);
    assert_result(&action, "incomplete");
    assert_listed(&action, "survivors", &keeper, "cannot be signalled");
    root.assert_ended();
}
