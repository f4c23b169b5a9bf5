//! Single histories that random ones have shown to be hard.

use super::{APP, FAILURE, INIT, Machine};
use crate::lineage::{Cause, Parentage};
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Into, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Group, Habit, IGNORED, Life, SECOND};

const SPARE_IGNORED: &str = "[[ignore]]\nname = '*-reconciler'";

#[test]
fn a_child_does_not_inherit_a_name_that_a_lost_exec_replaced() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let parent = machine.kernel.run(APP, "worker");
    machine.losing(|kernel| kernel.take(parent, Step::Exec(IGNORED)));
    let child = machine.kernel.fork(parent, Into::Same).unwrap();
    let control = machine.kernel.run(APP, "worker");
    machine.kernel.end(APP, FAILURE);
    machine.rest();
    assert_eq!(machine.process(child).name(), IGNORED);
    assert_eq!(machine.targets(), [control]);
}

#[test]
fn an_exec_that_is_lost_during_a_snapshot_still_renames() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    machine.review_racing(move |kernel| {
        kernel.loss = 100;
        kernel.take(APP, Step::Exec(IGNORED));
        kernel.loss = 0;
    });
    machine.rest();
    assert_eq!(machine.process(APP).name(), IGNORED);
}

#[test]
fn a_process_whose_leaving_was_lost_is_in_no_plan() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let root = machine.kernel.run(APP, "worker");
    let leaver = machine.kernel.run(root, "worker");
    machine.kernel.end(APP, FAILURE);
    machine.rest();
    assert_eq!(machine.targets(), [root, leaver]);
    machine.losing(|kernel| kernel.take(leaver, Step::Migrate(Group::Elsewhere)));
    assert_eq!(machine.targets(), [root]);
}

#[test]
fn a_process_that_was_taken_for_dead_is_watched_when_it_returns() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    machine.kernel.run(APP, "worker");
    machine.losing(|kernel| kernel.take(APP, Step::Migrate(Group::Elsewhere)));
    machine.rest();
    assert!(!machine.process(APP).is_watched());
    machine.kernel.take(APP, Step::Migrate(Group::Jobs));
    machine.rest();
    assert!(machine.process(APP).is_alive());
}

#[test]
fn a_lost_exit_invents_no_orphan() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let command = machine.kernel.run(APP, "worker");
    machine.losing(|kernel| kernel.end(command, 0));
    machine.kernel.end(APP, 0);
    machine.rest();
    assert_eq!(machine.reparents().len(), 0);
}

#[test]
fn a_zombie_whose_exit_began_before_the_observer_is_seen_to_be_adopted() {
    let (mut machine, child) = Machine::calm_after("", |kernel| {
        let child = kernel.run(APP, "worker");
        kernel[child].life = Life::Exiting;
        kernel[APP].habit = Habit::NeverWaits;
        child
    });
    machine.kernel.take(child, Step::Notify);
    machine.kernel.setting.has_lazy_rcu = true;
    machine.kernel.end(APP, FAILURE);
    machine.rest();
    let adopters: Vec<_> = machine.reparents().iter().map(|one| one.to).collect();
    assert_eq!(adopters, [Some(machine.kernel[INIT].key)]);
}

#[test]
fn a_container_that_starts_during_a_snapshot_is_handed_over_without_a_gap() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let runc = machine.kernel.run(0, "runc");
    let init = machine.kernel.fork(runc, Into::New).unwrap();
    machine.review_racing(move |kernel| {
        kernel.take(init, Step::Migrate(Group::Container(1)));
        kernel.end(runc, 0);
    });
    machine.rest();
    let causes: Vec<_> = machine.reparents().iter().map(|one| one.cause).collect();
    assert_eq!(causes, [Cause::Handover]);
    assert!(!machine.process(init).has_gap);
}

#[test]
fn a_process_that_leaves_during_a_snapshot_does_not_call_for_more_for_ever() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    machine.review_racing(move |kernel| {
        let leaver = kernel.fork(APP, Into::Same).unwrap();
        kernel.fork(leaver, Into::Same);
        kernel.take(leaver, Step::Migrate(Group::Elsewhere));
        kernel.end(APP, 0);
    });
    let leavers_child = machine.kernel.tasks.len() - 1;
    machine.kernel.end(leavers_child, 0);
    machine.rest();
    assert_eq!(machine.core.model.table.wants_snapshot_since(), None);
}

#[test]
fn the_killer_is_named_though_a_snapshot_found_the_parent_dead_first() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let parent = machine.kernel.run(APP, "worker");
    for id in [INIT, APP, parent] {
        machine.kernel[id].habit = Habit::NeverWaits;
    }
    machine.review_racing(move |kernel| {
        let child = kernel.fork(parent, Into::Same).unwrap();
        kernel.end(child, 0);
        kernel.kill(parent, SIGKILL, Some(APP));
        kernel.run_for(SECOND / 100);
    });
    let senders: Vec<_> = machine.reparents().iter().map(|one| one.sender).collect();
    assert_eq!(senders, [Some(machine.kernel[APP].key)]);
}

#[test]
fn a_child_that_moved_in_a_teardown_is_not_its_adopters_own() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    let child = machine.kernel.run(APP, "worker");
    // Its exit has begun, and is stuck short of ending the namespace.
    machine.kernel[INIT].life = Life::Doomed;
    machine.kernel.kill(APP, SIGKILL, None);
    machine.rest();
    assert_eq!(machine.process(child).parent, machine.kernel[INIT].key);
    assert_eq!(machine.process(child).parentage(), Parentage::Unknown);
}

#[test]
fn a_parent_that_joins_the_table_late_keeps_its_holds() {
    let mut machine = Machine::calm(SPARE_IGNORED);
    machine.kernel[APP].habit = Habit::NeverWaits;
    let parent = machine.losing(|kernel| kernel.run(APP, "worker"));
    let child = machine.kernel.run(parent, "worker");
    machine.kernel.run(parent, "worker");
    machine.losing(|kernel| kernel.end(parent, 0));
    machine.kernel.take(child, Step::Exec("chrome"));
    // Long enough for one child to settle, while the other still holds the parent.
    machine.kernel.run_for(SECOND / 10);
    machine.drain();
    machine.review();
    assert_eq!(machine.core.model.table.audit(), Ok(()));
}

/// The frees come in any order, so a link is often retired before those that forked it.
#[test]
fn a_chain_of_a_hundred_thousand_leaves_few_dead_ancestors() {
    const LINKS: usize = 100_000;
    let mut machine = Machine::calm(SPARE_IGNORED);
    let (mut tip, mut largest) = (APP, 0);
    for link in 1..=LINKS {
        let next = machine.kernel.fork(tip, Into::Same).unwrap();
        machine.kernel.end(std::mem::replace(&mut tip, next), 0);
        if link % 500 == 0 {
            machine.run_for(SECOND / 10);
            largest = largest.max(machine.core.model.table.size());
        }
    }
    machine.rest();
    assert_eq!(machine.reparents().len(), LINKS);
    assert!(largest < 5000, "the table grew to {largest}");
    let table = &machine.core.model.table;
    assert_eq!(table.audit(), Ok(()));
    assert!(table.all().any(|process| process.key == machine.kernel[APP].key));
}

#[test]
fn an_old_zombie_whose_adopter_reaps_it_unasked_is_seen_to_be_adopted() {
    let mut machine = Machine::calm("");
    machine.kernel[APP].habit = Habit::NeverWaits;
    let child = machine.kernel.run(APP, "worker");
    machine.kernel.end(child, 0);
    machine.rest();
    machine.kernel[INIT].habit = Habit::IgnoresSigchld;
    machine.kernel.end(APP, 0);
    machine.review_racing(|_| ());
    machine.rest();
    assert_eq!(machine.reparents().len(), 1);
}

#[test]
fn a_dead_child_is_seen_to_be_adopted_though_its_adopter_goes_first() {
    let mut machine = Machine::calm("");
    let adopter = machine.kernel.run(APP, "subreaper");
    machine.kernel[adopter].is_subreaper = true;
    let parent = machine.kernel.run(adopter, "job");
    let child = machine.kernel.run(parent, "worker");
    machine.kernel[parent].habit = Habit::NeverWaits;
    machine.kernel[adopter].habit = Habit::IgnoresSigchld;
    machine.kernel.end(child, 0);
    machine.kernel.end(parent, 0);
    machine.kernel.end(adopter, 0);
    machine.kernel.take(adopter, Step::Free);
    machine.rest();
    let adopted: Vec<_> = machine.reparents().iter().map(|one| one.child).collect();
    assert_eq!(adopted, [machine.kernel[child].key]);
}

#[test]
fn a_zombie_two_namespaces_down_is_seen_to_be_adopted() {
    let mut machine = Machine::calm("");
    machine.kernel.start_thread(INIT);
    machine.kernel[INIT].threads.remove(0);
    machine.kernel[APP].habit = Habit::NeverWaits;
    let sandbox = machine.kernel.fork(APP, Into::New).unwrap();
    machine.kernel.end(sandbox, 0);
    machine.kernel.end(APP, 0);
    machine.rest();
    let adopted: Vec<_> = machine.reparents().iter().map(|one| one.child).collect();
    assert_eq!(adopted, [machine.kernel[sandbox].key]);
}

#[test]
fn a_writer_whose_leaving_was_lost_still_counts_against_held_output() {
    let mut machine = Machine::calm("");
    let writer = machine.kernel.run(APP, "server");
    machine.kernel.pipe_output(writer, APP);
    machine.kernel.leave_behind(writer, "worker");
    machine.losing(|kernel| kernel.take(writer, Step::Migrate(Group::Elsewhere)));
    machine.rest();
    assert_eq!(machine.status().findings, []);
}

#[test]
fn an_adopter_is_not_blamed_for_the_orphans_of_what_it_had_adopted() {
    let (mut machine, launcher) = Machine::calm_after("", |kernel| {
        kernel[APP].is_subreaper = true;
        let job = kernel.fork(APP, Into::Same).unwrap();
        let launcher = kernel.fork(job, Into::Same).unwrap();
        kernel.end(job, 0);
        launcher
    });
    machine.repeat(5, SECOND, |kernel| _ = kernel.leave_behind(launcher, "worker"));
    machine.kernel.end(launcher, 0);
    machine.rest();
    assert_eq!(machine.status().findings, []);
}

#[test]
fn a_parent_that_becomes_a_subreaper_during_a_snapshot_did_not_surely_fork_its_child() {
    let (mut machine, child) = Machine::calm_after("", |kernel| kernel.run(APP, "worker"));
    assert_eq!(machine.process(child).parentage(), Parentage::Own);
    machine.kernel[APP].is_subreaper = true;
    machine.review();
    assert_eq!(machine.process(child).parentage(), Parentage::Unknown);
}

#[test]
fn a_subreaper_whose_leaving_was_lost_is_not_taken_for_the_creator() {
    let mut machine = Machine::calm("");
    let orphan = machine.losing(|kernel| {
        kernel[APP].is_subreaper = true;
        let orphan = kernel.leave_behind(APP, "worker");
        kernel.take(APP, Step::Migrate(Group::Elsewhere));
        orphan
    });
    machine.review();
    assert!(!machine.process(orphan).birth_parent_is_certain());
}

#[test]
fn a_parent_that_turns_out_to_adopt_is_doubted_after_a_restart_and_beyond_the_scope() {
    for (is_restarted, group) in [(true, Group::Jobs), (false, Group::Elsewhere)] {
        let (mut machine, (parent, child)) = Machine::calm_after("", |kernel| {
            let parent = kernel.run_in(group, 0, "worker");
            (parent, kernel.run_in(Group::Jobs, parent, "worker"))
        });
        assert!(machine.process(child).birth_parent_is_certain());
        let adopt = |machine: &mut Machine| machine.kernel[parent].is_subreaper = true;
        match is_restarted {
            true => machine.restart(Stop::Orderly, adopt),
            false => adopt(&mut machine),
        }
        machine.review();
        assert!(!machine.process(child).birth_parent_is_certain(), "{group:?}");
    }
}

#[test]
fn a_subreaper_is_doubted_when_only_its_exec_shows_what_it_is() {
    let (mut machine, child) = Machine::calm_after("", |kernel| kernel.run(APP, "worker"));
    assert!(machine.process(child).birth_parent_is_certain());
    machine.kernel[APP].is_subreaper = true;
    machine.kernel.take(APP, Step::Exec("launcher"));
    machine.kernel.take(APP, Step::Migrate(Group::Elsewhere));
    machine.review();
    assert!(!machine.process(child).birth_parent_is_certain());
}
