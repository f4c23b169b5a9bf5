//! What one daemon hands to the next.

use super::verdicts::leak_a_zombie;
use super::{APP, CONTAINER, ENFORCE, FAILURE, INIT, Machine};
use crate::history::{Query, Search};
use crate::output::Signal;
use crate::report::{ActionResult, AnsweredBy, Evidence, History, Kind, Reason};
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Kernel, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Group, Habit, Id, MINUTE, SECOND};

impl Machine {
    pub fn restart_after(&mut self, stop: Stop, downtime: u64) {
        self.restart(stop, |machine| machine.kernel.run_for(downtime));
    }

    pub fn history(&self) -> History {
        let mut search = Search::new(Query::default());
        search.take_file("history", &self.outside.history_file());
        search.finish(AnsweredBy::Snapshot)
    }
}

fn with_abandoned_worker() -> (Machine, Id) {
    let mut machine = Machine::calm("");
    let worker = machine.kernel.run(APP, "worker");
    machine.abandon();
    (machine, worker)
}

#[test]
fn a_finding_keeps_its_id_culprit_evidence_and_start() {
    for stop in [Stop::Orderly, Stop::Killed] {
        let (mut machine, _) = with_abandoned_worker();
        let before = machine.finding(Kind::Abandoned);
        machine.restart_after(stop, 3 * 24 * 60 * MINUTE);
        let after = machine.finding(Kind::Abandoned);
        assert_eq!(
            (&after.id, &after.culprit, &after.since),
            (&before.id, &before.culprit, &before.since)
        );
        assert_eq!((after.evidence, after.origins), (Evidence::Witnessed, before.origins));
        assert_eq!(machine.outside.events.len(), 1, "it opens once");
        assert!(machine.status().notes.iter().any(|note| note.contains("is a gap")));
        assert_eq!(machine.history().gaps[0].from_is_exact, stop == Stop::Orderly);
    }
}

#[test]
fn an_orphan_within_its_grace_keeps_its_culprit_through_a_crash() {
    let mut machine = Machine::calm("");
    machine.kernel.run(APP, "worker");
    machine.kernel.kill(APP, SIGKILL, Some(INIT));
    machine.run_for(50 * SECOND);
    machine.restart_after(Stop::Killed, 15 * SECOND);
    assert_eq!(
        machine.finding(Kind::Abandoned).origins[0].describe(),
        "parent killed by tini (SIGKILL)"
    );
}

#[test]
fn a_parent_that_ends_between_two_daemons_is_not_blamed() {
    let mut machine = Machine::calm(ENFORCE);
    let worker = machine.kernel.run(APP, "worker");
    machine.restart(Stop::Orderly, |machine| machine.kernel.end(APP, FAILURE));
    machine.run_for(10 * MINUTE);
    assert!(machine.process(worker).has_gap && machine.outside.signals.is_empty());
    let finding = machine.finding(Kind::Abandoned);
    assert_eq!((finding.evidence, finding.culprit), (Evidence::Guessed, None));
}

#[test]
fn a_leak_that_ends_between_two_daemons_is_resolved_and_marked_so() {
    let (mut machine, worker) = with_abandoned_worker();
    machine.restart(Stop::Orderly, |machine| {
        machine.kernel.end(worker, 0);
        machine.kernel.run_for(MINUTE);
    });
    assert_eq!(machine.core.tracker.open().count(), 0);
    let resolution = machine.history().findings[0].resolved.clone().unwrap();
    assert!(resolution.summary.ends_with("reaper was not running, and did not see when."));
}

#[test]
fn a_rule_acts_on_restored_lineage_only_if_no_member_was_born_or_replaced_meanwhile() {
    type Change = fn(&mut Kernel, Id);
    let changes: [(Change, bool); 3] = [
        (|_, _| (), true),
        (|kernel, worker| _ = kernel.run(worker, "worker"), false),
        (|kernel, worker| kernel.take(worker, Step::Exec("worker")), false),
    ];
    for (change, is_ended) in changes {
        let (mut machine, worker) = with_abandoned_worker();
        machine.restart(Stop::Orderly, |machine| change(&mut machine.kernel, worker));
        machine.restart_after(Stop::Orderly, SECOND);
        machine.reload(ENFORCE);
        machine.run_for(MINUTE);
        assert_eq!(machine.signals_of(worker) == [Signal::Terminate], is_ended);
    }
}

#[test]
fn a_back_off_carries_on() {
    let (mut machine, worker) = with_abandoned_worker();
    machine.reload(ENFORCE);
    let attempts = |machine: &Machine| {
        machine
            .outside
            .audit_log
            .iter()
            .filter(|one| one.result == ActionResult::Incomplete)
            .count()
    };
    machine.kernel.unkillable.push(worker);
    machine.run_until(|machine| attempts(machine) == 4);
    machine.run_for(5 * SECOND);
    machine.restart_after(Stop::Killed, SECOND);
    machine.run_for(3 * MINUTE);
    assert_eq!(attempts(&machine), 4, "the fourth wait is four minutes");
    machine.run_for(2 * MINUTE);
    assert_eq!(attempts(&machine), 5);
}

#[test]
fn a_dry_run_records_a_tree_once_across_restarts() {
    let (mut machine, _) = with_abandoned_worker();
    machine.reload(&ENFORCE.replace("'on'", "'dry-run'"));
    machine.run_for(MINUTE);
    machine.restart_after(Stop::Killed, SECOND);
    machine.run_for(MINUTE);
    assert_eq!(machine.outside.audit_log.len(), 1);
}

#[test]
fn a_forecast_that_rests_on_samples_carries_on() {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(CONTAINER, 500);
    machine.repeat(100, 12 * SECOND, |kernel| kernel.start_thread(APP));
    let before = machine.finding(Kind::PidPressure);
    machine.restart_after(Stop::Orderly, 10 * SECOND);
    assert_eq!(machine.finding(Kind::PidPressure).since, before.since);
}

#[test]
fn refusals_carry_on_and_old_ones_do_not_come_back() {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(CONTAINER, 5);
    machine.repeat(6, SECOND, leak_a_zombie);
    let before = machine.finding(Kind::PidPressure);
    machine.restart_after(Stop::Orderly, 10 * SECOND);
    assert_eq!(machine.finding(Kind::PidPressure).headline, before.headline);

    machine.run_for(10 * MINUTE);
    machine.restart_after(Stop::Orderly, 10 * SECOND);
    machine.run_for(SECOND);
    assert!(machine.status().findings.iter().all(|finding| finding.kind != Kind::PidPressure));
}

#[test]
fn held_output_is_not_resolved_while_descriptors_cannot_be_listed() {
    let mut machine = Machine::calm("");
    let holder = machine.kernel.leave_behind(APP, "worker");
    machine.kernel.pipe_output(holder, APP);
    machine.rest();
    let before = machine.finding(Kind::OutputHeld);
    machine.faults.fails_scans = true;
    machine.restart_after(Stop::Orderly, MINUTE);
    machine.run_for(10 * MINUTE);
    machine.faults.fails_scans = false;
    machine.run_for(5 * SECOND);
    assert_eq!(machine.finding(Kind::OutputHeld).since, before.since);
}

#[test]
fn a_checkpoint_from_another_site_is_skipped_and_a_reboot_resolves_what_was_open() {
    type Change = fn(&mut Machine);
    let changes: [(Change, &str); 3] = [
        (|machine| machine.site.boot_id = "second".into(), "before the host was booted"),
        (|machine| machine.site.pid_namespace = 2, "another PID namespace"),
        (|machine| machine.site.scope = None, "another --cgroup"),
    ];
    for (index, (change, why)) in changes.into_iter().enumerate() {
        let (mut machine, _) = with_abandoned_worker();
        let id = machine.finding(Kind::Abandoned).id;
        machine.restart(Stop::Orderly, change);
        let status = machine.status();
        assert!(status.findings.iter().all(|finding| finding.evidence != Evidence::Witnessed));
        assert!(status.notes.iter().any(|note| note.contains(why)), "{:?}", status.notes);
        let past = machine.history().findings.into_iter().find(|one| one.id == id).unwrap();
        assert_eq!(past.resolved.map(|one| one.reason), (index == 0).then_some(Reason::Restarted));
        assert_eq!(past.last_seen.is_some(), index != 0);
    }
}

#[test]
fn after_its_start_a_machine_at_rest_writes_nothing_whether_or_not_it_has_a_finding() {
    let mut healthy = Machine::calm("");
    healthy.repeat(60, MINUTE, |kernel| {
        let job = kernel.run(APP, "job");
        kernel.end(job, 0);
    });
    assert_eq!((healthy.outside.checkpoints_written, healthy.outside.history.len()), (1, 0));

    let (mut leaking, _) = with_abandoned_worker();
    leaking.run_for(MINUTE);
    let written = (leaking.outside.checkpoints_written, leaking.outside.history.len());
    leaking.run_for(120 * MINUTE);
    assert_eq!((leaking.outside.checkpoints_written, leaking.outside.history.len()), written);
}

#[test]
fn a_workload_that_makes_findings_without_pause_gets_only_its_share_of_the_history() {
    let mut machine = Machine::calm("");
    for round in 0..12 {
        let name = |number| &*format!("careless-{round}-{number}").leak();
        let parents: Vec<_> = (0..50).map(|n| machine.kernel.run(APP, name(n))).collect();
        for &parent in &parents {
            machine.kernel[parent].habit = Habit::NeverWaits;
            let child = machine.kernel.run(parent, "job");
            machine.kernel.end(child, 0);
        }
        machine.run_for(20 * SECOND);
        parents.into_iter().for_each(|parent| machine.kernel.end(parent, 0));
        machine.run_for(20 * SECOND);
    }
    let findings = machine.history().findings;
    assert!((300..310).contains(&findings.len()), "{}", findings.len());
    assert!(findings.iter().all(|finding| finding.resolved.is_some()));
    assert!(machine.status().notes.iter().any(|note| note.contains("faster than the history")));
}

#[test]
fn an_orphan_that_left_a_workload_which_has_since_ended_is_still_not_abandoned() {
    let mut machine = Machine::calm(ENFORCE);
    let starter = machine.kernel.run(0, "starter");
    machine.kernel.take(starter, Step::Migrate(Group::Jobs));
    let moved = machine.kernel.run(starter, "worker");
    machine.kernel.end(starter, FAILURE);
    machine.run_for(SECOND);
    machine.kernel.take(moved, Step::Migrate(CONTAINER));
    machine.run_for(10 * MINUTE);
    machine.restart_after(Stop::Orderly, SECOND);
    machine.rest();
    assert!(machine.status().findings.is_empty() && machine.outside.signals.is_empty());
}

#[test]
fn zombies_that_are_all_new_after_a_restart_are_still_the_same_finding() {
    let mut machine = Machine::calm("");
    machine.repeat(1, MINUTE, leak_a_zombie);
    let before = machine.finding(Kind::UnreapedChildren);
    machine.restart(Stop::Killed, |machine| {
        machine.kernel.release(APP + 1);
        leak_a_zombie(&mut machine.kernel);
        machine.kernel.run_for(60 * MINUTE);
    });
    machine.run_for(MINUTE);
    assert_eq!(machine.finding(Kind::UnreapedChildren).since, before.since);
}

#[test]
fn a_zombie_that_went_between_two_daemons_is_not_put_down_to_its_adopter() {
    let mut machine = Machine::calm("");
    machine.kernel[INIT].habit = Habit::NeverWaits;
    let orphan = machine.kernel.leave_behind(APP, "worker");
    machine.run_for(SECOND);
    machine.kernel.end(orphan, 0);
    machine.rest();
    machine.restart(Stop::Orderly, |machine| machine.kernel.release(orphan));
    assert!(!machine.process(INIT).collects_adopted);
}

#[test]
fn an_action_that_failed_long_before_a_crash_has_cleaned_nothing() {
    let (mut machine, worker) = with_abandoned_worker();
    machine.kernel.unkillable.push(worker);
    machine.clean(&machine.finding(Kind::Abandoned).id, false, 0).unwrap();
    machine.run_for(60 * MINUTE);
    machine.restart(Stop::Killed, |machine| machine.kernel.end(worker, 0));
    assert_eq!(machine.status().resolved[0].resolved.as_ref().unwrap().reason, Reason::Stopped);
}

#[test]
fn a_dead_culprit_with_a_title_keeps_its_finding_and_its_ignore_entry_but_not_its_title() {
    for (config, findings) in [("", 1), ("[[ignore]]\nname = 'npm run dev'", 0)] {
        let (mut machine, npm) = Machine::calm_after(config, |kernel| {
            let npm = kernel.run(APP, "node");
            kernel[npm].title = Some("npm run dev");
            npm
        });
        machine.kernel.run(npm, "worker");
        machine.kernel.end(npm, FAILURE);
        machine.rest();
        let ids = |machine: &Machine| -> Vec<_> {
            machine.status().findings.into_iter().map(|one| one.id).collect()
        };
        let before = ids(&machine);
        machine.restart_after(Stop::Orderly, SECOND);
        assert_eq!((before.len(), &before), (findings, &ids(&machine)));
        let stored = [machine.outside.checkpoint.unwrap(), machine.outside.history].concat();
        // Only the configuration's own words may be there.
        assert_eq!(String::from_utf8(stored).unwrap().contains("run dev"), !config.is_empty());
    }
}

#[test]
fn the_history_has_an_open_finding_as_it_was_when_the_daemon_stopped() {
    let mut machine = Machine::calm("");
    machine.repeat(5, MINUTE, leak_a_zombie);
    machine.restart(Stop::Orderly, |machine| assert_eq!(machine.history().findings[0].count, 5));
}
