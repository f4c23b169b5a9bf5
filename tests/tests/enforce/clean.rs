//! `reaper clean`: the plan, the question, `--force` and the exit codes.

use reaper_tests::needs;

use crate::held::Held;
use crate::stage::{
    GRACES, Stage, abandon, assert_refused, assert_result, await_log, pids, planned, text,
};

#[test]
fn only_a_yes_goes_ahead() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let leak = stage.leak("worker");
    let finding = stage.finding_in(&leak.workload, "abandoned", 1);
    for answer in ["", "\n", "n\n", "yes, but\n", "\u{fffd}\0y\n"] {
        assert_refused(&stage.ask(&finding).answer(answer), "not agreed to");
    }
    let dry = stage.clean(&finding, &["--dry-run", "--yes"]);
    assert_result(&dry, "dry-run");
    assert_eq!(planned(&dry), [leak.root.pid]);
    leak.root.assert_alive();
    assert_eq!(stage.records().len(), 0);

    let question = stage.ask(&finding);
    for words in [&format!("worker {}", leak.root.pid), "adopted by", "tini", "SIGKILL"] {
        assert!(question.plan.contains(words), "{}", question.plan);
    }
    assert_result(&question.answer(" Yes \n"), "done");
    leak.root.assert_ended();
    assert_refused(&stage.clean(&finding, &["--yes"]), "nothing is left");
}

#[test]
fn the_terminal_form_and_the_codes_for_mistakes() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let leak = stage.leak("worker");
    let finding = stage.finding_in(&leak.workload, "abandoned", 1);
    let dry = stage.text(&["clean", &finding, "--dry-run"]);
    assert!(dry.ends_with("Dry run: nothing was touched.\n"), "{dry}");
    let done = stage.text(&["clean", &finding, "-y"]);
    assert!(done.contains("Done: ended 1 process") && done.contains("cause is still"), "{done}");

    let unknown = stage.reaper(&["clean", "f-\u{1b}[2J", "--yes"]).output().unwrap();
    assert_eq!((unknown.status.code(), &unknown.stdout[..]), (Some(3), &b""[..]));
    let complaint = String::from_utf8(unknown.stderr).unwrap();
    assert!(complaint.contains("reaper status") && !complaint.contains('\u{1b}'), "{complaint}");
    assert_eq!(stage.reaper(&["clean"]).output().unwrap().status.code(), Some(2));
}

#[test]
fn a_tree_that_joins_the_finding_after_the_question_is_left() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let script = "sh owner.sh 'exec ./worker 600'; sh owner.sh 'exec ./keeper 600'";
    let first = abandon(stage.under_tini(&stage.container_id(), script), "worker");
    let finding = stage.finding_in(&first.workload, "abandoned", 1);
    let question = stage.ask(&finding);
    let second = abandon(first.workload, "keeper");
    assert_eq!(stage.finding_in(&second.workload, "abandoned", 2), finding);
    assert_eq!(pids(&question.answer("y\n")["freed"]), [first.root.pid]);
    second.root.assert_alive();
}

#[test]
fn with_no_daemon_a_guess_needs_force() {
    needs!("tini");
    let stage = Stage::new();
    let leak = abandon(stage.owned("setsid ./keeper 600 & exec ./worker 600"), "worker");
    let keeper = Held::find(&leak.workload, "keeper");
    let status = stage.json(&[&["status"], &GRACES[..]].concat());
    let finding = &status["findings"][0];
    assert_eq!(finding["evidence"], "guessed", "{status:#}");
    assert_refused(&stage.clean(text(&finding["id"]), &["--yes"]), "add --force");
    leak.root.assert_alive();

    let action = stage.clean(text(&finding["id"]), &["--yes", "--force"]);
    assert_result(&action, "done");
    [leak.root, keeper].iter().for_each(Held::assert_ended);
    let record = stage.last_record(&leak.workload);
    assert_eq!((&record["id"], &record["forced"]), (&action["id"], &true.into()));
}

#[test]
fn an_action_is_finished_though_its_caller_dies_and_the_daemon_is_told_to_stop() {
    needs!("tini");
    let stage = Stage::new();
    stage.configure("[enforce]\nterm_grace = \"2s\"");
    let daemon = stage.start();
    let leak = abandon(stage.owned("trap '' TERM; exec ./worker 600"), "worker");
    let finding = stage.finding_in(&leak.workload, "abandoned", 1);
    let mut caller = stage.clean_command(&finding, &["--yes"]).spawn().unwrap();
    await_log(&daemon, "about to end 1 process");
    caller.kill().unwrap();
    caller.wait().unwrap();
    daemon.signal(rustix::process::Signal::TERM);
    assert_result(&stage.last_record(&leak.workload), "done");
    leak.root.assert_ended();
}

#[test]
fn an_ignore_entry_that_the_daemon_lacks_stops_it() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let leak = stage.leak("worker");
    let finding = stage.finding_in(&leak.workload, "abandoned", 1);
    let other = stage.scratch.write("other.toml", "[[ignore]]\nname = 'worker'");
    let flags = ["--yes", "--config", other.to_str().unwrap()];
    assert_refused(&stage.clean(&finding, &flags), "add it to the daemon's file");
    leak.root.assert_alive();
}

#[test]
fn no_command_collects_without_a_plan() {
    needs!();
    let stage = Stage::new();
    for option in ["--call", "--check"] {
        let output = stage.reaper(&["collect-helper", option]).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
    }
}
