//! `reaper clean`: the plan, the question, `--force` and the exit codes.

use reaper_tests::{Lab, ProcessHandle, SHORT_GRACES, abandon, container_id, needs, pids, text};

use crate::outcomes::{assert_refused, assert_result, planned};

#[test]
fn only_a_yes_goes_ahead() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    for answer in ["", "\n", "n\n", "yes, but\n", "\u{fffd}\0y\n"] {
        assert_refused(&lab.ask(&finding).answer(answer), "not agreed to");
    }
    let dry = lab.clean(&finding, &["--dry-run", "--yes"]);
    assert_result(&dry, "dry-run");
    assert_eq!(planned(&dry), [leak.root.pid]);
    leak.root.assert_alive();
    assert_eq!(lab.records().len(), 0);

    let question = lab.ask(&finding);
    for words in [&format!("worker {}", leak.root.pid), "adopted by", "tini", "SIGKILL"] {
        assert!(question.plan.contains(words), "{}", question.plan);
    }
    assert_result(&question.answer(" Yes \n"), "done");
    leak.root.assert_ended();
    assert_refused(&lab.clean(&finding, &["--yes"]), "nothing is left");
}

#[test]
fn the_terminal_form_and_the_codes_for_mistakes() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    let dry = lab.text(&["clean", &finding, "--dry-run"]);
    assert!(dry.ends_with("Dry run: nothing was touched.\n"), "{dry}");
    let done = lab.text(&["clean", &finding, "-y"]);
    assert!(done.contains("Done: ended 1 process") && done.contains("cause is still"), "{done}");

    let unknown = lab.reaper(&["clean", "f-\u{1b}[2J", "--yes"]).output().unwrap();
    assert_eq!((unknown.status.code(), &unknown.stdout[..]), (Some(3), &b""[..]));
    let complaint = String::from_utf8(unknown.stderr).unwrap();
    assert!(complaint.contains("reaper status") && !complaint.contains('\u{1b}'), "{complaint}");
    assert_eq!(lab.reaper(&["clean"]).output().unwrap().status.code(), Some(2));
}

#[test]
fn a_tree_that_joins_the_finding_after_the_question_is_left() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let script = "sh owner.sh 'exec ./worker 600'; sh owner.sh 'exec ./keeper 600'";
    let first = abandon(lab.under_tini(&container_id(), script), "worker");
    let finding = lab.finding_id(&first.workload, "abandoned", 1);
    let question = lab.ask(&finding);
    let second = abandon(first.workload, "keeper");
    assert_eq!(lab.finding_id(&second.workload, "abandoned", 2), finding);
    assert_eq!(pids(&question.answer("y\n")["freed"]), [first.root.pid]);
    second.root.assert_alive();
}

#[test]
fn with_no_daemon_a_guess_needs_force() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let leak = abandon(lab.under_owner("setsid ./keeper 600 & exec ./worker 600"), "worker");
    let keeper = leak.workload.find("keeper");
    let status = lab.first_look(&SHORT_GRACES);
    let finding = &status["findings"][0];
    assert_eq!(finding["evidence"], "guessed", "{status:#}");
    assert_refused(&lab.clean(text(&finding["id"]), &["--yes"]), "add --force");
    leak.root.assert_alive();

    let action = lab.clean(text(&finding["id"]), &["--yes", "--force"]);
    assert_result(&action, "done");
    [leak.root, keeper].iter().for_each(ProcessHandle::assert_ended);
    let record = lab.last_record(&leak.workload);
    assert_eq!((&record["id"], &record["forced"]), (&action["id"], &true.into()));
}

#[test]
fn an_action_is_finished_though_its_caller_dies_and_the_daemon_is_told_to_stop() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"2s\"");
    let daemon = lab.quick_daemon();
    let leak = abandon(lab.under_owner("trap '' TERM; exec ./worker 600"), "worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    let mut caller = lab.clean_command(&finding, &["--yes"]).spawn().unwrap();
    daemon.wait_for_log("about to end 1 process");
    caller.kill().unwrap();
    caller.wait().unwrap();
    daemon.signal(rustix::process::Signal::TERM);
    assert_result(&lab.last_record(&leak.workload), "done");
    leak.root.assert_ended();
}

#[test]
fn an_ignore_entry_that_the_daemon_lacks_stops_it() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    let other = lab.scratch.write("other.toml", "[[ignore]]\nname = 'worker'");
    let flags = ["--yes", "--config", other.to_str().unwrap()];
    assert_refused(&lab.clean(&finding, &flags), "add it to the daemon's file");
    leak.root.assert_alive();
}

#[test]
fn an_ignore_entry_in_the_default_file_stops_it_until_the_daemon_has_it() {
    needs!("tini", "unshare");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    lab.scratch.write("edited.toml", "[[ignore]]\nname = 'worker'");
    let script = r#"mount -t tmpfs none /etc && mkdir /etc/reaper &&
                    cp edited.toml /etc/reaper/reaper.toml && exec "$@""#;
    let mut clean = lab.command(&["unshare", "--mount", "sh", "-c", script, "sh"]);
    clean.arg(lab.scratch.reaper()).args(["clean", &finding, "--yes"]);
    lab.confine(&mut clean);
    assert!(!clean.env_remove("REAPER_CONFIG").status().unwrap().success());
    let said = lab.scratch.read("workloads.log");
    assert!(said.contains("entry of /etc/reaper/reaper.toml") && said.contains("reload"), "{said}");
    leak.root.assert_alive();
}

#[test]
fn no_command_collects_without_a_plan() {
    needs!();
    let lab = Lab::default().with_leaks();
    for option in ["--call", "--check"] {
        let output = lab.reaper(&["collect-helper", option]).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
    }
}
