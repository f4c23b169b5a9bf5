//! The command cannot tell that it is wrapped.

use reaper_tests::{as_both_users, wait_until};

#[test]
fn streams_pass_through_and_a_clean_run_prints_nothing() {
    as_both_users(|solo| {
        let script = "head -c 1000000 /dev/urandom >data
                      cat data | reaper run -- tee /proc/self/fd/3 3>copy | cmp - data &&
                      cmp copy data && reaper run -- sh -c 'printf out; printf err >&2'";
        let finished = solo.start(script).finish();
        assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(0), "out", "err"));
    });
}

#[test]
fn the_command_inherits_exactly_what_it_would_unwrapped() {
    let callers = [
        "",
        "env --ignore-signal=PIPE,CHLD,INT,HUP --block-signal=USR1,TERM",
        "exec 7</dev/zero 0<&- 2>&-;",
    ];
    let probes = [
        "grep -E '^(Sig(Blk|Ign|Pnd)|ShdPnd|NS(pgid|sid)|Umask|NoNewPrivs)' /proc/self/status",
        "ls /proc/self/fd",
        "readlink /proc/self/fd/1 /proc/self/fd/7 /proc/self/cwd",
        "cat /proc/self/limits /proc/self/cgroup",
        "env",
    ];
    as_both_users(|solo| {
        for (caller, probe) in callers.iter().flat_map(|caller| probes.map(|it| (caller, it))) {
            let script = format!(
                "({caller} {probe}); echo ---; ({caller} reaper run --report report.json -- {probe})"
            );
            let output = solo.start(&script).finish().stdout;
            let (bare, wrapped) = output.split_once("---\n").unwrap();
            assert!(!bare.is_empty(), "{script}");
            assert_eq!(bare, wrapped, "{script}");
        }
    });
}

#[test]
fn arguments_arrive_byte_for_byte() {
    as_both_users(|solo| {
        let script = r#"reaper run printf '%s|' --timeout -- '' "$(printf '\377')" | od -An -c"#;
        let bytes: String = solo.start(script).finish().stdout.split_whitespace().collect();
        assert_eq!(bytes, "--timeout|--||377|");
    });
}

#[test]
fn exit_statuses_are_kept() {
    as_both_users(|solo| {
        for (job, status) in [
            ("exit 1", 1),
            ("exit 124", 124),
            ("exit 255", 255),
            ("kill -KILL $$", 137),
            ("kill -INT $$", 130),
            ("kill -PIPE $$", 141),
        ] {
            let finished = solo.wrap("", job).finish();
            assert_eq!((finished.code, &*finished.stderr), (Some(status), ""), "{job}");
            assert_eq!(solo.report()["exit_code"], status);
            assert_eq!(solo.report()["timed_out"], false);
        }
        let unwaiting = "exec env --ignore-signal=CHLD reaper run -- sh -c 'exit 3'";
        assert_eq!(solo.start(unwaiting).finish().code, Some(3));
    });
}

#[test]
fn a_stream_that_the_command_closes_is_closed() {
    as_both_users(|solo| {
        solo.job("exec <&- >&-; stay");
        let run = solo.start(
            "mkfifo input; (yes >input; : >writer-ended) >/dev/null &
             exec reaper run sh job.sh <input",
        );
        wait_until("the end of stdout", || run.stdout.has_ended());
        solo.scratch.wait_for_file("writer-ended");
        solo.process("run-keeper");
    });
}

#[test]
fn a_lock_taken_before_the_wrappers_exec_is_kept() {
    as_both_users(|solo| {
        solo.job("stay");
        let _holder = solo.start("exec run-fixture lock-and-exec reaper run sh job.sh");
        solo.scratch.wait_for_file("ready");
        let rival = solo.start("run-fixture lock-and-exec true").finish();
        assert!(rival.code != Some(0) && rival.stderr.contains("locked"));
    });
}
