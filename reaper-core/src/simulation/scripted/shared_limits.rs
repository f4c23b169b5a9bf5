//! A limit above several tenants: who is named, and what its victims are told.

use super::verdicts::leak_a_zombie;
use super::{APP, CONTAINER, Machine};
use crate::diagnose::Excuse;
use crate::report::{Finding, Kind, Status};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::truth::{Group, Habit, Id, MINUTE, SECOND};
use crate::views::{self, Selection, Within};

const HOG: Group = Group::Container(1);

impl Machine {
    /// Beside the first container, a shim with many threads and a large, steady database.
    fn crowded(config: &str) -> Self {
        let (mut machine, ()) = Self::calm_after(config, |kernel| {
            kernel.pid_max = 5000;
            let shim = kernel.start_runtime();
            let database = kernel.start_under(shim, 2, "postgres");
            (0..60).for_each(|_| kernel.start_thread(shim));
            (0..200).for_each(|_| _ = kernel.run(database, "postgres"));
        });
        machine.kernel.limits.insert(Group::Lab, 400);
        machine.run_for(2 * MINUTE);
        machine
    }

    fn start_hog(&mut self) -> Id {
        let hog = self.kernel.start_container(HOG, "spawn.py");
        self.kernel[hog].habit = Habit::NeverWaits;
        hog
    }

    fn status_of(&self, group: Group) -> Status {
        let selection = Selection { target: Some(group.path()), ..Selection::default() };
        views::status_of(&self.core, Within(None), &selection, false).unwrap()
    }

    fn excuse_of(&self, id: Id) -> Option<Excuse> {
        self.core.pressure.excuse_of(self.process(id).workload().unwrap())
    }
}

fn holders(finding: &Finding) -> Vec<&str> {
    finding.holders.iter().map(|holder| &*holder.cgroup).collect()
}

fn be_refused(kernel: &mut Kernel) {
    assert_eq!(kernel.fork(APP, Into::Same), None);
}

#[test]
fn whoever_has_grown_is_named_to_the_victims_and_never_the_largest_or_the_shim() {
    // In one burst or slowly, with live processes or with zombies.
    for (step, lifetime) in [(200, 600 * MINUTE), (200, 0), (1, 600 * MINUTE), (1, 0)] {
        let mut machine = Machine::crowded("");
        let hog = machine.start_hog();
        machine.repeat(200 / step, 2 * SECOND, |kernel| {
            for child in (0..step).filter_map(|_| kernel.fork(hog, Into::Same)).collect::<Vec<_>>()
            {
                kernel.schedule(lifetime, child, Step::Exit(0));
            }
        });
        machine.repeat(20, 30 * SECOND, be_refused);

        let status = machine.status_of(CONTAINER);
        let [finding] = &status.findings[..] else { panic!("{status:#?}") };
        assert_eq!(holders(finding), [HOG.path()], "{step} {lifetime}: {finding:#?}");
        assert_eq!(&*finding.at_fault.as_ref().unwrap().name, "spawn.py");
        assert_eq!(status.workloads[0].tasks.to_string(), "400/400 shared");
        assert_eq!(machine.excuse_of(APP), Some(Excuse::Shared));
    }
}

#[test]
fn a_refusal_by_its_own_limit_has_no_excuse_unless_it_is_ignored() {
    for (config, excuse) in [("", None), ("[[ignore]]\nname = 'make'", Some(Excuse::Ignored))] {
        let mut machine = Machine::crowded(config);
        machine.kernel.limits.insert(CONTAINER, 20);
        machine.repeat(30, SECOND, leak_a_zombie);
        machine.run_for(10 * SECOND);
        assert_eq!(machine.excuse_of(APP), excuse);
        assert_eq!(machine.status_of(Group::Container(2)).findings, []);
    }
}

#[test]
fn a_victims_own_forecast_stays_open_while_it_cannot_grow() {
    let mut machine = Machine::crowded("");
    machine.kernel.limits.insert(CONTAINER, 70);
    machine.repeat(30, MINUTE, leak_a_zombie);
    let own = machine.finding(Kind::PidPressure).id;
    let hog = machine.start_hog();
    machine.kernel.fork_until_refused(hog, 600 * MINUTE);
    machine.repeat(40, MINUTE, be_refused);
    assert!(machine.core.tracker.open().any(|finding| finding.facts.id == own));
    assert_eq!(machine.status_of(CONTAINER).resolved, []);
}

#[test]
fn a_leak_that_is_ignored_keeps_its_advice_when_it_refuses_others() {
    let mut machine = Machine::crowded("[[ignore]]\nname = 'spawn.py'");
    let hog = machine.start_hog();
    machine.kernel.fork_until_refused(hog, 0);
    machine.repeat(4, 30 * SECOND, be_refused);
    let finding = machine.finding(Kind::PidPressure);
    assert_eq!(holders(&finding), [HOG.path()]);
    assert!(finding.fix.contains("wait"), "{finding:#?}");
}
