//! Which reparents last, and what `status` says of them with no finding.

use super::{APP, CONTAINER, INIT, Machine};
use crate::report::RecentReparents;
use crate::signal::SIGKILL;
use crate::simulation::kernel::{Kernel, Step};
use crate::simulation::truth::{Habit, Id, MILLISECOND, MINUTE, SECOND};
use crate::views::{self, Selection, Within};

/// `make` kills a shell at its timeout, and the shell's child goes on for this long.
fn time_out(kernel: &mut Kernel, parent: Id, lifetime: u64) {
    let shell = kernel.run(parent, "sh");
    let child = kernel.run(shell, "curl");
    kernel.run_for(SECOND);
    kernel.kill(shell, SIGKILL, Some(parent));
    kernel.schedule(lifetime, child, Step::Exit(0));
}

impl Machine {
    /// All, those that have lasted, and of those the ignored.
    fn reparent_counts(&self) -> [u64; 3] {
        let workload = self.process(APP).workload().unwrap();
        let counts = self.core.counters.counts(workload).unwrap();
        let [shown, ignored] = counts.lasting.map(|causes| causes.iter().sum::<u64>());
        [counts.reparents.iter().sum(), shown + ignored, ignored]
    }

    fn recent_reparents_of_target(&self) -> Vec<RecentReparents> {
        let selection = Selection { target: Some(CONTAINER.path()), ..Selection::default() };
        views::status_of(&self.core, Within(None), &selection, false).unwrap().recent_reparents
    }
}

#[test]
fn an_orphan_lasts_if_it_is_there_a_zombie_grace_later_alive_or_not() {
    for (lifetime, habit, lasting) in [
        (MILLISECOND, Habit::WaitsForAll, 0),
        (14 * SECOND, Habit::WaitsForAll, 0),
        (16 * SECOND, Habit::WaitsForAll, 8),
        (MILLISECOND, Habit::WaitsForItsOwn, 8),
    ] {
        let mut machine = Machine::calm("");
        machine.kernel[INIT].habit = habit;
        machine.repeat(8, 5 * SECOND, |kernel| time_out(kernel, APP, lifetime));
        machine.rest();
        assert_eq!(machine.reparent_counts(), [8, lasting, 0], "{lifetime} {habit:?}");
        assert_eq!(machine.status().recent_reparents.len(), usize::from(lasting > 0));
        assert_eq!(machine.recent_reparents_of_target()[0].count, 8);
    }
}

#[test]
fn status_names_the_source_and_its_fix_for_ten_minutes_with_no_finding() {
    let mut machine = Machine::calm("");
    machine.repeat(60, 9 * SECOND, |kernel| time_out(kernel, APP, 30 * SECOND));
    machine.run_for(40 * SECOND);
    let status = machine.status();
    assert_eq!((status.findings.len(), status.resolved.len()), (0, 0));
    let [recent] = &status.recent_reparents[..] else { panic!("{status:?}") };
    assert!(
        (5.0..=6.0).contains(&recent.per_minute) && recent.lasting == recent.count,
        "{recent:?}"
    );
    let source = &recent.sources[0];
    assert_eq!(source.origin.lineage[source.origin.lineage.len() - 3..], ["make", "sh", "curl"]);
    assert_eq!(&*source.at_fault.as_ref().unwrap().name, "make");
    assert!(source.fix.as_ref().unwrap().contains("group"), "{source:?}");

    machine.run_for(11 * MINUTE);
    assert_eq!(machine.recent_reparents_of_target(), []);
    assert_eq!(machine.status().workloads[0].reparents_per_minute, Some(0.0));
}

#[test]
fn what_reaper_run_holds_does_not_last() {
    let mut machine = Machine::calm("");
    let keeper = machine.kernel.run(APP, "run-keeper");
    machine.kernel[keeper].is_subreaper = true;
    machine.repeat(4, 5 * SECOND, |kernel| time_out(kernel, keeper, 30 * SECOND));
    machine.rest();
    assert_eq!(machine.reparent_counts(), [4, 0, 0]);
}

#[test]
fn what_is_ignored_is_counted_apart_and_gets_no_advice() {
    for (name, ignored) in [("curl", 4), ("make", 4), ("wget", 0)] {
        let mut machine = Machine::calm(&format!("[[ignore]]\nname = '{name}'"));
        machine.repeat(4, 5 * SECOND, |kernel| time_out(kernel, APP, 30 * SECOND));
        machine.rest();
        assert_eq!(machine.reparent_counts(), [4, 4, ignored], "{name}");
        assert_eq!(machine.recent_reparents_of_target()[0].has_fix(), ignored == 0, "{name}");
    }
}
