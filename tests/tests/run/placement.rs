//! Inside another `reaper run`, and as a container's PID 1.

use reaper_tests::{Solo, User, as_both_users, needs, signal, wait_until};
use rustix::process::Signal;

use crate::shapes::{QUICK, every_leak};

#[test]
fn an_inner_run_ends_only_its_own_leftovers() {
    as_both_users(|solo| {
        let job = "leave_sleep; outer=$!
                   reaper run --grace 0 --report inner.json -- sh -c '. ./prelude; leave_sleep; exit 8'
                   status=$?; is_in_state $outer S && echo $outer && exit $status";
        let finished = solo.wrap(QUICK, job).finish();
        assert_eq!(finished.code, Some(8));
        let leaked = solo.report()["leaked"].as_array().unwrap().clone();
        assert_eq!((leaked.len(), format!("{}\n", leaked[0]["pid"])), (1, finished.stdout));
        assert!(solo.scratch.read("inner.json").contains("\"terminated\""));
        solo.assert_empty();
    });
}

#[test]
fn an_outer_run_does_not_wait_for_a_patient_inner_one() {
    for which in [Signal::TERM, Signal::KILL] {
        as_both_users(|solo| {
            solo.job(&(every_leak() + "stay"));
            let inner = "reaper run --grace 1h --term-grace 1h -- sh job.sh";
            let run = solo.start(&format!("exec reaper run {QUICK} -- {inner}"));
            solo.scratch.wait_for_file("ready");
            run.signal(which);
            run.finish();
            wait_until("everything to end", || solo.living().is_empty());
        });
    }
}

#[test]
fn as_pid_1_it_collects_orphans_and_passes_on_sigterm() {
    needs!("setpriv");
    for user in [User::Root, User::Nobody] {
        let job = "(trap ': >was-terminated; exit' TERM; leave_sleep; : >armed; wait) &
                   await test -e armed; trap 'exit 9' TERM; : >ready; wait";
        let init = "exec reaper run --grace 0 --term-grace 1h -- sh job.sh 2>stderr";
        let mut solo = Solo::with_init(user, init, job);
        solo.scratch.wait_for_file("ready");
        let before = solo.processes().len();
        // The orphans of an entered command go to PID 1, not to the keeper.
        solo.start("(sleep 0.05 &); (: &)").finish();
        wait_until("PID 1 to collect them", || solo.processes().len() == before);

        signal(solo.pid(), Signal::TERM);
        let status = solo.wait_for_exit();
        assert_eq!(status.code(), Some(9));
        assert!(solo.scratch.join("was-terminated").exists());
        assert!(solo.scratch.read("stderr").contains("leaving 2 processes"));
    }
}

#[test]
fn it_works_where_proc_shows_an_outer_pid_namespace() {
    needs!("setpriv", "unshare");
    let solo = Solo::for_scripts(User::Root);
    solo.job("mkfifo never; read _ <never &");
    let script = "leave_sleep >/dev/null 2>&1
                  unshare --pid --fork reaper run --grace 0 --report report.json sh job.sh";
    assert_eq!(solo.start(script).finish().code, Some(0));
    assert_eq!(solo.report()["leaked"].as_array().unwrap().len(), 1);
    assert_eq!(solo.report()["leaked"][0]["outcome"], "terminated");
    assert_eq!(solo.living().len(), 1);
}

#[test]
fn without_proc_it_refuses_to_start() {
    needs!("setpriv", "unshare");
    let solo = Solo::for_scripts(User::Root);
    let script = "unshare --mount sh -c 'mount -t tmpfs none /proc && reaper run echo ran'";
    let finished = solo.start(script).finish();
    assert_eq!((finished.code, &*finished.stdout), (Some(125), ""));
    assert!(finished.stderr.contains("/proc; is it mounted?"));
}
