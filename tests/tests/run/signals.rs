//! Signals sent to the wrapper reach the command, once each.

use reaper_tests::{ProcessRow, Run, as_both_users, wait_until};
use rustix::process::Signal;

#[test]
fn each_arrives_once_whether_sent_to_the_wrapper_or_its_group() {
    for (wrapped, send) in [
        ("", Run::signal as fn(&Run, Signal)),
        ("", Run::signal_group),
        ("setsid", Run::signal_group),
    ] {
        as_both_users(|solo| {
            let job = format!("exec {wrapped} run-fixture print-signals");
            let run = solo.wrap("--term-grace 1h", &job);
            let mut expected = String::from("ready\n");
            for signal in [Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::WINCH] {
                run.stdout.wait_for_text(&expected);
                send(&run, signal);
                expected += &format!("got {}\n", signal.as_raw());
            }
            run.stdout.wait_for_text(&expected);
            run.signal(Signal::TERM);
            let finished = run.finish();
            assert_eq!((finished.code, finished.stdout), (Some(0), expected));
        });
    }
}

#[test]
fn a_command_that_handles_sigterm_keeps_its_children_and_its_status() {
    as_both_users(|solo| {
        let job = "trap 'sleep 0.2; is_in_state $! S && kill $! && exit 9' TERM
                   leave_sleep; : >ready; wait";
        let run = solo.wrap("--grace 1h --term-grace 1h", job);
        solo.scratch.wait_for_file("ready");
        run.signal(Signal::TERM);
        let finished = run.finish();
        assert_eq!((finished.code, &*finished.stderr), (Some(9), ""));
    });
}

#[test]
fn under_nohup_a_sighup_ends_nothing() {
    as_both_users(|solo| {
        let run = solo.start("exec nohup reaper run --term-grace 0 -- run-fixture print-signals");
        run.stdout.wait_for_text("ready");
        for signal in [Signal::HUP, Signal::USR1, Signal::USR2] {
            run.signal(signal);
            run.stdout.wait_for_text(&format!("got {}\n", signal.as_raw()));
        }
    });
}

#[test]
fn sigterm_ends_a_stopped_command() {
    as_both_users(|solo| {
        let run = solo.wrap("--term-grace 1h", "kill -STOP $$");
        wait_until("the command to stop", || solo.living().iter().any(|row| row.state == 'T'));
        assert_ne!(ProcessRow::read(run.pid()).unwrap().state, 'T');
        run.signal(Signal::TERM);
        assert_eq!(run.finish().code, Some(143));
    });
}

#[test]
fn a_command_can_end_the_run_by_signalling_its_parent() {
    as_both_users(|solo| {
        assert_eq!(solo.wrap("", "kill $PPID; stay").finish().code, Some(143));
    });
}
