//! Guards that lack a fact, and terminations in a slow daemon, at the default graces.

use std::time::Duration;

use rustix::process::Signal;

use super::exit::SIGKILL;
use super::kernel::{Into, Step};
use super::stage::Stage;
use super::truth::{Id, MILLISECOND, SECOND};
use crate::clock::Moment;
use crate::enforce::terminate::Termination;
use crate::lineage::Cause;

const RULE: &str = "[[enforce.rule]]\naction = 'terminate'\ncgroup = '/lab/*'\n";
const TERM_GRACE: u64 = 3 * SECOND;

/// Kills the application, and waits out the grace.
fn abandon(stage: &mut Stage) {
    stage.kernel.kill(stage.app, SIGKILL, None);
    stage.rest();
}

fn refusals(stage: &mut Stage) -> Vec<String> {
    assert!(stage.targets().is_empty());
    stage.plans().into_iter().filter_map(|planned| planned.plan.refusal).collect()
}

#[test]
fn an_unread_name_is_covered_by_an_entry_for_any_name_until_it_is_read() {
    let mut stage = Stage::new().configured("[[ignore]]\nname = 'keep.py'");
    let script = stage.kernel.run(stage.app, "python3");
    stage.losing(|kernel| kernel.take(script, Step::Exec("python3")));
    stage.observer.stuck = vec![script];
    abandon(&mut stage);
    assert!(refusals(&mut stage)[0].contains("an ignore entry by name may cover it"));
    stage.observer.stuck.clear();
    assert_eq!(stage.targets(), [script]);
}

#[test]
fn a_runtimes_name_makes_a_handover_only_with_privilege_and_spares_either_way() {
    for (is_privileged, cause, findings) in
        [(true, Cause::Handover, 0), (false, Cause::ParentKilled, 1)]
    {
        let mut stage = Stage::new().configured(RULE);
        stage.kernel[stage.app].is_privileged = is_privileged;
        stage.kernel.take(stage.app, Step::Exec("containerd-shim"));
        stage.kernel.run(stage.app, "worker");
        abandon(&mut stage);
        assert_eq!(stage.observer.listener.reparents[0].cause, cause);
        assert_eq!(refusals(&mut stage).len(), findings);
    }
}

#[test]
fn a_rule_without_a_name_waits_while_sockets_cannot_be_listed() {
    let mut stage = Stage::new().configured(RULE);
    let worker = stage.kernel.run(stage.app, "worker");
    abandon(&mut stage);
    assert_eq!(stage.targets(), [worker]);
    stage.observer.facts.scan_failure = Some("it took too long".into());
    assert!(refusals(&mut stage)[0].contains("it may hold a listening socket"));
}

/// Sends one signal in each step of `pace`. Only SIGKILL ends a process, and `on_term` is how it
/// answers SIGTERM. Gives each signal with its target and time.
fn terminate(
    stage: &mut Stage,
    pace: u64,
    on_term: impl Fn(&mut Stage, Id),
) -> Vec<(Id, Signal, u64)> {
    stage.observer.review(&mut stage.kernel);
    let (planned, grace) = (stage.plans().remove(0), Duration::from_nanos(TERM_GRACE));
    let observer = &mut stage.observer;
    let mut termination =
        Termination::begin(&mut observer.table, &observer.facts, &planned, <_>::default(), grace);
    let mut sent = Vec::new();
    while !termination.is_empty() && !termination.is_overdue(Moment(stage.kernel.now)) {
        let due = termination.take_due(&stage.observer.table, Moment(stage.kernel.now), 1);
        stage.kernel.run_for(pace);
        stage.observer.drain(&mut stage.kernel);
        let changed = stage.observer.table.take_changes_of_followed();
        termination.take_in(&stage.observer.scene(&stage.kernel), &changed);
        for (key, _) in due {
            let scene = stage.observer.scene(&stage.kernel);
            let Some(signal) = termination.signal_after_guards(&scene, key) else { continue };
            let (id, now) = (stage.kernel.id_of(key), stage.kernel.tick());
            termination.note_sent(key, signal, Moment(now));
            sent.push((id, signal, now));
            match signal {
                Signal::KILL => stage.kernel.kill(id, SIGKILL, None),
                _ => on_term(stage, id),
            }
        }
        termination.confirm_ends(&stage.observer.table, usize::MAX, |_| true);
    }
    sent
}

#[test]
fn every_member_gets_sigterm_and_its_whole_grace_however_slow_the_daemon_is() {
    for pace in [MILLISECOND, SECOND, 20 * SECOND] {
        let mut stage = Stage::new().configured("");
        let root = stage.kernel.run(stage.app, "worker");
        let mut members: Vec<_> = (0..20).map(|_| stage.kernel.run(root, "worker")).collect();
        members.push(root);
        abandon(&mut stage);
        let sent = terminate(&mut stage, pace, |_, _| ());
        for member in members {
            let own: Vec<_> = sent.iter().filter(|one| one.0 == member).collect();
            let [(_, Signal::TERM, termed), (_, Signal::KILL, killed)] = own[..] else {
                panic!("#{member} got {own:?} at a pace of {pace}");
            };
            assert!(killed - termed >= TERM_GRACE && !stage.kernel[member].is_alive());
        }
    }
}

#[test]
fn a_child_from_before_its_parents_sigterm_has_its_own_grace_and_clean_up_shares_it() {
    let mut stage = Stage::new().configured("");
    let root = stage.kernel.run(stage.app, "worker");
    let second = stage.kernel.run(root, "worker");
    abandon(&mut stage);
    let fork_both = |stage: &mut Stage, id| {
        if id == root {
            stage.kernel.fork(second, Into::Same);
            stage.kernel.fork(root, Into::Same);
        }
    };
    let sent = terminate(&mut stage, SECOND, fork_both);
    let signals =
        |id| -> Vec<_> { sent.iter().filter(|one| one.0 == id).map(|one| one.1).collect() };
    assert_eq!(signals(second + 1), [Signal::TERM, Signal::KILL]);
    assert_eq!(signals(second + 2), [Signal::KILL]);
}

#[test]
fn a_member_that_becomes_ignored_shelters_its_children_from_sigkill() {
    let mut stage = Stage::new().configured("[[ignore]]\nname = 'keeper'");
    let root = stage.kernel.run(stage.app, "worker");
    let changer = stage.kernel.run(root, "make");
    stage.kernel.run(changer, "worker");
    abandon(&mut stage);
    let change = |stage: &mut Stage, id| {
        if id == changer + 1 {
            stage.kernel.take(changer, Step::Exec("keeper"));
        }
    };
    let sent = terminate(&mut stage, MILLISECOND, change);
    let killed: Vec<_> = sent.iter().filter(|one| one.1 == Signal::KILL).map(|one| one.0).collect();
    assert_eq!(killed, [root]);
}
