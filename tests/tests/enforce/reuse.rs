//! A PID changes hands between the plan and the signal. The daemon runs in the fixture's own
//! PID namespace, where `ns_last_pid` picks the next number.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use reaper_tests::{Workload, needs, wait_for, wait_until};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::held::Held;
use crate::stage::{Leak, Stage, abandon, action_from, assert_result, planned, text};

fn leak_beside_the_daemon(stage: &Stage, script: &str) -> (Leak, String) {
    stage.scratch.write("root.sh", script);
    let workload = stage.with_daemon_inside(&["tini", "--"], "sh owner.sh 'exec sh root.sh'; wait");
    Held::find(&workload, "worker");
    let leak = abandon(workload, "root.sh");
    (leak, text(&stage.finding("abandoned", |_| true)["id"]).into())
}

/// Ends the process, and gives its PID to a new `./name`.
fn replace(stage: &Stage, workload: &Workload, process: &Held, name: &str) -> Held {
    process.kill();
    let pid = process.ns_pid;
    wait_until("the PID to be free", || workload.processes().iter().all(|row| row.ns_pid != pid));
    stage.enter(
        workload,
        &format!("echo {} >/proc/sys/kernel/ns_last_pid; ./{name} 600 &", pid - 1),
    );
    let heir = || Held::all(workload, name).into_iter().find(|one| one.ns_pid == pid);
    wait_for("the PID's next owner", heir)
}

#[test]
fn while_the_person_reads_the_plan() {
    needs!("tini");
    let stage = Stage::new();
    let (leak, finding) = leak_beside_the_daemon(&stage, "./worker 600 & wait");
    let question = stage.ask(&finding);
    let worker = Held::find(&leak.workload, "worker");
    let heir = replace(&stage, &leak.workload, &leak.root, "innocent");
    assert_result(&question.answer("y\n"), "refused");
    [heir, worker].iter().for_each(Held::assert_alive);
}

#[test]
fn while_the_audit_record_is_written() {
    needs!("tini");
    let stage = Stage::new();
    let (leak, finding) = leak_beside_the_daemon(&stage, "./worker 600; exec ./keeper 600");
    let path = stage.scratch.join("audit.jsonl");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let mut options = File::options();
    let mut log =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    while log.write(&[b'\n'; 4096]).is_ok() {}

    let clean = stage.clean_command(&finding, &["--yes"]).spawn().unwrap();
    let descriptors = format!("/proc/{}/fd", Held::find(&leak.workload, "reaper").pid);
    wait_until("the daemon to be stuck on the full pipe", || {
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file == path))
    });
    let worker = Held::find(&leak.workload, "worker");
    let heir = replace(&stage, &leak.workload, &worker, "worker");
    while log.read(&mut [0; 4096]).is_ok() {}
    let action = action_from(clean);
    assert_result(&action, "done");
    assert!(planned(&action).contains(&heir.ns_pid));
    leak.root.assert_ended();
    heir.assert_alive();
}

#[test]
fn between_sigterm_and_sigkill() {
    needs!("tini");
    let stage = Stage::new();
    stage.configure("[enforce]\nterm_grace = \"4s\"");
    let script = "./keeper 600 & trap '' TERM; ./worker 600; exec ./helper 600";
    let (leak, finding) = leak_beside_the_daemon(&stage, script);
    let [keeper, worker] = ["keeper", "worker"].map(|name| Held::find(&leak.workload, name));
    let clean = stage.clean_command(&finding, &["--yes"]).spawn().unwrap();
    keeper.await_end();
    let heir = replace(&stage, &leak.workload, &worker, "worker");
    assert_result(&action_from(clean), "done");
    leak.root.assert_ended();
    heir.assert_alive();
    let story = stage.text(&["explain", &heir.ns_pid.to_string()]);
    assert!(story.contains("an earlier process that had the same PID"), "{story}");
}
