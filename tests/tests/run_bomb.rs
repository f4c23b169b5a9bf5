//! `reaper run` against a fork bomb. It is a target of its own, so that it runs alone: a starved
//! bomb holds locks in the kernel, and can stall the test beside it for a minute.

use reaper_tests::as_both_users;

#[test]
fn a_timeout_ends_a_fork_bomb() {
    as_both_users(|solo| {
        solo.cgroup.set_pids_max(2000).unwrap();
        // At the lowest priority, wrapper and all, for the sake of other work on the machine.
        let run =
            solo.start("exec nice -n 19 reaper run --timeout 2s --term-grace 1s run-fixture bomb");
        let finished = run.finish_within(std::time::Duration::from_secs(300));
        assert_eq!(finished.code, Some(124));
        assert!(finished.stderr.contains("timed out after 2s"), "{}", finished.stderr);
        assert!(solo.cgroup.pids_figure("pids.events").unwrap() > 0, "it never reached its limit");
        solo.assert_empty();
    });
}
