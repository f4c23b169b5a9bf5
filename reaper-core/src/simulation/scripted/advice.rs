//! Who is at fault, and advice that follows groups, sessions, pipes and signal masks.

use super::{APP, FAILURE, INIT, Machine, SERVICE};
use crate::report::Kind;
use crate::signal::{SIGKILL, SIGTERM};
use crate::simulation::kernel::{Kernel, Step};
use crate::simulation::truth::{Habit, Id, SECOND};

/// `make` runs `parent`, which runs a server, and then sends it a signal. Gives the blame and the fix.
fn after(
    parent: &'static str,
    signal: u32,
    arrange: fn(&mut Kernel, Id, Id),
) -> ([String; 2], String) {
    let mut machine = Machine::calm("");
    let parent = machine.kernel.run(APP, parent);
    let server = machine.kernel.run(parent, "server");
    arrange(&mut machine.kernel, parent, server);
    machine.kernel.kill(parent, signal, Some(APP));
    machine.rest();
    (machine.blame(Kind::Abandoned), machine.finding(Kind::Abandoned).fix)
}

#[test]
fn exec_is_offered_only_to_a_shell_with_one_child() {
    let second: fn(&mut Kernel, Id, Id) = |kernel, parent, _| _ = kernel.run(parent, "cache");
    let pipeline: fn(&mut Kernel, Id, Id) = |kernel, parent, server| {
        let tee = kernel.run(parent, "tee");
        kernel.pipe_output(server, tee);
    };
    assert!(after("sh", SIGTERM, |_, _, _| ()).1.contains("exec its command"));
    for (parent, arrange, advice) in [
        ("sh", second, "pass the signal on"),
        ("sh", pipeline, "drop the pipe"),
        ("npm", |_, _, _| (), "pass the signal on"),
    ] {
        let (_, fix) = after(parent, SIGTERM, arrange);
        assert!(fix.contains(advice) && !fix.contains("exec"), "{fix}");
    }
}

#[test]
fn a_group_kill_is_offered_to_the_killer_only_if_it_would_reach_the_orphans() {
    let (blame, fix) = after("browser", SIGKILL, |_, _, _| ());
    assert!(blame == ["browser", "make"] && fix.contains("give browser a process group"), "{fix}");
    let (_, fix) = after("browser", SIGKILL, |kernel, parent, server| {
        [parent, server].into_iter().for_each(|id| kernel[id].process_group = parent);
    });
    assert!(fix.contains("kill the process group of browser"), "{fix}");
    let (blame, fix) =
        after("scrape.py", SIGKILL, |kernel, _, server| kernel.take(server, Step::Setsid));
    assert!(blame == ["scrape.py", "scrape.py"] && !fix.contains("group"), "{fix}");
    let (_, fix) = after("sh", SIGTERM, |kernel, _, server| kernel.signal(server, SIGTERM, APP, 0));
    assert!(fix.starts_with("server got SIGTERM too"), "{fix}");
}

#[test]
fn nobody_is_told_to_change_sshd_or_su() {
    for (parent, at_fault, advice) in
        [("sshd", "server", "ssh -tt"), ("su", "make", "start su under")]
    {
        let mut machine = Machine::calm("");
        let parent = machine.kernel.run(APP, parent);
        machine.kernel.run(parent, "server");
        machine.kernel.end(parent, FAILURE);
        machine.rest();
        let fix = machine.finding(Kind::Abandoned).fix;
        assert!(fix.contains(advice) && !fix.starts_with("have"), "{fix}");
        assert_eq!(machine.blame(Kind::Abandoned)[1], at_fault);
    }
}

#[test]
fn the_launcher_that_blocked_sigchld_is_at_fault_through_any_wrapper() {
    let mut machine = Machine::calm("");
    let kernel = &mut machine.kernel;
    let launcher = kernel.run(APP, "launcher");
    kernel[launcher].blocks_sigchld = true;
    let wrapper = kernel.run(launcher, "wrapper");
    let service = kernel.run(wrapper, "service");
    kernel[service].habit = Habit::NeverWaits;
    let job = kernel.run(service, "job");
    kernel.end(job, 0);
    machine.rest();
    assert_eq!(machine.blame(Kind::UnreapedChildren), ["service", "launcher"]);
}

#[test]
fn the_workers_of_a_pool_are_one_finding() {
    let mut machine = Machine::calm("");
    for _ in 0..4 {
        let worker = machine.kernel.run(APP, "worker");
        machine.kernel[worker].habit = Habit::NeverWaits;
        let job = machine.kernel.run(worker, "job");
        machine.kernel.end(job, 0);
    }
    machine.rest();
    let [finding] = &machine.status().findings[..] else { panic!("not one finding") };
    assert!(finding.count == 4 && finding.summary.contains("3 more of that name"), "{finding:?}");
}

#[test]
fn the_zombie_grace_starts_again_when_an_init_adopts() {
    let mut machine = Machine::calm("");
    machine.kernel[INIT].habit = Habit::NeverWaits;
    let parent = machine.kernel.run(APP, "careless");
    machine.kernel[parent].habit = Habit::NeverWaits;
    let child = machine.kernel.run(parent, "job");
    machine.kernel.end(child, 0);
    machine.rest();
    machine.kernel.end(parent, 0);
    machine.run_for(14 * SECOND);
    assert_eq!(machine.status().findings, []);
    machine.run_for(3 * SECOND);
    assert_eq!(machine.finding(Kind::UnreapedOrphans).count, 1);
}

#[test]
fn under_a_supervisor_its_own_setting_comes_first_and_the_wrapper_is_for_services() {
    for (starter, wanted, unwanted) in [
        ("systemd", "set KillMode=control-group in its unit. Failing that", "stopasgroup"),
        ("supervisord", "set stopasgroup=true", "KillMode"),
        ("runsv", "`reaper run --service`", "set "),
        ("cron", "`reaper run`", "KillMode"),
    ] {
        let mut machine = Machine::calm("");
        let kernel = &mut machine.kernel;
        let supervisor = if starter == "systemd" { 0 } else { kernel.run_in(SERVICE, 0, starter) };
        let main = kernel.run_in(SERVICE, supervisor, "server");
        kernel.run(main, "worker");
        kernel.kill(main, SIGTERM, Some(supervisor));
        machine.rest();
        let fix = machine.finding(Kind::Abandoned).fix;
        assert!(fix.contains(wanted) && !fix.contains(unwanted), "{fix}");
        assert_eq!(fix.contains("--service"), starter != "cron", "{fix}");
    }
}
