//! A process that is stuck in the kernel holds up nothing, and changes no verdict on another.

use reaper_tests::{
    Lab, ProcessHandle, ProcessRow, Workload, abandon, container_id, needs, pids, text, wait_for,
    wait_until,
};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::outcomes::{assert_listed, assert_refused, assert_result};

const SERVE: &str = "setsid -f ./stuck serve; until [ -e serving ]; do sleep 0.05; done";

fn lab_with_fixture() -> Lab {
    let lab = Lab::default().with_leaks();
    lab.scratch.install("stuck-fixture", "stuck");
    lab
}

/// By `ps` alone, since its command line would not answer. Gives the server too.
fn await_stuck(lab: &Lab, workload: &Workload) -> (ProcessHandle, ProcessHandle) {
    lab.wait_for_file("waiting");
    let rows = || workload.cgroup.members().into_iter().filter_map(ProcessRow::read);
    let server = rows().filter(|row| row.comm == "stuck").min_by_key(|row| row.ns_pid).unwrap();
    let is_it = |row: &ProcessRow| row.comm == "stuck" && row.pid != server.pid && row.state == 'D';
    let stuck = wait_for("it to be stuck", || rows().find(is_it));
    (ProcessHandle::of(stuck).unwrap(), ProcessHandle::of(server).unwrap())
}

#[test]
fn a_name_that_cannot_be_read_is_unknown_until_it_can_and_others_are_read() {
    needs!("/dev/fuse", "python3", "tini");
    let lab = lab_with_fixture();
    lab.scratch.write("keep.py", "import signal; signal.pause()");
    let job = "until [ -e go ]; do sleep 0.05; done; exec ./stuck memory";
    let blocked = lab.under_tini(&container_id(), &format!("{SERVE}; sh owner.sh '{job}'"));
    let owner = blocked.find("owner.sh");
    lab.scratch.write("go", "");
    let (stuck, server) = await_stuck(&lab, &blocked);
    let neighbour = lab.under_owner("python3 keep.py & exec ./worker 600");
    let kept = neighbour.find("keep.py");
    lab.enforce_ignoring("name = \"keep.py\"", &["name = \"worker\""]);
    let _daemon = lab.quick_daemon();

    let leak = abandon(neighbour, "worker");
    assert_listed(&lab.last_record(&leak.workload), "spared", &kept, "the configuration ignores");
    owner.kill();
    let finding = lab.finding_id(&blocked, "abandoned", 1);
    assert_refused(
        &lab.clean(&finding, &["--yes", "--force"]),
        "names or its culprit's is unknown",
    );
    let notes = lab.json(&["status"])["notes"].to_string();
    assert!(notes.contains(&blocked.path().rsplit('/').next().unwrap()[..12]), "{notes}");

    server.kill();
    wait_until("its name to be read", || lab.clean(&finding, &["--yes"])["result"] == "done");
    stuck.assert_ended();
}

#[test]
fn a_member_that_is_stuck_in_exec_holds_up_neither_the_daemon_nor_the_action() {
    needs!("/dev/fuse", "tini");
    let lab = lab_with_fixture();
    let daemon = lab.quick_daemon();
    let job = "(until [ -e go ]; do sleep 0.05; done; exec ./stuck exec) & ./keeper 600 & exec ./worker 600";
    let script = format!("{SERVE}; sh owner.sh '{job}'");
    let workload = lab.under_tini(&container_id(), &script);
    let keeper = workload.find("keeper");
    let leak = abandon(workload, "worker");
    lab.scratch.write("go", "");
    lab.wait_for_file("waiting");
    let finding = lab.finding_id(&leak.workload, "abandoned", 3);
    let action = lab.clean(&finding, &["--yes"]);
    assert_result(&action, "incomplete");
    assert_eq!(pids(&action["freed"]), [leak.root.pid, keeper.pid]);
    assert!(text(&action["survivors"][0]["reason"]).contains("D state"), "{action:#}");
    daemon.wait_for_metric("reaper_actions_total", &[("result", "incomplete")], 1);
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_pipe_in_place_of_the_configuration_is_refused_and_the_next_reload_works() {
    needs!();
    let lab = Lab::default().with_leaks();
    let (daemon, path) = (lab.quick_daemon(), lab.scratch.join("reaper.toml"));
    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("is a pipe");
    std::fs::remove_file(&path).unwrap();
    lab.configure("");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded the configuration");
}

#[test]
fn explain_says_so_when_it_cannot_read_past_actions() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    assert_result(&lab.clean(&lab.finding_id(&leak.workload, "abandoned", 1), &["--yes"]), "done");
    let explain = || lab.json(&["explain", &leak.root.pid.to_string()]);
    assert_eq!(explain()["actions"][0]["result"], "done");

    let path = lab.scratch.join("audit.jsonl");
    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    assert!(text(&explain()["notes"][0]).contains("Past actions are not shown"));
    assert!(lab.text(&["explain", &leak.root.pid.to_string()]).contains("not a regular file"));
}
