//! Which signals an action sends, and when.

use super::{APP, ENFORCE, Machine};
use crate::output::Signal::{self, Kill, Terminate};
use crate::report::{ActionResult, Kind};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::rules::TERM_GRACE;
use crate::simulation::truth::{Id, MILLISECOND, MINUTE, SECOND};

impl Machine {
    /// A `worker` that only SIGKILL ends. So are its children.
    fn stubborn_worker(&mut self) -> Id {
        let worker = self.kernel.run(APP, "worker");
        self.kernel[worker].on_sigterm = Some(|_, _| ());
        worker
    }

    fn clean_abandoned(&mut self) -> ActionResult {
        self.clean(&self.finding(Kind::Abandoned).id, false, 0).unwrap().result
    }

    pub fn signals_of(&self, id: Id) -> Vec<Signal> {
        self.outside.signals.iter().filter(|one| one.0 == id).map(|one| one.1).collect()
    }
}

#[test]
fn every_member_gets_sigterm_and_its_whole_grace_however_slow_the_daemon_is() {
    for pace in [MILLISECOND, SECOND, 20 * SECOND] {
        let mut machine = Machine::calm("");
        let root = machine.stubborn_worker();
        let mut members: Vec<_> = (0..20).map(|_| machine.kernel.run(root, "worker")).collect();
        members.push(root);
        machine.abandon();
        machine.faults.signal_time = pace;
        assert_eq!(machine.clean_abandoned(), ActionResult::Done);
        for member in members {
            let own: Vec<_> =
                machine.outside.signals.iter().filter(|one| one.0 == member).collect();
            let [(_, Terminate, termed), (_, Kill, killed)] = own[..] else {
                panic!("#{member} got {own:?} at a pace of {pace}");
            };
            assert!(killed - termed >= TERM_GRACE && !machine.kernel[member].is_alive());
        }
    }
}

#[test]
fn a_child_from_before_its_parents_sigterm_has_its_own_grace_and_clean_up_shares_it() {
    let mut machine = Machine::calm("");
    let root = machine.stubborn_worker();
    let second = machine.kernel.run(root, "worker");
    machine.kernel[root].on_sigterm = Some(|kernel: &mut Kernel, root| {
        kernel.fork(root + 1, Into::Same);
        kernel.schedule(MILLISECOND, root, Step::Fork);
    });
    machine.abandon();
    machine.faults.signal_time = SECOND;
    machine.clean_abandoned();
    assert_eq!(machine.signals_of(second + 1), [Terminate, Kill]);
    assert_eq!(machine.signals_of(second + 2), [Kill]);
}

#[test]
fn a_member_that_becomes_ignored_shelters_its_children_from_sigkill() {
    let mut machine = Machine::calm("[[ignore]]\nname = 'keeper'");
    let root = machine.stubborn_worker();
    let changer = machine.kernel.run(root, "make");
    let child = machine.kernel.run(changer, "worker");
    machine.kernel[child].on_sigterm = Some(|kernel, id| kernel.take(id - 1, Step::Exec("keeper")));
    machine.abandon();
    machine.clean_abandoned();
    let killed = machine.outside.signals.iter().filter(|one| one.1 == Kill);
    assert_eq!(killed.map(|one| one.0).collect::<Vec<_>>(), [root]);
}

#[test]
fn a_rule_acts_after_a_minute_and_not_before() {
    let mut machine = Machine::calm(ENFORCE);
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel.end(APP, super::FAILURE);
    machine.run_for(59 * SECOND);
    assert_eq!(machine.signals_of(worker), []);
    machine.run_for(7 * SECOND);
    assert_eq!(machine.signals_of(worker), [Terminate]);
    let results: Vec<_> = machine.outside.audit_log.iter().map(|record| record.result).collect();
    assert_eq!(results, [ActionResult::Started, ActionResult::Done]);
}

#[test]
fn a_reload_to_off_during_the_grace_means_no_sigkill() {
    let mut machine = Machine::calm(ENFORCE);
    let worker = machine.stubborn_worker();
    machine.kernel.end(APP, super::FAILURE);
    machine.run_until(|machine| !machine.outside.signals.is_empty());
    machine.reload("");
    machine.run_for(MINUTE);
    assert_eq!(machine.signals_of(worker), [Terminate]);
    assert_eq!(machine.outside.audit_log[1].result, ActionResult::Incomplete);
}
