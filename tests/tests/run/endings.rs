//! However the run ends, nothing is left.

use reaper_tests::{ProcessRow, wait_until};
use rustix::process::Signal;

use crate::running::{Run, signal};
use crate::shapes::{QUICK, every_leak};
use crate::stage::{Stage, as_both_users};

fn start_leaking(stage: &Stage) -> Run {
    let run = stage.wrap(QUICK, &(every_leak() + "stay"));
    stage.await_file("ready");
    run
}

#[test]
fn after_a_success_or_a_failure() {
    as_both_users(|stage| {
        for status in [0, 7] {
            let run = stage.wrap(QUICK, &format!("{}exit {status}", every_leak()));
            assert_eq!(run.finish().code, Some(status));
            stage.assert_empty();
        }
    });
}

#[test]
fn after_a_timeout() {
    as_both_users(|stage| {
        let job = every_leak() + "trap '' TERM; stay";
        // On a loaded machine the time may be up before the leaks are in place.
        let in_time = [1, 4, 16].into_iter().any(|seconds| {
            let finished = stage.wrap(&format!("{QUICK} --timeout {seconds}s"), &job).finish();
            assert_eq!(finished.code, Some(124));
            assert!(finished.stderr.contains(&format!("timed out after {seconds}s")));
            assert_eq!(stage.report()["timed_out"], true);
            stage.assert_empty();
            stage.scratch.join("ready").exists()
        });
        assert!(in_time);
    });
}

#[test]
fn after_sigint_sigterm_or_sighup() {
    as_both_users(|stage| {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            let run = start_leaking(stage);
            run.signal(signal);
            assert_eq!(run.finish().code, Some(128 + signal.as_raw()));
            stage.assert_empty();
        }
    });
}

#[test]
fn after_a_signal_that_the_command_ignores() {
    as_both_users(|stage| {
        for (signal, name) in [(Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")] {
            let run = stage.wrap(QUICK, "trap '' TERM HUP; leave_sleep setsid; stay");
            stage.await_file("ready");
            run.signal(signal);
            let finished = run.finish();
            assert_eq!(finished.code, Some(137));
            assert!(finished.stderr.contains(&format!("still running 200ms after {name}")));
            stage.assert_empty();
        }
    });
}

#[test]
fn after_sigkill_of_the_wrapper_alone_or_with_its_group() {
    for kill in [Run::signal, Run::signal_group] {
        as_both_users(|stage| {
            let run = start_leaking(stage);
            kill(&run, Signal::KILL);
            assert_eq!(run.finish().code, None);
            wait_until("the keeper to exit", || stage.living().is_empty());
            let zombies: Vec<_> = stage.processes().into_iter().map(|row| row.comm).collect();
            assert_eq!(zombies, ["run-keeper"]);
            assert_eq!(stage.report()["all_ended"], true);
        });
    }
}

#[test]
fn after_sigkill_of_the_keeper() {
    as_both_users(|stage| {
        let run = start_leaking(stage);
        signal(stage.await_process("run-keeper").pid, Signal::KILL);
        let finished = run.finish();
        assert_eq!(finished.code, Some(125));
        assert!(finished.stderr.contains("run-keeper was killed"));
        stage.assert_empty();
    });
}

#[test]
fn a_process_that_keeps_changing_its_pid_is_caught() {
    as_both_users(|stage| {
        let finished = stage.wrap(QUICK, "run-fixture hop; run-fixture hop").finish();
        assert_eq!(finished.code, Some(0));
        assert_eq!(stage.report()["all_ended"], true);
        stage.assert_empty();
    });
}

#[test]
fn a_job_that_has_used_up_the_pid_limit_is_ended() {
    as_both_users(|stage| {
        stage.cgroup.set_pids_max(60).unwrap();
        let job = "trap '' TERM; (while :; do sleep 1000 & done) 2>/dev/null; exit 0";
        assert_eq!(stage.wrap(QUICK, job).finish().code, Some(0));
        assert!(stage.cgroup.pids_figure("pids.events").unwrap() > 0);
        stage.assert_empty();
    });
}

#[test]
fn orphans_are_collected_while_the_command_runs() {
    as_both_users(|stage| {
        // More than the PID limit, so the job cannot finish if they pile up.
        let run = stage.wrap("", "set -e; for _ in $(seq 400); do (: &); done; stay");
        stage.await_file("ready");
        wait_until("only the wrapper and the command to remain", || {
            let rows = stage.processes();
            rows.len() == 4 && !rows.iter().any(ProcessRow::is_zombie)
        });
        run.signal(Signal::TERM);
        assert_eq!(run.finish().stderr, "");
    });
}

#[test]
fn a_leftover_may_finish_within_the_grace() {
    as_both_users(|stage| {
        let job = "(await test ! -e /proc/$$; sleep 0.2; echo late) &";
        let finished = stage.wrap("--grace 1h --fail-on-leak", job).finish();
        assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(0), "late\n", ""));
    });
}

#[test]
fn a_signal_cuts_a_long_grace_short() {
    as_both_users(|stage| {
        let job = "leave_sleep; (await test ! -e /proc/$$; : >ready) &";
        let run = stage.wrap("--grace 1h --term-grace 100ms", job);
        stage.await_file("ready");
        run.signal(Signal::INT);
        assert_eq!(run.finish().code, Some(0));
        stage.assert_empty();
    });
}

#[test]
fn a_stopped_leftover_gets_to_run_its_clean_up_undisturbed() {
    as_both_users(|stage| {
        let job = "(trap 'sleep 0.3 && echo cleaned; exit' TERM; leave_sleep; : >armed; wait) &
                   await test -e armed; kill -STOP $!";
        assert_eq!(stage.wrap("--grace 0 --term-grace 1h", job).finish().stdout, "cleaned\n");
        stage.assert_empty();
    });
}

#[test]
fn a_timeout_ends_a_fork_bomb() {
    as_both_users(|stage| {
        stage.cgroup.set_pids_max(2000).unwrap();
        // At the lowest priority, wrapper and all, for the sake of the other tests.
        let run =
            stage.start("exec nice -n 19 reaper run --timeout 2s --term-grace 1s run-fixture bomb");
        let finished = run.finish();
        assert_eq!(finished.code, Some(124));
        assert!(finished.stderr.contains("timed out after 2s"), "{}", finished.stderr);
        assert!(stage.cgroup.pids_figure("pids.events").unwrap() > 0, "it never reached its limit");
        stage.assert_empty();
    });
}
