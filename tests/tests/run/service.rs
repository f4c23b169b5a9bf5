//! `--service` and `--die-with-parent`, and what the wrapper keeps out of sight.
//! `cargo xtask e2e systemd` runs a service under a real systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;

use reaper_tests::{PATIENCE, Solo, User, as_both_users, needs, signal, wait_until};
use rustix::process::Signal;

use crate::shapes::QUICK;

#[test]
fn a_reload_and_a_long_drain_start_no_deadline() {
    as_both_users(|solo| {
        let job = "trap 'sleep 0.6; echo reloaded' HUP; trap 'sleep 0.6; echo drained; exit 3' TERM
                   leave_sleep setsid; : >ready; while :; do sleep 0.05; done";
        let run = solo.wrap(&format!("{QUICK} --service"), job);
        solo.scratch.wait_for_file("ready");
        run.signal(Signal::HUP);
        run.stdout.wait_for_text("reloaded");
        run.signal(Signal::TERM);
        let finished = run.finish();
        assert_eq!((finished.code, &*finished.stdout), (Some(3), "reloaded\ndrained\n"));
        solo.assert_empty();
    });
}

#[test]
fn the_wrapper_ends_as_the_command_did() {
    needs!("python3");
    let solo = Solo::for_scripts(User::Root);
    for (job, status) in [("kill $$", "-15"), ("kill -9 $$", "-9"), ("exit 143", "143")] {
        solo.job(&format!("leave_sleep setsid; {job}"));
        let call = "import subprocess, sys; print(subprocess.run(sys.argv[1:]).returncode)";
        let run =
            solo.start(&format!("exec python3 -c '{call}' reaper run {QUICK} --service sh job.sh"));
        assert_eq!(run.finish().stdout.trim(), status);
        solo.assert_empty();
    }
}

#[test]
fn only_the_jobs_notifications_reach_the_manager() {
    needs!("python3");
    let solo = Solo::for_scripts(User::Root);
    let manager = UnixDatagram::bind(solo.scratch.join("manager")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let notify = "import socket, sys, time\naddress = open('address').read().strip().replace('@', '\\0')\n\
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto('\\n'.join(sys.argv[1:]).encode(), address)\n\
        open('sent', 'w'); time.sleep(600)";
    solo.scratch.write("notify.py", notify);
    solo.job(
        "[ $LISTEN_PID = $$ ] && echo $NOTIFY_SOCKET >new && mv new address
              await test -e sent; exec python3 notify.py MAINPID=7 READY=1",
    );
    let _run =
        solo.start("NOTIFY_SOCKET=$PWD/manager LISTEN_PID=$$ exec reaper run --service sh job.sh");
    let _stranger = solo.start("await test -e address; exec python3 notify.py STOPPING=1");
    let mut message = [0; 100];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1");
}

#[test]
fn the_job_ends_with_the_caller_only_if_that_is_asked_for() {
    as_both_users(|solo| {
        let start = |option| {
            solo.job("leave_sleep setsid; stay");
            let run = solo.start(&format!("reaper run {QUICK} {option} sh job.sh & wait"));
            solo.scratch.wait_for_file("ready");
            run.signal(Signal::KILL);
            run
        };
        assert!(
            start("--die-with-parent").finish().stderr.contains("the caller of reaper run ended")
        );
        wait_until("the wrapper to end", || solo.living().is_empty());
        start("").wait();
        assert_eq!(solo.living().iter().filter(|row| row.comm == "sleep").count(), 2);
    });
}

#[test]
fn the_wrapper_holds_no_working_directory() {
    as_both_users(|solo| {
        let run = solo.wrap(QUICK, "rm report.json; stay");
        solo.scratch.wait_for_file("ready");
        for row in solo.living() {
            let folder = if row.comm.starts_with('r') { "/".as_ref() } else { solo.scratch.path() };
            wait_until(&row.comm, || {
                fs::read_link(format!("/proc/{}/cwd", row.pid)).unwrap() == folder
            });
        }
        run.signal(Signal::TERM);
        run.finish();
        assert_eq!(solo.report()["exit_code"], 143);
    });
}

#[test]
fn the_wrappers_helpers_are_no_leaks() {
    as_both_users(|solo| {
        let names = || solo.report()["leaked"].to_string();
        let run = solo.wrap(QUICK, "leave_sleep; stay");
        solo.scratch.wait_for_file("ready");
        signal(solo.process("run-witness").pid, Signal::STOP);
        signal(solo.process("run-keeper").pid, Signal::KILL);
        run.finish();
        assert!(names().contains("sleep") && !names().contains("run-"), "{}", names());

        // The inner wrapper passes SIGTERM on, which could end `sleep` before the sweep meets it.
        let nested = r#"reaper run sh -c 'trap "" TERM; echo $$ >inner; exec sleep 2000' &
            await test -s inner; await is_named "$(cat inner)" sleep"#;
        solo.wrap(QUICK, nested).finish();
        assert!(names().contains("sleep") && !names().contains("run-"), "{}", names());
        solo.assert_empty();
    });
}

#[test]
fn a_title_shows_no_arguments_and_a_module_has_its_name() {
    needs!("python3");
    let solo = Solo::for_scripts(User::Root);
    let titled = "import time\nopen('/proc/self/comm', 'w').write('npm run SECRET')\nopen('titled', 'w'); time.sleep(600)";
    solo.scratch.write("celery.py", "import time\nopen('up', 'w'); time.sleep(600)");
    let job = format!(
        "python3 -c \"{titled}\" >/dev/null 2>&1 & python3 -m celery >/dev/null 2>&1 & await test -e titled -a -e up; rm titled up"
    );
    let stderr = solo.wrap(QUICK, &job).finish().stderr;
    assert!(stderr.contains("python3 (PID") && stderr.contains("celery (PID"), "{stderr}");
    assert!(!solo.scratch.read("report.json").contains("SECRET"));
    solo.wrap(&format!("{QUICK} --allow 'npm run SECRET,python3'"), &job).wait();
    assert_eq!(solo.report()["allowed"].as_array().unwrap().len(), 2);
}
