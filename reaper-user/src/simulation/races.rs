//! Single histories that random ones have shown to be hard.

use super::exit::SIGKILL;
use super::kernel::{Into, Step};
use super::stage::Stage;
use super::truth::{Group, Habit, IGNORED, Life, SECOND};
use crate::lineage::{Cause, Parentage};

const FAILURE: u32 = 1 << 8;

#[test]
fn a_child_does_not_inherit_a_name_that_a_lost_exec_replaced() {
    let mut stage = Stage::new();
    let parent = stage.kernel.run(stage.app, "worker");
    stage.losing(|kernel| kernel.take(parent, Step::Exec(IGNORED)));
    let child = stage.kernel.fork(parent, Into::Same).unwrap();
    let control = stage.kernel.run(stage.app, "worker");
    stage.kernel.end(stage.app, FAILURE);
    stage.rest();
    assert_eq!(stage.entry(child).name(), IGNORED);
    assert_eq!(stage.targets(), [control]);
}

#[test]
fn an_exec_that_is_lost_during_a_snapshot_still_renames() {
    let mut stage = Stage::new();
    stage.observer.snapshot_after(&mut stage.kernel, |kernel| {
        kernel.loss = 100;
        kernel.take(stage.app, Step::Exec(IGNORED));
        kernel.loss = 0;
    });
    stage.rest();
    assert_eq!(stage.entry(stage.app).name(), IGNORED);
}

#[test]
fn a_process_whose_leaving_was_lost_is_in_no_plan() {
    let mut stage = Stage::new();
    let root = stage.kernel.run(stage.app, "worker");
    let leaver = stage.kernel.run(root, "worker");
    stage.kernel.end(stage.app, FAILURE);
    stage.rest();
    assert_eq!(stage.targets(), [root, leaver]);
    stage.losing(|kernel| kernel.take(leaver, Step::Migrate(Group::Elsewhere)));
    assert_eq!(stage.targets(), [root]);
}

#[test]
fn a_process_that_was_taken_for_dead_is_watched_when_it_returns() {
    let mut stage = Stage::new();
    let app = stage.app;
    stage.kernel.run(app, "worker");
    stage.losing(|kernel| kernel.take(app, Step::Migrate(Group::Elsewhere)));
    stage.rest();
    assert!(!stage.entry(app).is_watched());
    stage.kernel.take(app, Step::Migrate(Group::Jobs));
    stage.rest();
    assert!(stage.entry(app).is_alive());
}

#[test]
fn a_lost_exit_invents_no_orphan() {
    let mut stage = Stage::new();
    let command = stage.kernel.run(stage.app, "worker");
    stage.losing(|kernel| kernel.end(command, 0));
    stage.kernel.end(stage.app, 0);
    stage.rest();
    assert_eq!(stage.observer.listener.reparents.len(), 0);
}

#[test]
fn a_zombie_whose_exit_began_before_the_observer_is_seen_to_be_adopted() {
    let (mut stage, child) = Stage::after(|kernel, app| {
        let child = kernel.run(app, "worker");
        (kernel[child].life, kernel[app].habit) = (Life::Exiting, Habit::NeverWaits);
        child
    });
    stage.kernel.take(child, Step::Notify);
    stage.kernel.setting.has_lazy_rcu = true;
    stage.kernel.end(stage.app, FAILURE);
    stage.rest();
    let adopters: Vec<_> = stage.observer.listener.reparents.iter().map(|one| one.to).collect();
    assert_eq!(adopters, [Some(stage.kernel[stage.init].key)]);
}

#[test]
fn a_container_that_starts_during_a_snapshot_is_handed_over_without_a_gap() {
    let mut stage = Stage::new();
    let runc = stage.kernel.run(0, "runc");
    let init = stage.kernel.fork(runc, Into::New).unwrap();
    stage.observer.snapshot_after(&mut stage.kernel, |kernel| {
        kernel.take(init, Step::Migrate(Group::Container(1)));
        kernel.end(runc, 0);
    });
    stage.rest();
    let causes: Vec<_> = stage.observer.listener.reparents.iter().map(|one| one.cause).collect();
    assert_eq!(causes, [Cause::Handover]);
    assert!(!stage.entry(init).has_gap);
}

#[test]
fn a_process_that_leaves_during_a_snapshot_does_not_call_for_more_for_ever() {
    let mut stage = Stage::new();
    stage.observer.snapshot_after(&mut stage.kernel, |kernel| {
        let leaver = kernel.fork(stage.app, Into::Same).unwrap();
        kernel.fork(leaver, Into::Same);
        kernel.take(leaver, Step::Migrate(Group::Elsewhere));
        kernel.end(stage.app, 0);
    });
    let leavers_child = stage.kernel.tasks.len() - 1;
    stage.kernel.end(leavers_child, 0);
    stage.rest();
    assert_eq!(stage.observer.table.wants_snapshot_since(), None);
}

#[test]
fn the_killer_is_named_though_a_snapshot_found_the_parent_dead_first() {
    let mut stage = Stage::new();
    let parent = stage.kernel.run(stage.app, "worker");
    for id in [stage.init, stage.app, parent] {
        stage.kernel[id].habit = Habit::NeverWaits;
    }
    stage.observer.snapshot_after(&mut stage.kernel, |kernel| {
        let child = kernel.fork(parent, Into::Same).unwrap();
        kernel.end(child, 0);
        kernel.kill(parent, SIGKILL, Some(stage.app));
        kernel.run_for(SECOND / 100);
    });
    let senders: Vec<_> = stage.observer.listener.reparents.iter().map(|one| one.sender).collect();
    assert_eq!(senders, [Some(stage.kernel[stage.app].key)]);
}

#[test]
fn a_child_that_moved_in_a_teardown_is_not_its_adopters_own() {
    let mut stage = Stage::new();
    let child = stage.kernel.run(stage.app, "worker");
    // Its exit has begun, and is stuck short of ending the namespace.
    stage.kernel[stage.init].life = Life::Doomed;
    stage.kernel.kill(stage.app, SIGKILL, None);
    stage.rest();
    assert_eq!(stage.entry(child).parent, stage.kernel[stage.init].key);
    assert_eq!(stage.entry(child).parentage(), Parentage::Unknown);
}

#[test]
fn a_parent_that_joins_the_table_late_keeps_its_holds() {
    let mut stage = Stage::new();
    let app = stage.app;
    stage.kernel[app].habit = Habit::NeverWaits;
    let parent = stage.losing(|kernel| kernel.run(app, "worker"));
    let child = stage.kernel.run(parent, "worker");
    stage.kernel.run(parent, "worker");
    stage.losing(|kernel| kernel.end(parent, 0));
    stage.kernel.take(child, Step::Exec("chrome"));
    // Long enough for one child to settle, while the other still holds the parent.
    stage.kernel.run_for(SECOND / 10);
    stage.observer.drain(&mut stage.kernel);
    stage.observer.snapshot(&mut stage.kernel);
    assert_eq!(stage.observer.table.audit(), Ok(()));
}

/// The frees come in any order, so a link is often retired before those that forked it.
#[test]
fn a_chain_of_a_hundred_thousand_leaves_few_dead_ancestors() {
    const LINKS: usize = 100_000;
    let mut stage = Stage::new();
    let (mut tip, mut largest) = (stage.app, 0);
    for link in 1..=LINKS {
        let next = stage.kernel.fork(tip, Into::Same).unwrap();
        stage.kernel.end(std::mem::replace(&mut tip, next), 0);
        if link % 500 == 0 {
            stage.observer.keep_up(&mut stage.kernel);
            largest = largest.max(stage.observer.table.len());
        }
    }
    stage.rest();
    assert_eq!(stage.observer.listener.reparents.len(), LINKS);
    assert!(largest < 5000, "the table grew to {largest}");
    let table = &stage.observer.table;
    assert_eq!(table.audit(), Ok(()));
    assert!(table.all().any(|process| process.key == stage.kernel[stage.app].key));
}
