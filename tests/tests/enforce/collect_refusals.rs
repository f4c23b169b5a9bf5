//! Zombies that are never taken, and adopters that are never attached to.

use reaper_tests::{LEAK_A_ZOMBIE, Lab, Workload, container_id, needs, pids, text, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::collect::{collect, zombies_of};
use crate::outcomes::{assert_refused, assert_result};

#[track_caller]
fn assert_never(lab: &Lab, workload: &Workload, finding: &Value, words: &str) {
    let before = workload.zombies().len();
    assert_refused(&lab.clean(text(&finding["id"]), &["--yes", "--force"]), words);
    assert_eq!(workload.zombies().len(), before);
    assert_eq!(lab.records().len(), 0);
}

fn python_as_init(lab: &Lab, script: &str) -> Workload {
    lab.scratch.write("app.py", format!("import os, signal\n{script}\nsignal.pause()"));
    lab.workload(&container_id(), &["python3", "app.py"])
}

#[test]
fn a_parents_own_children() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let workload = python_as_init(&lab, "os.fork() or os._exit(42)");
    let own = lab.finding("unreaped-children", |_| true);
    assert_never(&lab, &workload, &own, "never takes them");

    lab.run_in(&workload, LEAK_A_ZOMBIE);
    assert_result(&collect(&lab, &zombies_of(&lab, workload.container.pid(), 1), &[]), "done");
    assert_eq!(workload.zombies().iter().map(|row| row.pid).collect::<Value>(), own["pids"]);
}

#[test]
fn unknown_parentage() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    let workload = python_as_init(&lab, "os.fork() or os._exit(42)");
    workload.find("app.py");
    wait_until("the zombie", || workload.zombies().len() == 1);
    let (own, adopter) = (workload.zombies()[0].pid, workload.container.pid());
    let _daemon = lab.quick_daemon();
    assert_never(&lab, &workload, &zombies_of(&lab, adopter, 1), "the adopter's own child");

    lab.run_in(&workload, LEAK_A_ZOMBIE);
    let action = collect(&lab, &zombies_of(&lab, adopter, 2), &["--force"]);
    assert_result(&action, "incomplete");
    assert_eq!((pids(&action["freed"]).len(), pids(&action["survivors"])), (1, vec![own]));
    assert_eq!(workload.zombies()[0].pid, own);
}

#[test]
fn a_hand_over() {
    needs!();
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    lab.scratch.write("runc", "sleep 0.1 &");
    let workload = lab.workload(&container_id(), &["sleep", "600"]);
    lab.run_in(&workload, "sh runc; :");
    assert_never(&lab, &workload, &zombies_of(&lab, workload.container.pid(), 1), "handed over");
}

#[test]
fn a_subreaper_needs_force() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let script = format!(
        "import ctypes, os, signal\nctypes.CDLL(None).prctl({}, 1, 0, 0, 0)\n\
         os.system({LEAK_A_ZOMBIE:?})\nsignal.pause()",
        libc::PR_SET_CHILD_SUBREAPER
    );
    lab.scratch.write("app.py", script);
    let workload = lab.under_tini(&container_id(), "python3 app.py");
    let adopter = workload.find("app.py");
    let finding = zombies_of(&lab, adopter.pid, 1);
    assert_refused(&lab.clean(text(&finding["id"]), &["--yes"]), "add --force");
    assert_result(&collect(&lab, &finding, &["--force"]), "done");
    assert_eq!(workload.zombies().len(), 0);
    adopter.assert_alive();
}

#[test]
fn an_adopter_seen_collecting_since_its_last_exec() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let script = format!(
        "signal.signal(signal.SIGUSR1, lambda *_: os.execv('keeper', ['./keeper', '600']))\n\
         os.system({LEAK_A_ZOMBIE:?}); os.wait(); os.system({LEAK_A_ZOMBIE:?})"
    );
    let workload = python_as_init(&lab, &script);
    let is_seen = |one: &Value| one["details"].to_string().contains("collects only some");
    let finding = lab.finding("unreaped-orphans", is_seen);
    assert_never(&lab, &workload, &finding, "has collected an adopted process itself");

    workload.find("app.py").signal(Signal::USR1);
    workload.find("keeper");
    assert_result(&collect(&lab, &finding, &[]), "done");
}

#[test]
fn runtimes_service_managers_and_inits() {
    needs!();
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    for (name, words) in
        [("conmon", "runtime"), ("systemd", "service manager"), ("dumb-init", "an init")]
    {
        lab.alias("/bin/sleep", name);
        let workload = lab.workload(&container_id(), &[&format!("./{name}"), "600"]);
        lab.run_in(&workload, LEAK_A_ZOMBIE);
        assert_never(&lab, &workload, &zombies_of(&lab, workload.container.pid(), 1), words);
    }
}

#[test]
fn the_init_of_reapers_own_namespace() {
    needs!();
    let lab = Lab::default().with_leaks();
    let workload = lab.with_daemon_inside(&[], "exec ./keeper 600");
    workload.find("keeper");
    lab.run_in(&workload, LEAK_A_ZOMBIE);
    assert_never(&lab, &workload, &zombies_of(&lab, 1, 1), "the host's init");
}

#[test]
fn a_stopped_adopter_or_a_log_that_cannot_be_written() {
    needs!();
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let workload = lab.workload(&container_id(), &["./keeper", "600"]);
    let adopter = workload.find("keeper");
    lab.run_in(&workload, LEAK_A_ZOMBIE);
    adopter.signal(Signal::STOP);
    let finding = zombies_of(&lab, adopter.pid, 1);
    assert_never(&lab, &workload, &finding, "the adopter is stopped");

    adopter.signal(Signal::CONT);
    std::fs::create_dir(lab.scratch.join("audit.jsonl")).unwrap();
    assert_result(&lab.clean(text(&finding["id"]), &["--yes"]), "failed");
    assert_eq!(workload.zombies().len(), 1);
}
