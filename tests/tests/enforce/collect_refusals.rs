//! Zombies that are never taken, and adopters that are never attached to.

use reaper_tests::{Workload, needs, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::collect::{collect, zombies_of};
use crate::held::Held;
use crate::stage::{Stage, assert_refused, assert_result, pids, text};

/// Leaves a child that exits a moment after its parent.
const LEAK_ONE: &str = "sh -c 'sleep 0.1 &'";

#[track_caller]
fn assert_never(stage: &Stage, workload: &Workload, finding: &Value, words: &str) {
    let before = workload.zombies().len();
    assert_refused(&stage.clean(text(&finding["id"]), &["--yes", "--force"]), words);
    assert_eq!(workload.zombies().len(), before);
    assert_eq!(stage.records().len(), 0);
}

fn python_as_init(stage: &Stage, script: &str) -> Workload {
    stage.scratch.write("app.py", format!("import os, signal\n{script}\nsignal.pause()"));
    stage.workload(&stage.container_id(), &["python3", "app.py"])
}

#[test]
fn a_parents_own_children() {
    needs!("python3");
    let stage = Stage::new();
    let _daemon = stage.start();
    let workload = python_as_init(&stage, "os.fork() or os._exit(42)");
    let own = stage.finding("unreaped-children", |_| true);
    assert_never(&stage, &workload, &own, "never takes them");

    stage.enter(&workload, LEAK_ONE);
    assert_result(&collect(&stage, &zombies_of(&stage, workload.container.pid(), 1), &[]), "done");
    assert_eq!(workload.zombies().iter().map(|row| row.pid).collect::<Value>(), own["pids"]);
}

#[test]
fn unknown_parentage() {
    needs!("python3");
    let stage = Stage::new();
    let workload = python_as_init(&stage, "os.fork() or os._exit(42)");
    Held::find(&workload, "app.py");
    wait_until("the zombie", || workload.zombies().len() == 1);
    let (own, adopter) = (workload.zombies()[0].pid, workload.container.pid());
    let _daemon = stage.start();
    assert_never(&stage, &workload, &zombies_of(&stage, adopter, 1), "the adopter's own child");

    stage.enter(&workload, LEAK_ONE);
    let action = collect(&stage, &zombies_of(&stage, adopter, 2), &["--force"]);
    assert_result(&action, "incomplete");
    assert_eq!((pids(&action["freed"]).len(), pids(&action["survivors"])), (1, vec![own]));
    assert_eq!(workload.zombies()[0].pid, own);
}

#[test]
fn a_hand_over() {
    needs!();
    let stage = Stage::new();
    let _daemon = stage.start();
    stage.scratch.write("runc", "sleep 0.1 &");
    let workload = stage.workload(&stage.container_id(), &["sleep", "600"]);
    stage.enter(&workload, "sh runc; :");
    assert_never(
        &stage,
        &workload,
        &zombies_of(&stage, workload.container.pid(), 1),
        "handed over",
    );
}

#[test]
fn a_subreaper_needs_force() {
    needs!("python3", "tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let script = format!(
        "import ctypes, os, signal\nctypes.CDLL(None).prctl({}, 1, 0, 0, 0)\n\
         os.system({LEAK_ONE:?})\nsignal.pause()",
        libc::PR_SET_CHILD_SUBREAPER
    );
    stage.scratch.write("app.py", script);
    let workload = stage.under_tini(&stage.container_id(), "python3 app.py");
    let adopter = Held::find(&workload, "app.py");
    let finding = zombies_of(&stage, adopter.pid, 1);
    assert_refused(&stage.clean(text(&finding["id"]), &["--yes"]), "add --force");
    assert_result(&collect(&stage, &finding, &["--force"]), "done");
    assert_eq!(workload.zombies().len(), 0);
    adopter.assert_alive();
}

#[test]
fn an_adopter_seen_collecting_since_its_last_exec() {
    needs!("python3");
    let stage = Stage::new();
    let _daemon = stage.start();
    let script = format!(
        "signal.signal(signal.SIGUSR1, lambda *_: os.execv('keeper', ['./keeper', '600']))\n\
         os.system({LEAK_ONE:?}); os.wait(); os.system({LEAK_ONE:?})"
    );
    let workload = python_as_init(&stage, &script);
    let is_seen = |one: &Value| one["details"].to_string().contains("collects only some");
    let finding = stage.finding("unreaped-orphans", is_seen);
    assert_never(&stage, &workload, &finding, "has collected an adopted process itself");

    Held::find(&workload, "app.py").signal(Signal::USR1);
    Held::find(&workload, "keeper");
    assert_result(&collect(&stage, &finding, &[]), "done");
}

#[test]
fn runtimes_service_managers_and_inits() {
    needs!();
    let stage = Stage::new();
    let _daemon = stage.start();
    for (name, words) in
        [("conmon", "runtime"), ("systemd", "service manager"), ("dumb-init", "an init")]
    {
        stage.alias("/bin/sleep", name);
        let workload = stage.workload(&stage.container_id(), &[&format!("./{name}"), "600"]);
        stage.enter(&workload, LEAK_ONE);
        assert_never(&stage, &workload, &zombies_of(&stage, workload.container.pid(), 1), words);
    }
}

#[test]
fn the_init_of_reapers_own_namespace() {
    needs!();
    let stage = Stage::new();
    let workload = stage.with_daemon_inside(&[], "exec ./keeper 600");
    Held::find(&workload, "keeper");
    stage.enter(&workload, LEAK_ONE);
    assert_never(&stage, &workload, &zombies_of(&stage, 1, 1), "the host's init");
}

#[test]
fn a_stopped_adopter_or_a_log_that_cannot_be_written() {
    needs!();
    let stage = Stage::new();
    let _daemon = stage.start();
    let workload = stage.workload(&stage.container_id(), &["./keeper", "600"]);
    let adopter = Held::find(&workload, "keeper");
    stage.enter(&workload, LEAK_ONE);
    adopter.signal(Signal::STOP);
    let finding = zombies_of(&stage, adopter.pid, 1);
    assert_never(&stage, &workload, &finding, "the adopter is stopped");

    adopter.signal(Signal::CONT);
    std::fs::create_dir(stage.scratch.join("audit.jsonl")).unwrap();
    assert_result(&stage.clean(text(&finding["id"]), &["--yes"]), "failed");
    assert_eq!(workload.zombies().len(), 1);
}
