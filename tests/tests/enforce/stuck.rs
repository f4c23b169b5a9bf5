//! A process that is stuck in the kernel holds up nothing, and changes no verdict on another.

use reaper_tests::{ProcessRow, Workload, needs, wait_for, wait_until};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::held::Held;
use crate::stage::{
    Stage, abandon, assert_listed, assert_refused, assert_result, await_log, pids, text,
};

const SERVE: &str = "setsid -f ./stuck serve; until [ -e serving ]; do sleep 0.05; done";

fn stage() -> Stage {
    let stage = Stage::new();
    stage.scratch.install("stuck-fixture", "stuck");
    stage
}

/// By `ps` alone, since its command line would not answer. Gives the server too.
fn await_stuck(stage: &Stage, workload: &Workload) -> (Held, Held) {
    stage.wait_for_file("waiting");
    let rows = || workload.cgroup.members().into_iter().filter_map(ProcessRow::read);
    let server = rows().filter(|row| row.comm == "stuck").min_by_key(|row| row.ns_pid).unwrap();
    let is_it = |row: &ProcessRow| row.comm == "stuck" && row.pid != server.pid && row.state == 'D';
    let stuck = wait_for("it to be stuck", || rows().find(is_it));
    (Held::of(stuck).unwrap(), Held::of(server).unwrap())
}

#[test]
fn a_name_that_cannot_be_read_is_unknown_until_it_can_and_others_are_read() {
    needs!("/dev/fuse", "python3", "tini");
    let stage = stage();
    stage.scratch.write("keep.py", "import signal; signal.pause()");
    let job = "until [ -e go ]; do sleep 0.05; done; exec ./stuck memory";
    let blocked = stage.under_tini(&stage.container_id(), &format!("{SERVE}; sh owner.sh '{job}'"));
    let owner = Held::find(&blocked, "owner.sh");
    stage.scratch.write("go", "");
    let (stuck, server) = await_stuck(&stage, &blocked);
    let neighbour = stage.owned("python3 keep.py & exec ./worker 600");
    let kept = Held::find(&neighbour, "keep.py");
    stage.enforce_ignoring("name = \"keep.py\"", &["name = \"worker\""]);
    let _daemon = stage.start();

    let leak = abandon(neighbour, "worker");
    assert_listed(&stage.last_record(&leak.workload), "spared", &kept, "the configuration ignores");
    owner.kill();
    let finding = stage.finding_in(&blocked, "abandoned", 1);
    assert_refused(
        &stage.clean(&finding, &["--yes", "--force"]),
        "name or its culprit's is unknown",
    );
    let notes = stage.json(&["status"])["notes"].to_string();
    assert!(notes.contains(&blocked.path().rsplit('/').next().unwrap()[..12]), "{notes}");

    server.kill();
    wait_until("its name to be read", || stage.clean(&finding, &["--yes"])["result"] == "done");
    stuck.assert_ended();
}

#[test]
fn a_member_that_is_stuck_in_exec_holds_up_neither_the_daemon_nor_the_action() {
    needs!("/dev/fuse", "tini");
    let stage = stage();
    let daemon = stage.start();
    let job = "(until [ -e go ]; do sleep 0.05; done; exec ./stuck exec) & ./keeper 600 & exec ./worker 600";
    let script = format!("{SERVE}; sh owner.sh '{job}'");
    let workload = stage.under_tini(&stage.container_id(), &script);
    let keeper = Held::find(&workload, "keeper");
    let leak = abandon(workload, "worker");
    stage.scratch.write("go", "");
    stage.wait_for_file("waiting");
    let finding = stage.finding_in(&leak.workload, "abandoned", 3);
    let action = stage.clean(&finding, &["--yes"]);
    assert_result(&action, "incomplete");
    assert_eq!(pids(&action["freed"]), [leak.root.pid, keeper.pid]);
    assert!(text(&action["survivors"][0]["reason"]).contains("D state"), "{action:#}");
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_pipe_in_place_of_the_configuration_is_refused_and_the_next_reload_works() {
    needs!();
    let stage = Stage::new();
    let (daemon, path) = (stage.start(), stage.scratch.join("reaper.toml"));
    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    daemon.signal(Signal::HUP);
    await_log(&daemon, "is a pipe");
    std::fs::remove_file(&path).unwrap();
    stage.configure("");
    daemon.signal(Signal::HUP);
    await_log(&daemon, "reloaded the configuration");
}

#[test]
fn explain_says_so_when_it_cannot_read_past_actions() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let leak = stage.leak("worker");
    assert_result(
        &stage.clean(&stage.finding_in(&leak.workload, "abandoned", 1), &["--yes"]),
        "done",
    );
    let explain = || stage.json(&["explain", &leak.root.pid.to_string()]);
    assert_eq!(explain()["actions"][0]["result"], "done");

    let path = stage.scratch.join("audit.jsonl");
    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    assert!(text(&explain()["notes"][0]).contains("Past actions are not shown"));
    assert!(stage.text(&["explain", &leak.root.pid.to_string()]).contains("not a regular file"));
}
