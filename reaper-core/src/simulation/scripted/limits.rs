//! Limits: who is blamed, how severe a forecast is, and when there is none.

use super::verdicts::leak_a_zombie;
use super::{APP, CONTAINER, FAILURE, INIT, Machine};
use crate::report::{Kind, Severity};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Group, Habit, Id, Life, MILLISECOND, MINUTE, SECOND};

impl Kernel {
    /// Gives its PID 1.
    pub(super) fn start_container(&mut self, group: Group, name: &'static str) -> Id {
        let init = self.fork(0, Into::New).unwrap();
        self.take(init, Step::Migrate(group));
        self.take(init, Step::Exec(name));
        init
    }

    /// With children that have exited, or that live for a second.
    pub(super) fn fork_until_refused(&mut self, parent: Id, lifetime: u64) {
        while let Some(child) = self.fork(parent, Into::Same) {
            self.schedule(lifetime, child, Step::Exit(0));
            self.run_for(MILLISECOND);
        }
    }
}

impl Machine {
    fn with_limit(max: u64) -> Self {
        let mut machine = Self::calm("");
        machine.kernel.limits.insert(CONTAINER, max);
        machine.kernel.pid_max = 5000;
        machine
    }

    fn seconds_to_refusal(&self) -> Option<u64> {
        self.status().workloads[0].tasks.seconds_to_refusal
    }

    fn pressure(&self) -> Option<Severity> {
        let mut findings = self.status().findings.into_iter();
        findings.find(|one| one.kind == Kind::PidPressure).map(|one| one.severity)
    }
}

#[test]
fn a_forecast_is_critical_within_15_minutes_or_within_an_hour_at_half_of_the_limit() {
    for (max, leaks, pause, severity) in [
        (2000, 20, MINUTE / 2, None),
        (150, 20, MINUTE, Some(Severity::Warning)),
        (70, 20, MINUTE, Some(Severity::Warning)),
        (70, 40, MINUTE, Some(Severity::Critical)),
        (200, 20, 4 * SECOND, Some(Severity::Critical)),
    ] {
        let mut machine = Machine::with_limit(max);
        machine.repeat(leaks, pause, leak_a_zombie);
        assert_eq!(machine.pressure(), severity, "{leaks} of {max}");
        let cause = machine.finding(Kind::UnreapedChildren);
        assert_eq!(cause.severity, severity.unwrap_or(Severity::Warning));
        assert_eq!(cause.details.iter().any(|one| one.label == "forecast"), severity.is_none());
    }
}

#[test]
fn an_info_finding_drives_no_forecast_until_half_of_the_limit_is_used() {
    let mut machine = Machine::with_limit(60);
    let worker = |kernel: &mut Kernel| _ = kernel.run(APP, "worker");
    machine.repeat(25, 10 * SECOND, worker);
    assert_eq!(
        (machine.finding(Kind::PilingUp).severity, machine.pressure()),
        (Severity::Info, None)
    );
    machine.repeat(8, 10 * SECOND, worker);
    assert_eq!(machine.pressure(), Some(Severity::Critical));
}

#[test]
fn the_rate_has_what_grows_beside_the_leak() {
    let mut machine = Machine::with_limit(1000);
    machine.repeat(30, 10 * SECOND, |kernel| {
        leak_a_zombie(kernel);
        (0..4).for_each(|_| kernel.start_thread(APP));
    });
    let (forecast, real) = (machine.seconds_to_refusal().unwrap(), (1000 - 152) * 2);
    assert!(forecast.abs_diff(real) < real / 10, "{forecast}");
}

#[test]
fn a_leak_that_is_cleaned_once_is_still_forecast_and_one_that_is_held_flat_is_not() {
    let collect = |kernel: &mut Kernel| {
        let zombies =
            kernel.children(APP).into_iter().filter(|&id| kernel[id].life == Life::Zombie);
        zombies.collect::<Vec<_>>().into_iter().for_each(|id| kernel.release(id));
    };
    let mut machine = Machine::with_limit(200);
    machine.repeat(100, 2 * SECOND, leak_a_zombie);
    collect(&mut machine.kernel);
    machine.repeat(20, 2 * SECOND, leak_a_zombie);
    let forecast = machine.seconds_to_refusal().unwrap();
    assert!(forecast.abs_diff(356) < 30, "{forecast}");
    for _ in 0..6 {
        collect(&mut machine.kernel);
        machine.repeat(40, 2 * SECOND, leak_a_zombie);
    }
    assert_eq!((machine.seconds_to_refusal(), machine.pressure()), (None, None));
}

#[test]
fn a_burst_that_has_passed_before_any_review_is_still_blamed_also_after_a_restart() {
    let mut machine = Machine::with_limit(40);
    machine.kernel.fork_until_refused(APP, 50 * MILLISECOND);
    machine.run_for(10 * SECOND);
    for _ in 0..2 {
        let finding = machine.finding(Kind::PidPressure);
        assert!(finding.headline.starts_with("forks were refused: 1 since"), "{finding:?}");
        assert!(finding.summary.starts_with("39 live processes held 98%"), "{finding:?}");
        assert_eq!(machine.blame(Kind::PidPressure), ["make", "make"]);
        machine.restart(Stop::Orderly, |_| ());
    }
}

#[test]
fn a_crash_loop_under_a_pods_limit_is_one_finding_and_never_about_the_sidecar() {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(Group::Lab, 50);
    machine.repeat(4, MINUTE, |kernel| {
        let app = kernel.start_container(Group::Container(1), "import.py");
        kernel[app].habit = Habit::NeverWaits;
        kernel.fork_until_refused(app, 0);
        assert_eq!(kernel.fork(APP, Into::Same), None);
        kernel.end(app, FAILURE);
    });
    let [finding] = &machine.status().findings[..] else { panic!("not one finding") };
    assert!(finding.headline.starts_with("forks were refused: 8 since"), "{finding:?}");
    assert_eq!(finding.cgroup, Group::Container(1).path());
    assert_eq!(machine.blame(Kind::PidPressure), ["import.py", "import.py"]);
    assert_eq!(machine.status().workloads[0].tasks.refused, Some(4));

    machine.run_for(10 * MINUTE);
    machine.kernel.start_container(Group::Container(2), "fixed");
    machine.rest();
    assert_eq!(machine.status().findings, []);
}

#[test]
fn a_crash_loop_is_never_put_on_an_idle_sandbox() {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(Group::Lab, 50);
    for pause in [30, 13, 21, 47] {
        machine.run_for(pause * SECOND);
        let app = machine.kernel.start_container(Group::Container(1), "import.py");
        machine.kernel[app].habit = Habit::NeverWaits;
        machine.kernel.fork_until_refused(app, 0);
        machine.kernel.end(app, FAILURE);
        machine.run_for(7 * SECOND);
        assert_eq!(machine.blame(Kind::PidPressure), ["import.py", "import.py"]);
    }
}

#[test]
fn a_refusal_that_ends_the_container_is_counted_and_told() {
    let mut machine = Machine::with_limit(30);
    machine.kernel[APP].habit = Habit::NeverWaits;
    machine.kernel.fork_until_refused(APP, 0);
    machine.kernel.end(INIT, FAILURE);
    machine.run_for(10 * SECOND);
    let [finding] = &machine.status().resolved[..] else { panic!("not one finding") };
    assert!(finding.summary.starts_with("28 zombies of make"), "{finding:?}");
    let workload = machine.core.model.workloads.iter().next().unwrap().id;
    assert!(machine.core.counters.has_own_series(workload));
    assert_eq!(machine.core.counters.counts(workload).unwrap().refused, 1);
}

#[test]
fn a_finding_stays_while_its_limit_cannot_be_read() {
    let mut machine = Machine::with_limit(100);
    machine.repeat(40, 2 * SECOND, leak_a_zombie);
    machine.faults.fails_limits = true;
    machine.repeat(50, 2 * SECOND, leak_a_zombie);
    assert_eq!(machine.pressure(), Some(Severity::Critical));
    assert!(machine.status().notes.iter().any(|note| note.contains("cannot be read")));
}
