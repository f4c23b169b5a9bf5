//! `reaper history`, and `reaper explain` of what is over.

use reaper_tests::{Lab, assert_fits, needs, text, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

fn ids(history: &Value) -> Vec<&str> {
    history["findings"].as_array().unwrap().iter().map(|finding| text(&finding["id"])).collect()
}

#[test]
fn it_outlasts_the_workload_and_the_daemon() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let daemon = lab.daemon();
    let leak =
        reaper_tests::abandon(lab.under_owner_in("web.service", "exec ./worker 600"), "worker");
    let (id, cgroup) =
        (lab.finding_id(&leak.workload, "abandoned", 1), leak.workload.path().to_owned());
    assert_fits(
        &lab.json(&["history"]),
        json!({"source": "daemon", "findings": [{"resolved": null}]}),
    );
    drop(leak);
    wait_until("it to resolve", || lab.json(&["status"])["resolved"][0]["id"] == id);

    let check = |source: &str| {
        for target in [&cgroup, "web", "web.service"] {
            let finding = json!({"id": id, "culprit": {"name": "owner.sh"}, "resolved": {"reason": "restarted"}});
            let deaths = [json!({"process": {"name": "owner.sh"}})];
            let expected =
                json!({"schema": 1, "source": source, "findings": [finding], "deaths": deaths});
            assert_fits(&lab.json(&["history", target]), expected);
        }
        assert_eq!(ids(&lab.json(&["history", "another"])), [""; 0]);
        assert_eq!(ids(&lab.json(&["history", "--since", "1h"])), [&id]);
        assert_eq!(ids(&lab.json(&["history", "--since", "0"])), [""; 0]);
        for shown in [lab.text(&["history"]), lab.text(&["explain", &id])] {
            let words = ["RESOLVED", "owner.sh > worker", "SIGKILL", "reaper run"];
            assert!(words.iter().all(|word| shown.contains(word)), "{shown}");
            assert_eq!(shown.matches(&id).count(), 1, "{shown}");
        }
    };
    check("daemon");
    daemon.stop(Signal::TERM);
    check("snapshot");
}

#[test]
fn it_honours_cgroup_with_and_without_a_daemon() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let daemon = lab.daemon();
    let leaks = ["ours", "theirs"].map(|name| {
        let leak = reaper_tests::abandon(lab.under_owner_in(name, "exec ./worker 600"), "worker");
        (lab.finding_id(&leak.workload, "abandoned", 1), leak)
    });
    let [(own_id, own), (other_id, _)] = &leaks;
    assert_eq!(lab.clean(other_id, &["--yes"])["result"], "done");
    let scope = own.workload.cgroup.directory().to_str().unwrap();
    let check = || {
        assert_eq!(ids(&lab.json(&["history", "--cgroup", scope])), [own_id]);
        let other = lab.reaper(&["explain", other_id, "--cgroup", scope]).output().unwrap();
        assert_eq!(other.status.code(), Some(3), "{other:?}");
    };
    check();
    daemon.stop(Signal::TERM);
    check();
    let shown = lab.text(&["history"]);
    assert!(shown.contains("No daemon has seen it end") && !shown.contains("OPEN"), "{shown}");

    // The kernel names only a cgroup that has processes.
    let empty = lab.scope.child("empty").unwrap();
    assert_eq!(
        ids(&lab.json(&["history", "--cgroup", empty.directory().to_str().unwrap()])),
        [""; 0]
    );

    // The folder now has entries from beyond this daemon's scope.
    let _narrow = lab.daemon_with(&["--cgroup", scope]);
    assert!(!ids(&lab.json(&["history", "--cgroup", scope])).contains(&other_id.as_str()));
}

#[test]
fn it_has_actions_that_the_audit_log_has_lost_and_those_taken_with_no_daemon() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let daemon = lab.daemon();
    let first = lab.leak("worker");
    let by_daemon = lab.clean(&lab.finding_id(&first.workload, "abandoned", 1), &["--yes"]);
    daemon.stop(Signal::TERM);
    std::fs::remove_file(lab.scratch.join("audit.jsonl")).unwrap();

    let _second = lab.under_tini("alone", "x=$(./helper 600 & echo hi)");
    let held = reaper_tests::wait_for("held output", || {
        let findings = lab.first_look(&["--orphan-grace", "0"])["findings"].as_array()?.clone();
        findings.into_iter().find(|finding| finding["kind"] == "output-held")
    });
    let alone = lab.clean(text(&held["id"]), &["--yes", "--force"]);
    assert_eq!(lab.json(&["history"])["actions"], json!([alone, by_daemon]));
    assert!(lab.text(&["explain", text(&by_daemon["id"])]).contains("ended 1 process"));
}

#[test]
fn with_no_folder_it_says_so() {
    needs!();
    assert!(Lab::default().text(&["history"]).contains("There is no history in"));
}
