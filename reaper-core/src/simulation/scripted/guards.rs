//! Guards that lack a fact.

use super::{APP, Machine};
use crate::lineage::Cause;
use crate::simulation::kernel::Step;

const RULE: &str = "[[enforce.rule]]\naction = 'terminate'\ncgroup = '/lab/*'\n";

#[test]
fn an_unread_name_is_covered_by_an_entry_for_any_name_until_it_is_read() {
    let mut machine = Machine::calm("[[ignore]]\nname = 'keep.py'");
    let script = machine.kernel.run(APP, "python3");
    machine.losing(|kernel| kernel.take(script, Step::Exec("python3")));
    machine.faults.stuck = vec![script];
    machine.abandon();
    assert!(machine.refusals()[0].contains("is unknown, so an ignore entry may cover it"));
    machine.faults.stuck.clear();
    assert_eq!(machine.targets(), [script]);
}

#[test]
fn a_runtimes_name_makes_a_handover_only_with_privilege_and_spares_either_way() {
    for (is_privileged, cause, findings) in
        [(true, Cause::Handover, 0), (false, Cause::ParentKilled, 1)]
    {
        let mut machine = Machine::calm(RULE);
        machine.kernel[APP].is_privileged = is_privileged;
        machine.kernel.take(APP, Step::Exec("containerd-shim"));
        machine.kernel.run(APP, "worker");
        machine.abandon();
        assert_eq!(machine.reparents()[0].cause, cause);
        assert_eq!(machine.refusals().len(), findings);
    }
}

#[test]
fn a_rule_waits_while_sockets_cannot_be_listed() {
    let mut machine = Machine::calm(RULE);
    let worker = machine.kernel.run(APP, "worker");
    machine.abandon();
    assert_eq!(machine.targets(), [worker]);
    machine.faults.fails_scans = true;
    assert!(machine.refusals()[0].contains("could not be listed now"));
}
