//! What is allowed to stay, and what cannot be ended. The wrapper says so and does not wait.

use reaper_tests::{Solo, User, as_both_users, needs, wait_until};
use rustix::process::Signal;

use crate::shapes::QUICK;

const DAEMON: &str = ". ./prelude; leave_sleep; : >serving; wait";

fn living_names(solo: &Solo) -> Vec<String> {
    solo.living().into_iter().map(|row| row.comm).collect()
}

#[test]
fn an_allowed_daemon_and_its_worker_stay_with_no_wait_and_no_word() {
    as_both_users(|solo| {
        solo.scratch.write("daemon.sh", DAEMON);
        let job = "setsid sh daemon.sh >/dev/null 2>&1 & await test -e serving";
        let finished = solo.wrap("--grace 1h --fail-on-leak --allow x,daemon.sh", job).finish();
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
        assert_eq!(living_names(solo), ["sh", "sleep"]);
        assert_eq!(solo.report()["leaked"], serde_json::json!([]));
        assert_eq!(solo.report()["allowed"][0]["name"], "daemon.sh");
    });
}

#[test]
fn an_allowed_holder_is_reported_while_the_rest_is_ended() {
    as_both_users(|solo| {
        let job = r#"ln -s "$(command -v sleep)" a-very-long-build-daemon; leave_sleep
                     (a-very-long-build-daemon 1000 & await is_named $! a-very-long-bui
                      : >serving; wait) & await test -e serving"#;
        let mut run = solo.wrap("--grace 0 --allow a-very-long-build-daemon", job);
        assert_eq!(run.wait(), Some(0));
        run.stderr.wait_for_text("still holds the output: allowed, left running");
        assert!(!run.stdout.has_ended());
        assert_eq!(living_names(solo), ["a-very-long-bui"]);
        assert_eq!(solo.report()["allowed"][0]["held_output"], true);
    });
}

#[test]
fn the_command_itself_is_never_allowed() {
    as_both_users(|solo| {
        let run = solo.start("exec reaper run --allow sleep --timeout 100ms -- sleep 1000");
        assert_eq!(run.finish().code, Some(124));
        solo.assert_empty();
    });
}

#[test]
fn a_holder_that_may_not_be_signalled_is_reported() {
    as_both_users(|solo| {
        // The leftover changes its user, as under sudo, and the wrapper lacks CAP_KILL.
        let user = match solo.user {
            User::Root => "",
            User::Nobody => "--reuid=65534 --inh-caps=+setuid --ambient-caps=+setuid",
        };
        solo.job("leave_sleep setpriv --reuid=65533");
        let wrapper = format!("reaper run {QUICK} --fail-on-leak --report report.json sh job.sh");
        let script = format!("exec setpriv --bounding-set=-kill {user} {wrapper}");
        let mut run = solo.start_as(User::Root, &script);
        assert_eq!(run.wait(), Some(123));
        run.stderr.wait_for_text("the output: still running, not permitted to signal it");
        assert_eq!(solo.report()["leaked"][0]["outcome"], "refused");
        assert_eq!(solo.report()["all_ended"], false);
    });
}

#[test]
fn a_process_that_outlasts_sigkill_is_reported() {
    needs!("setpriv", "unshare", "nsenter");
    let solo = Solo::for_scripts(User::Root);
    // A namespace's init cannot finish dying while a stopped outsider holds one of its zombies.
    let job = "unshare --pid --fork tail -f /dev/null & await test -e blocked";
    let run = solo.wrap(QUICK, job);
    let unshare = solo.process("unshare");
    let entry = format!("/proc/{}/ns/pid_for_children", unshare.ns_pid);
    let outsider = solo.start(&format!(
        "await sh -c '[ -e {entry} -a ! {entry} -ef /proc/self/ns/pid ]'
         exec nsenter --pid={entry} sh -c 'echo entered; exec sleep 1000'"
    ));
    outsider.stdout.wait_for_text("entered");
    outsider.signal(Signal::STOP);
    wait_until("the outsider to stop", || solo.living().iter().any(|row| row.state == 'T'));
    solo.scratch.write("blocked", "");

    let finished = run.finish();
    assert_eq!(finished.code, Some(0));
    assert!(finished.stderr.contains("still running after SIGKILL"));
    assert_eq!(solo.report()["all_ended"], false);
}

#[test]
fn an_allowed_script_is_known_by_each_of_its_names_whenever_it_sets_a_title() {
    needs!("perl");
    let solo = Solo::for_scripts(User::Root);
    solo.scratch.write("keep.pl", "$0 = 'worker: idle'; open F, '>titled'; sleep 600");
    for name in ["keep.pl", "perl", "'worker: *'"] {
        let job = "perl keep.pl >/dev/null 2>&1 & await test -e titled; rm titled; leave_sleep";
        solo.wrap(&format!("{QUICK} --allow {name}"), job).wait();
        let (allowed, leaked) = (&solo.report()["allowed"], &solo.report()["leaked"]);
        assert_eq!(
            (allowed.as_array().unwrap().len(), &leaked[0]["name"]),
            (1, &"sleep".into()),
            "{name}: {allowed}"
        );
        assert!(!allowed.to_string().contains("worker"), "{allowed}");
    }
}

#[test]
fn what_an_allowed_process_has_detached_stays_and_an_older_orphan_does_not() {
    as_both_users(|solo| {
        let daemon = "exec >/dev/null 2>&1; setsid -f tail -f /dev/null; : >serving; sleep 1000; :";
        solo.scratch.write("daemon.sh", daemon);
        // Start times are known to a hundredth of a second.
        let job = "(leave_sleep); sleep 0.02; sh daemon.sh & await test -e serving";
        solo.wrap(&format!("{QUICK} --allow daemon.sh"), job).wait();
        wait_until("what stays", || living_names(solo) == ["sh", "tail", "sleep"]);
        assert_eq!(solo.report()["leaked"][0]["name"], "sleep");
    });
}

#[test]
fn a_timeout_fires_beside_a_process_that_is_stuck_on_its_memory_or_in_exec() {
    needs!("/dev/fuse");
    for how in ["memory", "exec"] {
        let solo = Solo::for_scripts(User::Root);
        solo.scratch.install("stuck-fixture", "stuck");
        solo.job(&format!("trap ': >ended; exit' TERM; ./stuck {how} & wait"));
        let _run = solo.start(
            "setsid -f ./stuck serve; until [ -e serving ]; do sleep 0.05; done
             exec reaper run --timeout 3s -- sh job.sh",
        );
        ["waiting", "ended"].iter().for_each(|file| solo.scratch.wait_for_file(file));
    }
}

#[test]
fn what_an_allowed_process_has_detached_stays_under_the_jobs_own_subreaper() {
    needs!("tini");
    let solo = Solo::for_scripts(User::Root);
    let daemon = "exec >/dev/null 2>&1; setsid -f tail -f /dev/null; : >serving; sleep 1000; :";
    solo.scratch.write("daemon.sh", daemon);
    let job = "tini -s -- sh -c 'sh daemon.sh; :' >/dev/null 2>&1 & await test -e serving";
    solo.wrap(&format!("{QUICK} --allow daemon.sh"), job).wait();
    wait_until("what stays", || living_names(&solo) == ["sh", "tail", "sleep"]);
}
