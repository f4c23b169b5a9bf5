//! What the wrapper says about a leak, and the options that act on it.

use reaper_tests::as_both_users;
use serde_json::json;

use crate::shapes::QUICK;

#[test]
fn a_holder_of_the_output_is_named_and_the_caller_gets_everything_and_eof() {
    as_both_users(|solo| {
        let job = "(leave_sleep setsid; echo $! >leak.pid); seq 50000";
        let finished = solo.wrap("--grace 0", job).finish();
        assert_eq!(finished.stdout, (1..=50_000).map(|n| format!("{n}\n")).collect::<String>());
        let pid = solo.scratch.wait_for_pid("leak.pid");
        let lines: Vec<_> = finished.stderr.lines().collect();
        assert_eq!(lines[0], "reaper run: job.sh ended, leaving 1 process");
        assert!(lines[1].starts_with(&format!("  sleep (PID {pid}), started ")));
        assert!(lines[1].ends_with("job.sh, held the output: ended by SIGTERM"));
        assert_eq!(lines.len(), 2);
    });
}

#[test]
fn the_json_gives_lineage_through_parents_that_have_exited() {
    as_both_users(|solo| {
        let helper = ". ./prelude; leave_sleep env --ignore-signal=TERM >/dev/null 2>&1
                      echo $! >leak.pid; sleep $1";
        solo.scratch.write("helper.sh", helper);
        // A parent is known only if a look fell in its life, which takes longer under load.
        let was_seen = ["0.5", "3", "12"].into_iter().any(|seconds| {
            solo.wrap(QUICK, &format!("sh helper.sh {seconds} SECRET; exit 5")).finish();
            solo.report()["leaked"][0]["lineage_complete"] == true
        });
        assert!(was_seen);
        let pid = solo.scratch.wait_for_pid("leak.pid");
        let expected = json!({
            "schema": 1, "exit_code": 5, "timed_out": false,
            "leaked": [{
                "pid": pid, "name": "sleep", "held_output": false, "outcome": "killed",
                "lineage": ["job.sh", "helper.sh", "sleep"], "lineage_complete": true,
            }],
            "unlisted": 0, "allowed": [], "all_ended": true,
        });
        assert_eq!(solo.report(), expected);
    });
}

#[test]
fn a_process_whose_main_thread_exited_is_seen_to_hold_the_output() {
    as_both_users(|solo| {
        solo.wrap(QUICK, "run-fixture main-thread-exits & await is_in_state $! Z").finish();
        assert_eq!(solo.report()["leaked"][0]["held_output"], true);
    });
}

#[test]
fn fail_on_leak_changes_only_a_success_that_leaked() {
    as_both_users(|solo| {
        for (job, status) in [("leave_sleep", 123), ("leave_sleep; exit 4", 4), ("exit 0", 0)] {
            assert_eq!(solo.wrap("--grace 0 --fail-on-leak", job).finish().code, Some(status));
            assert_eq!(solo.report()["exit_code"], status);
        }
    });
}

#[test]
fn hostile_names_stay_text_and_arguments_stay_out() {
    as_both_users(|solo| {
        let job = r#"name=$(printf 'a) Z 1\033[2J\n\377'); ln -s "$(command -v sleep)" "$name"
                     "./$name" 31337 & await is_named $! "$name""#;
        let stderr = solo.wrap(QUICK, job).finish().stderr;
        assert_eq!(solo.report()["leaked"][0]["name"], r"a) Z 1\x1b[2J\x0a\xff");
        assert!(stderr.contains(r"a) Z 1\x1b[2J\x0a\xff (PID"));
        assert!(!(stderr + &solo.scratch.read("report.json")).contains("31337"));
        solo.assert_empty();
    });
}

#[test]
fn a_leak_larger_than_the_descriptor_limit_and_the_list_is_ended_and_counted() {
    as_both_users(|solo| {
        solo.cgroup.set_pids_max(1200).unwrap();
        solo.job("mkfifo never; for _ in $(seq 1050); do read _ <never & done");
        let script = "ulimit -n 32; exec reaper run --grace 0 --report report.json sh job.sh";
        let stderr = solo.start(script).finish().stderr;
        assert!(stderr.contains("leaving 1050 processes") && stderr.lines().count() <= 12);
        assert_eq!(solo.report()["leaked"].as_array().unwrap().len(), 1000);
        assert_eq!(solo.report()["unlisted"], 50);
        solo.assert_empty();
    });
}

#[test]
fn the_report_is_written_even_if_the_job_deleted_the_file() {
    as_both_users(|solo| {
        solo.wrap("", "rm report.json; exit 6").finish();
        assert_eq!(solo.report()["exit_code"], 6);
    });
}
