//! A PID changes hands between the plan and the signal. The daemon runs in the fixture's own
//! PID namespace, where `ns_last_pid` picks the next number.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use reaper_tests::{
    Lab, Leak, ProcessHandle, Workload, abandon, action_from, needs, text, wait_for, wait_until,
};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::outcomes::{assert_result, planned};

fn leak_beside_the_daemon(lab: &Lab, script: &str) -> (Leak, String) {
    lab.scratch.write("root.sh", script);
    let workload = lab.with_daemon_inside(&["tini", "--"], "sh owner.sh 'exec sh root.sh'; wait");
    workload.find("worker");
    let leak = abandon(workload, "root.sh");
    (leak, text(&lab.finding("abandoned", |_| true)["id"]).into())
}

/// Ends the process, and gives its PID to a new `./name`.
fn replace(lab: &Lab, workload: &Workload, process: &ProcessHandle, name: &str) -> ProcessHandle {
    process.kill();
    let pid = process.ns_pid;
    wait_until("the PID to be free", || workload.processes().iter().all(|row| row.ns_pid != pid));
    lab.run_in(
        workload,
        &format!("echo {} >/proc/sys/kernel/ns_last_pid; ./{name} 600 &", pid - 1),
    );
    let heir = || workload.find_all(name).into_iter().find(|one| one.ns_pid == pid);
    wait_for("the PID's next owner", heir)
}

#[test]
fn while_the_person_reads_the_plan() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let (leak, finding) = leak_beside_the_daemon(&lab, "./worker 600 & wait");
    let question = lab.ask(&finding);
    let worker = leak.workload.find("worker");
    let heir = replace(&lab, &leak.workload, &leak.root, "innocent");
    assert_result(&question.answer("y\n"), "refused");
    [heir, worker].iter().for_each(ProcessHandle::assert_alive);
}

#[test]
fn while_the_audit_record_is_written() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let (leak, finding) = leak_beside_the_daemon(&lab, "./worker 600; exec ./keeper 600");
    let path = lab.scratch.join("audit.jsonl");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let mut options = File::options();
    let mut log =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    while log.write(&[b'\n'; 4096]).is_ok() {}

    let clean = lab.clean_command(&finding, &["--yes"]).spawn().unwrap();
    let descriptors = format!("/proc/{}/fd", leak.workload.find("reaper").pid);
    wait_until("the daemon to be stuck on the full pipe", || {
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file == path))
    });
    let worker = leak.workload.find("worker");
    let heir = replace(&lab, &leak.workload, &worker, "worker");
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
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"4s\"");
    let script = "./keeper 600 & trap '' TERM; ./worker 600; exec ./helper 600";
    let (leak, finding) = leak_beside_the_daemon(&lab, script);
    let [keeper, worker] = ["keeper", "worker"].map(|name| leak.workload.find(name));
    let clean = lab.clean_command(&finding, &["--yes"]).spawn().unwrap();
    keeper.wait_for_end();
    let heir = replace(&lab, &leak.workload, &worker, "worker");
    assert_result(&action_from(clean), "done");
    leak.root.assert_ended();
    heir.assert_alive();
    let story = lab.text(&["explain", &heir.ns_pid.to_string()]);
    assert!(story.contains("an earlier process that had the same PID"), "{story}");
}
