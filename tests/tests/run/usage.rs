//! Options, variables and mistakes.

use reaper_tests::{Solo, as_both_users, wait_until};

#[test]
fn mistakes_get_a_clear_error_and_their_own_status() {
    as_both_users(|solo| {
        for (call, status, complaint) in [
            ("reaper run -- no-such-program", 127, "cannot run \"no-such-program\": No such file"),
            ("reaper run -- ''", 127, "cannot run \"\""),
            ("reaper run -- ./prelude", 126, "Permission denied"),
            ("reaper run -- /", 126, "cannot run \"/\""),
            ("reaper run", 125, "<CMD>"),
            ("reaper run --timeout 5 echo ran", 125, "needs a unit"),
            ("reaper run --no-such-option echo ran", 125, "--no-such-option"),
            ("reaper run --allow /usr/bin/sccache echo ran", 125, "without its folder"),
            ("reaper run --report no/such/folder echo ran", 125, "cannot write the report"),
            ("reaper run --report /dev/full true", 125, "No space left"),
            ("REAPER_GRACE=soon reaper run echo ran", 125, "not a duration"),
        ] {
            let finished = solo.start(call).finish();
            assert_eq!((finished.code, &*finished.stdout), (Some(status), ""), "{call}");
            assert!(finished.stderr.contains(complaint), "{call}");
            solo.assert_empty();
        }
    });
}

#[test]
fn a_refused_fork_is_the_wrappers_own_failure() {
    as_both_users(|solo| {
        for (pids_max, status) in [(2, 125), (3, 125), (4, 0)] {
            wait_for_init_alone(solo);
            solo.cgroup.set_pids_max(pids_max).unwrap();
            let finished = solo.start("exec reaper run true").finish();
            assert_eq!(finished.code, Some(status));
            assert_eq!(finished.stderr.contains("cannot fork"), status == 125);
        }
    });
}

fn wait_for_init_alone(solo: &Solo) {
    let is_alone = || solo.cgroup.pids_figure("pids.current").unwrap() == 1;
    wait_until("the cgroup to hold only its init", is_alone);
}

#[test]
fn variables_set_options_and_flags_beat_them() {
    as_both_users(|solo| {
        solo.job("leave_sleep >/dev/null 2>&1");
        for (call, status) in [
            ("REAPER_GRACE=0 REAPER_FAIL_ON_LEAK=1 reaper run sh job.sh", 123),
            ("REAPER_GRACE=1h REAPER_FAIL_ON_LEAK=0 reaper run --grace 0 sh job.sh", 0),
            ("REAPER_TIMEOUT=50ms reaper run sleep 1000", 124),
            ("REAPER_TIMEOUT=1ms reaper run --timeout 0 sleep 0.1", 0),
            ("REAPER_ALLOW=x,sleep reaper run --fail-on-leak reaper run sh job.sh", 0),
        ] {
            assert_eq!(solo.start(call).finish().code, Some(status), "{call}");
        }
        assert_eq!(solo.living().len(), 1);
    });
}
