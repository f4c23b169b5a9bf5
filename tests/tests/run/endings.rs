//! However the run ends, nothing is left.

use reaper_tests::{ProcessRow, Run, Solo, as_both_users, signal, wait_until};
use rustix::process::Signal;

use crate::shapes::{QUICK, every_leak};

fn start_leaking(solo: &Solo) -> Run {
    let run = solo.wrap(QUICK, &(every_leak() + "stay"));
    solo.scratch.wait_for_file("ready");
    run
}

#[test]
fn after_a_success_or_a_failure() {
    as_both_users(|solo| {
        for status in [0, 7] {
            let run = solo.wrap(QUICK, &format!("{}exit {status}", every_leak()));
            assert_eq!(run.finish().code, Some(status));
            solo.assert_empty();
        }
    });
}

#[test]
fn after_a_timeout() {
    as_both_users(|solo| {
        let job = every_leak() + "trap '' TERM; stay";
        // On a loaded machine the time may be up before the leaks are in place.
        let in_time = [1, 4, 16].into_iter().any(|seconds| {
            let finished = solo.wrap(&format!("{QUICK} --timeout {seconds}s"), &job).finish();
            assert_eq!(finished.code, Some(124));
            assert!(finished.stderr.contains(&format!("timed out after {seconds}s")));
            assert_eq!(solo.report()["timed_out"], true);
            solo.assert_empty();
            solo.scratch.join("ready").exists()
        });
        assert!(in_time);
    });
}

#[test]
fn after_sigint_sigterm_or_sighup() {
    as_both_users(|solo| {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            let run = start_leaking(solo);
            run.signal(signal);
            assert_eq!(run.finish().code, Some(128 + signal.as_raw()));
            solo.assert_empty();
        }
    });
}

#[test]
fn after_a_signal_that_the_command_ignores() {
    as_both_users(|solo| {
        for (signal, name) in [(Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")] {
            let run = solo.wrap(QUICK, "trap '' TERM HUP; leave_sleep setsid; stay");
            solo.scratch.wait_for_file("ready");
            run.signal(signal);
            let finished = run.finish();
            assert_eq!(finished.code, Some(137));
            assert!(finished.stderr.contains(&format!("still running 200ms after {name}")));
            solo.assert_empty();
        }
    });
}

#[test]
fn after_sigkill_of_the_wrapper_alone_or_with_its_group() {
    for kill in [Run::signal, Run::signal_group] {
        as_both_users(|solo| {
            let run = start_leaking(solo);
            kill(&run, Signal::KILL);
            assert_eq!(run.finish().code, None);
            wait_until("the keeper to exit", || solo.living().is_empty());
            let zombies: Vec<_> = solo.processes().into_iter().map(|row| row.comm).collect();
            assert_eq!(zombies, ["run-keeper"]);
            assert_eq!(solo.report()["all_ended"], true);
        });
    }
}

#[test]
fn after_sigkill_of_the_keeper() {
    as_both_users(|solo| {
        let run = start_leaking(solo);
        signal(solo.process("run-keeper").pid, Signal::KILL);
        let finished = run.finish();
        assert_eq!(finished.code, Some(125));
        assert!(finished.stderr.contains("run-keeper was killed"));
        solo.assert_empty();
    });
}

#[test]
fn a_process_that_keeps_changing_its_pid_is_caught() {
    as_both_users(|solo| {
        let finished = solo.wrap(QUICK, "run-fixture hop; run-fixture hop").finish();
        assert_eq!(finished.code, Some(0));
        assert_eq!(solo.report()["all_ended"], true);
        solo.assert_empty();
    });
}

#[test]
fn a_job_that_has_used_up_the_pid_limit_is_ended() {
    as_both_users(|solo| {
        solo.cgroup.set_pids_max(60).unwrap();
        let job = "trap '' TERM; (while :; do sleep 1000 & done) 2>/dev/null; exit 0";
        assert_eq!(solo.wrap(QUICK, job).finish().code, Some(0));
        assert!(solo.cgroup.pids_figure("pids.events").unwrap() > 0);
        solo.assert_empty();
    });
}

#[test]
fn orphans_are_collected_while_the_command_runs() {
    as_both_users(|solo| {
        // More than the PID limit, so the job cannot finish if they pile up.
        let run = solo.wrap("", "set -e; for _ in $(seq 400); do (: &); done; stay");
        solo.scratch.wait_for_file("ready");
        wait_until("only the wrapper and the command to remain", || {
            let rows = solo.processes();
            rows.len() == 4 && !rows.iter().any(ProcessRow::is_zombie)
        });
        run.signal(Signal::TERM);
        assert_eq!(run.finish().stderr, "");
    });
}

#[test]
fn a_leftover_may_finish_within_the_grace() {
    as_both_users(|solo| {
        let job = "(await test ! -e /proc/$$; sleep 0.2; echo late) &";
        let finished = solo.wrap("--grace 1h --fail-on-leak", job).finish();
        assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(0), "late\n", ""));
    });
}

#[test]
fn a_signal_cuts_a_long_grace_short() {
    as_both_users(|solo| {
        let job = "leave_sleep; (await test ! -e /proc/$$; : >ready) &";
        let run = solo.wrap("--grace 1h --term-grace 100ms", job);
        solo.scratch.wait_for_file("ready");
        run.signal(Signal::INT);
        assert_eq!(run.finish().code, Some(0));
        solo.assert_empty();
    });
}

#[test]
fn a_stopped_leftover_gets_to_run_its_clean_up_undisturbed() {
    as_both_users(|solo| {
        let job = "(trap 'sleep 0.3 && echo cleaned; exit' TERM; leave_sleep; : >armed; wait) &
                   await test -e armed; kill -STOP $!";
        assert_eq!(solo.wrap("--grace 0 --term-grace 1h", job).finish().stdout, "cleaned\n");
        solo.assert_empty();
    });
}
