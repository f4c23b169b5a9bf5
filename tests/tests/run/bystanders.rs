//! What the job did not start is never signalled.

use reaper_tests::{Solo, as_both_users, signal, wait_until};
use rustix::process::Signal;

use crate::shapes::QUICK;

const WATCHER: &str = "run-fixture print-signals";

/// It prints every signal but SIGTERM, SIGKILL and SIGSTOP, any of which would keep it from
/// printing the one sent here.
fn assert_untouched(solo: &Solo, name: &str) {
    let ns_pid = solo.scratch.wait_for_pid(&format!("{name}.pid"));
    let row = solo.living().into_iter().find(|row| row.ns_pid == ns_pid);
    signal(row.unwrap_or_else(|| panic!("the {name} is dead")).pid, Signal::SYS);
    let last = format!("got {}\n", Signal::SYS.as_raw());
    wait_until("its answer", || solo.scratch.read(name).ends_with(&last));
    assert_eq!(solo.scratch.read(name), format!("ready\n{last}"));
}

fn watcher(name: &str) -> String {
    format!("{WATCHER} >{name} 2>&1 & echo $! >{name}.pid; await test -s {name}\n")
}

#[test]
fn a_twin_and_a_sibling_in_the_callers_group_are_spared() {
    let endings = [
        ("", "exit 0"),
        ("--timeout 300ms", "stay"),
        ("", "kill -TERM $(cat wrapper.pid); stay"),
        ("", "kill -KILL $(cat wrapper.pid); stay"),
        ("", "kill -KILL $PPID; stay"),
    ];
    for (options, ending) in endings {
        as_both_users(|solo| {
            solo.start(&watcher("twin")).finish();
            solo.job(&(watcher("leak") + ending));
            let wrapper =
                format!("echo $$ >wrapper.pid; exec reaper run {QUICK} {options} sh job.sh");
            solo.start(&format!("{}sh -c '{wrapper}'; :", watcher("sibling"))).finish();
            assert_untouched(solo, "twin");
            assert_untouched(solo, "sibling");
            assert_eq!(solo.living().iter().filter(|row| row.comm == "run-fixture").count(), 2);
        });
    }
}

#[test]
fn children_from_before_the_wrappers_exec_are_spared() {
    for (ending, status) in [("exit 0", 0), ("kill -KILL $PPID; stay", 125)] {
        as_both_users(|solo| {
            solo.job(&format!("leave_sleep >/dev/null 2>&1; {ending}"));
            let script = format!("{}exec reaper run {QUICK} sh job.sh", watcher("elder"));
            assert_eq!(solo.start(&script).finish().code, Some(status));
            assert_untouched(solo, "elder");
        });
    }
}
