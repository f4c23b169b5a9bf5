//! What the job did not start is never signalled.

use rustix::process::Signal;

use crate::running::signal;
use crate::shapes::QUICK;
use crate::stage::{Stage, as_both_users};

const WATCHER: &str = "run-fixture print-signals";

/// It prints every signal but SIGTERM, SIGKILL and SIGSTOP, any of which would keep it from
/// printing the one sent here.
fn assert_untouched(stage: &Stage, name: &str) {
    let ns_pid: u32 = stage.scratch.read(&format!("{name}.pid")).trim().parse().unwrap();
    let row = stage.living().into_iter().find(|row| row.ns_pid == ns_pid);
    signal(row.unwrap_or_else(|| panic!("the {name} is dead")).pid, Signal::SYS);
    let last = format!("got {}\n", Signal::SYS.as_raw());
    reaper_tests::wait_until("its answer", || stage.scratch.read(name).ends_with(&last));
    assert_eq!(stage.scratch.read(name), format!("ready\n{last}"));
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
        as_both_users(|stage| {
            stage.start(&watcher("twin")).finish();
            stage.job(&(watcher("leak") + ending));
            let wrapper =
                format!("echo $$ >wrapper.pid; exec reaper run {QUICK} {options} sh job.sh");
            stage.start(&format!("{}sh -c '{wrapper}'; :", watcher("sibling"))).finish();
            assert_untouched(stage, "twin");
            assert_untouched(stage, "sibling");
            assert_eq!(stage.living().iter().filter(|row| row.comm == "run-fixture").count(), 2);
        });
    }
}

#[test]
fn children_from_before_the_wrappers_exec_are_spared() {
    for (ending, status) in [("exit 0", 0), ("kill -KILL $PPID; stay", 125)] {
        as_both_users(|stage| {
            stage.job(&format!("leave_sleep >/dev/null 2>&1; {ending}"));
            let script = format!("{}exec reaper run {QUICK} sh job.sh", watcher("elder"));
            assert_eq!(stage.start(&script).finish().code, Some(status));
            assert_untouched(stage, "elder");
        });
    }
}
