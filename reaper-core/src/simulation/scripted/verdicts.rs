//! Verdicts that take minutes or hours of real time.

use super::{APP, CONTAINER, FAILURE, INIT, Machine};
use crate::report::{Kind, Reason, Severity};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::truth::{Habit, MINUTE, SECOND};

pub fn leak_a_zombie(kernel: &mut Kernel) {
    kernel[APP].habit = Habit::NeverWaits;
    if let Some(child) = kernel.fork(APP, Into::Same) {
        kernel.end(child, 0);
    }
}

#[test]
fn a_zombie_a_minute_is_forecast_to_fill_its_limit_and_then_does() {
    let mut machine = Machine::calm("");
    machine.kernel.limits.insert(CONTAINER, 102);
    machine.repeat(20, MINUTE, leak_a_zombie);
    let forecast = machine.finding(Kind::PidPressure);
    assert_eq!(forecast.severity, Severity::Warning);
    let seconds = machine.status().workloads[0].tasks.seconds_to_refusal.unwrap();
    assert!((78 * 60..=82 * 60).contains(&seconds), "{seconds}");

    machine.repeat(81, MINUTE, leak_a_zombie);
    let refusal = machine.finding(Kind::PidPressure);
    assert!(refusal.headline.starts_with("forks are being refused: 1 since"), "{refusal:?}");
    assert_eq!((refusal.severity, refusal.since), (Severity::Critical, forecast.since));
}

#[test]
fn a_zombie_counts_after_fifteen_seconds_and_is_shown_as_resolved_for_an_hour() {
    let mut machine = Machine::calm("");
    machine.repeat(1, 14 * SECOND, leak_a_zombie);
    assert_eq!(machine.status().findings, []);
    machine.run_for(3 * SECOND);
    assert_eq!(machine.finding(Kind::UnreapedChildren).count, 1);

    machine.kernel.release(APP + 1);
    machine.run_for(59 * MINUTE);
    assert_eq!(machine.status().resolved[0].resolved.as_ref().unwrap().reason, Reason::Stopped);
    machine.run_for(2 * MINUTE);
    assert_eq!(machine.status().resolved, []);
}

#[test]
fn an_ancestor_keeps_the_name_that_it_had_when_it_forked() {
    let (mut machine, early) = Machine::calm_after("", |kernel| kernel.run(APP, "early"));
    let late = machine.kernel.run(APP, "late");
    machine.kernel.take(APP, Step::Exec("server"));
    for parent in [early, late] {
        machine.kernel.run(parent, "worker");
        machine.kernel.end(parent, FAILURE);
    }
    machine.rest();
    let findings = machine.status().findings;
    let mut lineages: Vec<_> =
        findings.iter().map(|one| one.origins[0].lineage.join(" ")).collect();
    lineages.sort();
    assert_eq!(lineages, ["tini make early worker", "tini make late worker"]);

    let story = machine.explain(&findings[0].id, None).unwrap();
    let app =
        story.ancestors.iter().find(|one| one.process.pid == machine.kernel.pid(APP)).unwrap();
    assert_eq!((&*app.process.name, app.later_name.as_deref()), ("make", Some("server")));
    assert_eq!(machine.process(INIT).name(), "tini");
}
