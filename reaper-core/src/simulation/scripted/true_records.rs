//! An id stays with its trees, and nothing is recorded that did not happen.

use super::{APP, FAILURE, INIT, Machine};
use crate::report::{Kind, Reason, Severity};
use crate::signal::SIGKILL;
use crate::simulation::truth::{Habit, Id, MINUTE, SECOND};

impl Machine {
    #[track_caller]
    fn id_of_finding_with(&self, process: Id) -> String {
        let mut findings = self.status().findings.into_iter();
        findings.find(|finding| finding.pids.contains(&self.kernel.pid(process))).unwrap().id
    }

    fn abandon_by_job(&mut self, start: fn(&mut super::Kernel, Id) -> Id) -> Id {
        let job = self.kernel.run(APP, "job");
        let left = start(&mut self.kernel, job);
        self.kernel.end(job, FAILURE);
        self.rest();
        left
    }
}

#[test]
fn an_id_stays_with_its_trees_as_others_of_that_culprit_come_and_go() {
    let mut machine = Machine::calm("");
    let kept = machine.abandon_by_job(|kernel, job| kernel.start_nohup_job(job));
    let server = machine.abandon_by_job(|kernel, job| kernel.start_server(job));
    let ids = |machine: &Machine| [kept, server].map(|root| machine.id_of_finding_with(root));
    let before = ids(&machine);
    machine.visit(server);
    let stray = machine.abandon_by_job(|kernel, job| kernel.run(job, "stray"));
    assert_eq!(ids(&machine), before);
    let of_stray = machine.id_of_finding_with(stray);
    assert!(!before.contains(&of_stray));
    machine.clean(&of_stray, false, 0).unwrap();
    machine.rest();
    assert_eq!(ids(&machine), before);
    assert!(machine.status().findings.iter().all(|finding| finding.severity == Severity::Info));
}

#[test]
fn held_output_keeps_its_id_when_its_oldest_holder_ends() {
    let mut machine = Machine::calm("");
    let holders = [(); 2].map(|()| machine.kernel.leave_behind(APP, "agent"));
    holders.iter().for_each(|&holder| machine.kernel.pipe_output(holder, APP));
    machine.rest();
    let before = machine.finding(Kind::OutputHeld).id;
    machine.kernel.end(holders[0], 0);
    machine.rest();
    assert_eq!(machine.finding(Kind::OutputHeld).id, before);
}

#[test]
fn ignoring_a_holder_or_a_tree_blames_nobody_else() {
    let mut machine = Machine::calm("[[ignore]]\nname = '{keeper,job}'");
    machine.kernel[APP].habit = Habit::NeverWaits;
    let command = machine.kernel.run(APP, "sh");
    let holder = machine.kernel.run(command, "keeper");
    machine.kernel.pipe_output(holder, APP);
    machine.kernel.end(command, 0);
    let job = machine.kernel.run(INIT, "job");
    let server = machine.kernel.run(job, "server");
    machine.kernel.end(job, FAILURE);
    machine.repeat(20, MINUTE, |kernel| _ = kernel.run(server, "worker"));
    assert!(machine.status().findings.is_empty());
}

#[test]
fn an_action_that_freed_nothing_or_left_the_rest_to_a_restart_is_no_clean_up() {
    for has_mortal_member in [false, true] {
        let mut machine = Machine::calm("");
        let worker = machine.abandon_by_job(|kernel, job| kernel.run(job, "worker"));
        machine.kernel.unkillable.push(worker);
        if has_mortal_member {
            machine.kernel.run(worker, "helper");
        }
        let action = machine.clean(&machine.finding(Kind::Abandoned).id, false, 0).unwrap();
        assert_eq!(action.freed.len(), usize::from(has_mortal_member));
        machine.run_for(10 * SECOND);
        machine.kernel.unkillable.clear();
        machine.kernel.kill(INIT, SIGKILL, Some(0));
        machine.rest();
        assert_eq!(
            machine.status().resolved[0].resolved.as_ref().unwrap().reason,
            Reason::Restarted
        );
    }
}
