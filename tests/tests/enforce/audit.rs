//! The audit log, and the answers to "who killed my process?".

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use reaper_tests::{Lab, abandon, container_id, needs, text};
use serde_json::Value;

use crate::outcomes::{assert_result, planned};

#[test]
fn the_record_and_its_evidence_are_there_before_the_first_signal() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[enforce]\nterm_grace = \"1h\"");
    let _daemon = lab.quick_daemon();
    let script = r#"trap 'read -r line <audit.jsonl; printf %s "$line" >seen; exit' TERM
        ./worker 600 & wait"#;
    lab.scratch.write("root.sh", script);
    let leak = abandon(lab.under_owner("exec sh root.sh --token=hunter2"), "root.sh");
    let finding = lab.finding_id(&leak.workload, "abandoned", 2);
    let action = lab.clean(&finding, &["--yes"]);

    let first: Value = serde_json::from_str(&lab.scratch.read("seen")).unwrap();
    assert_eq!(lab.records(), [first.clone(), action.clone()]);
    assert_eq!((&first["id"], planned(&first)), (&action["id"], planned(&action)));
    for (field, value) in [
        ("/result", "started"),
        ("/by", "hand (uid 0)"),
        ("/finding", &finding),
        ("/evidence", "witnessed"),
        ("/culprit/name", "owner.sh"),
        ("/trees/0/origin/cause", "parent-killed"),
        ("/trees/0/origin/signal", "SIGKILL"),
    ] {
        assert_eq!(first.pointer(field).unwrap(), value, "{field}");
    }
    assert!(!lab.scratch.read("audit.jsonl").contains("hunter2"));
    let mode = fs::metadata(lab.scratch.join("audit.jsonl")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn with_a_log_that_cannot_be_written_nothing_is_signalled() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    let finding = lab.finding_id(&leak.workload, "abandoned", 1);
    let log = lab.scratch.join("audit.jsonl");
    for (target, cause) in [("/dev/full", "No space left"), ("owner.sh/log", "Not a directory")] {
        symlink(target, &log).unwrap();
        let action = lab.clean(&finding, &["--yes", "--force"]);
        assert_result(&action, "failed");
        let error = text(&action["error"]);
        assert!(error.starts_with("nothing was touched") && error.contains(cause), "{error}");
        fs::remove_file(&log).unwrap();
    }
    leak.root.assert_alive();

    // A disk that filled in the middle of a record costs only that record.
    fs::write(&log, "{\"schema\":1,\"id\":\"a-").unwrap();
    let action = lab.clean(&finding, &["--yes"]);
    let first = lab.scratch.read("audit.jsonl").lines().nth(1).map(serde_json::from_str::<Value>);
    assert_eq!(first.unwrap().unwrap()["id"], action["id"]);
}

#[test]
fn explain_says_who_killed_a_process_with_any_daemon_or_none() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner("./keeper 600 & exec ./worker 600");
    let member = workload.find("keeper").pid.to_string();
    let leak = abandon(workload, "worker");
    let action = lab.last_record(&leak.workload);
    let explains = || {
        let story = lab.text(&["explain", &member]);
        for words in ["reaper terminate by rule 1", text(&action["id"]), "parent owner.sh"] {
            assert!(story.contains(words), "{story}");
        }
        assert!(!story.contains("earlier process"), "{story}");
    };
    explains();
    let ended = &lab.json(&["explain", &member])["process"]["ended"];
    assert_eq!(ended["sender"]["pid"], daemon.process.id(), "{ended}");
    drop(daemon);
    explains();
    let _daemon = lab.quick_daemon();
    explains();

    fs::rename(lab.scratch.join("audit.jsonl"), lab.scratch.join("audit.jsonl.1")).unwrap();
    lab.act_on_canary();
    explains();
    for id in ["id", "finding"] {
        assert_eq!(lab.json(&["explain", text(&action[id])])["actions"][0], action);
    }
}

#[test]
fn cleaning_does_not_hide_the_leak() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let watch = lab.watch(&[]);
    let script = "for n in 1 2; do sh owner.sh 'exec ./worker 600'; done";
    let first = abandon(lab.under_tini(&container_id(), script), "worker");
    let labels = [("cgroup", first.workload.path()), ("action", "terminate"), ("result", "done")];
    daemon.wait_for_metric("reaper_actions_total", &labels, 1);
    first.workload.find("worker");
    first.workload.find("owner.sh").kill();
    daemon.wait_for_metric("reaper_actions_total", &labels, 2);

    let last = lab.records().pop().unwrap();
    let finding = &lab.json(&["explain", text(&last["finding"])])["findings"][0];
    assert_eq!(finding["resolved"]["reason"], "cleaned", "{finding:#}");
    let history = finding["history"].as_array().unwrap().iter().map(text);
    assert_eq!(history.filter(|line| line.contains("done: ended 1 process")).count(), 2);
    watch.wait_for("action", |event| event["action"] == last);
    assert!(daemon.log().contains(text(&last["id"])));
}

/// Fields may have been added since the sample was written, but none of its own may be lost.
#[track_caller]
fn assert_holds(read: &Value, written: &Value) {
    match (read, written) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_holds(read.get(name).expect(name), field))
        }
        (Value::Array(read), Value::Array(written)) if read.len() == written.len() => {
            read.iter().zip(written).for_each(|(read, written)| assert_holds(read, written))
        }
        _ => assert_eq!(read, written),
    }
}

#[test]
fn a_log_of_schema_1_opens_whole() {
    needs!();
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let mut results = Vec::new();
    for line in include_str!("audit-schema-1.jsonl").lines() {
        lab.scratch.write("audit.jsonl", line);
        let written: Value = serde_json::from_str(line).unwrap();
        let id = text(&written["id"]);
        assert_holds(&lab.json(&["explain", id])["actions"][0], &written);
        assert!(lab.text(&["explain", id]).contains(text(&written["finding"])));
        results.push(format!("{} {}", text(&written["action"]), text(&written["result"])));
    }
    let of_trees =
        ["dry-run", "started", "done", "incomplete"].map(|one| format!("terminate {one}"));
    assert_eq!(results[..4], of_trees);
    assert_eq!(results[4..], ["collect done", "collect incomplete"]);
}
