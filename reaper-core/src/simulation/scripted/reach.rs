//! A permit for one tree does not reach what has guards of its own.

use reaper_common::record::class;

use super::{APP, ENFORCE, FAILURE, INIT, Machine};
use crate::report::Kind;

const IGNORE: &str = "[[ignore]]\nname = 'deploy.sh'\n";

#[test]
fn what_an_ignored_launcher_starts_in_answer_to_sigterm_is_spared() {
    let mut machine = Machine::calm(&format!("{ENFORCE}\n{IGNORE}"));
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel[worker].on_sigterm = Some(|kernel, worker| {
        let launcher = kernel.run(worker, "deploy.sh");
        kernel.run(launcher, "server");
        kernel.end(launcher, 0);
    });
    machine.abandon();
    machine.rest();
    assert_eq!(machine.signalled(), [worker]);
}

#[test]
fn a_helper_is_spared_for_its_own_culprit_and_its_own_signs() {
    let mut machine =
        Machine::calm(&format!("{IGNORE}[[enforce.rule]]\naction = 'terminate'\nname = 'make'"));
    let kernel = &mut machine.kernel;
    let root = kernel.run(APP, "make");
    let launchers = ["job", "deploy.sh", "job"].map(|name| kernel.run(root, name));
    let plain = kernel.run(launchers[0], "worker");
    let helpers = [plain, kernel.run(launchers[1], "worker"), kernel.start_nohup_job(launchers[2])];
    let jobserver = kernel.open(root, class::PIPE_READ, None);
    helpers.into_iter().for_each(|id| _ = kernel.open(id, class::PIPE_WRITE, Some(jobserver)));
    launchers.into_iter().for_each(|id| kernel.end(id, 0));
    machine.abandon();
    assert_eq!(machine.targets(), [root, plain]);
}

#[test]
fn a_guessed_subreaper_does_not_take_along_an_orphan_of_another_finding() {
    let (mut machine, [root, subreaper]) = Machine::calm_after("", |kernel| {
        let root = kernel.run(INIT, "worker");
        let subreaper = kernel.run(root, "make");
        kernel[subreaper].is_subreaper = true;
        [root, subreaper]
    });
    let launcher = machine.kernel.run(subreaper, "job");
    machine.kernel.start_nohup_job(launcher);
    machine.kernel.end(launcher, FAILURE);
    machine.rest();
    let findings = machine.status().findings;
    let is_guess = |pids: &[u32]| pids.contains(&machine.kernel.pid(root));
    let guess = findings.iter().find(|one| one.kind == Kind::Abandoned && is_guess(&one.pids));
    machine.clean(&guess.unwrap().id, true, 0).unwrap();
    assert_eq!(machine.signalled(), [root, subreaper]);
}
