//! A caller that waits for an end of file which an orphan holds back.

use reaper_tests::{Lab, container_id, needs};
use serde_json::json;

/// `caller` runs `command.sh`, and reads all of its output.
#[track_caller]
fn check(caller: &str, source: &str, command: &str, held: &str) {
    let lab = Lab::default();
    // As by default, the command's zombie comes of age before the orphan does.
    let daemon = lab.daemon_with(&["--zombie-grace", "300ms", "--orphan-grace", "2s"]);
    let (_, file) = caller.split_once(' ').unwrap();
    lab.scratch.write(file, source);
    lab.scratch.write("command.sh", command);
    let workload = lab.under_tini(&container_id(), caller);
    let expected = json!({
        "kind": "output-held", "severity": "warning", "summary": format!("~{held}"),
        "culprit": {"name": "tail", "pid": workload.process("tail").pid}, "reader": {"name": file},
        "fix": "~reaper run",
    });
    daemon.wait_for_log("output-held");
    let witnessed = lab.expect_only_finding(expected.clone());
    assert_eq!(witnessed["evidence"], "witnessed");
    assert!(!daemon.log().contains("unreaped"), "{}", daemon.log());
    drop(daemon);
    lab.configure("[observe]\norphan_grace = '1s'");
    assert_eq!(lab.expect_only_finding(expected)["id"], witnessed["id"]);
}

#[test]
fn a_pipe_that_python_reads() {
    needs!("python3", "tini");
    let source = "import subprocess; subprocess.check_output(['sh', 'command.sh'])";
    check("python3 caller.py", source, "tail -f /dev/null &", "stdout pipe");
}

#[test]
fn a_unix_socket_that_node_reads() {
    needs!("node", "tini");
    let source = "require('child_process').exec('sh command.sh', () => {})";
    check("node caller.js", source, "sh -c 'tail -f /dev/null &'", "stdout socket");
}

#[test]
fn only_stderr_is_left_to_a_daemon() {
    needs!("tini");
    let source = "answer=$(sh command.sh 2>&1); echo $answer";
    check("sh caller.sh", source, "setsid -f tail -f /dev/null >/dev/null", "stderr pipe");
}

#[test]
fn a_log_filter_waits_behind_a_finished_step() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("step.sh", "sleep 9000 &");
    let _workload = lab.under_tini(&container_id(), "sh step.sh | tee step.log");
    lab.expect_only_finding(json!({"kind": "output-held", "reader": {"name": "tee"}}));
}

#[test]
fn a_killed_commands_child_that_holds_its_output_is_one_finding() {
    needs!("tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    lab.scratch.write("step.sh", "sleep 9000 & kill -9 $$");
    let _workload = lab.under_tini(&container_id(), "sh step.sh | cat");
    lab.expect_only_finding(json!({
        "kind": "abandoned", "culprit": {"name": "step.sh"}, "reader": {"name": "cat"},
        "summary": "~waiting for the end of its output",
    }));
}

#[test]
fn a_reader_that_has_moved_on_and_a_log_filter_are_not_kept_waiting() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let moves_on =
        "kept = sp.Popen('sleep 9000 &', shell=True, stdout=sp.PIPE); kept.wait(); signal.pause()";
    let files = [("app.py", moves_on), ("ctl", "while echo LOG; do sleep 0.2; done &")];
    let _quiet = lab.image("tini -- sh -c 'app.py & ctl | cat >log'", &files);
    // This one's verdict takes as long, and it starts later.
    let control = lab.image("tini -- sh -c 'ctl | cat'", &[("ctl", "sleep 9000 &")]);
    lab.expect_only_finding(json!({"kind": "output-held", "cgroup": control.path()}));
}
