//! Whole days of pools, schedulers, supervisors and pods, each with its own truth.
//! `REAPER_SEEDS=0..500` tries more of them.

mod shapes;

use std::collections::BTreeSet;
use std::ops::Range;

use shapes::{Actor, HEALTHY, LEAKING, Shape};

use super::{APP, Machine};
use crate::report::{EventKind, Finding, Kind, Severity};
use crate::simulation::dice::Dice;
use crate::simulation::seeds;
use crate::simulation::truth::{Group, Life, MINUTE, SECOND};

const HOUR: u64 = 60 * MINUTE;

/// Runs each shape in a container of its own, and looks at the findings after each step.
fn live(
    seed: u64,
    shapes: &[&'static Shape],
    until: u64,
    mut look: impl FnMut(&Machine, &[Actor]),
) -> Machine {
    let mut machine = Machine::calm("");
    let (kernel, mut dice) = (&mut machine.kernel, Dice(seed));
    kernel.dice = Dice(!seed);
    kernel.pid_max = 4000;
    kernel.limits.insert(Group::Lab, dice.pick(&[500, 3000]));
    let groups = [Group::Container(1), Group::Container(2)];
    let mut actors: Vec<_> =
        shapes.iter().zip(groups).map(|(it, at)| Actor::new(kernel, it, at)).collect();
    while let Some(due) = actors.iter().map(|actor| actor.due).min().filter(|&due| due < until) {
        machine.run_for(due.saturating_sub(machine.kernel.now));
        let next = actors.iter().position(|actor| actor.due == due).unwrap();
        look(&machine, &actors);
        actors[next].step(&mut machine.kernel);
        // The sidecar polls, and so is refused when another fills the pod.
        if let Some(poll) = machine.kernel.fork(APP, super::Into::Same) {
            machine.kernel.end(poll, 0);
        }
    }
    machine.run_for(until.saturating_sub(machine.kernel.now));
    machine
}

fn told(machine: &Machine) -> impl Iterator<Item = &Finding> {
    machine.outside.events.iter().filter_map(|event| match &event.kind {
        EventKind::Finding { finding, .. } => Some(&**finding),
        _ => None,
    })
}

fn pick(seed: u64, shapes: &'static [Shape]) -> &'static Shape {
    &shapes[seed as usize % shapes.len()]
}

fn usual_seeds(shapes: &[Shape]) -> Range<u64> {
    seeds(0..shapes.len() as u64)
}

#[test]
fn a_healthy_day_has_no_warning() {
    for seed in usual_seeds(&HEALTHY[..HEALTHY.len().div_ceil(2)]) {
        let shapes = [pick(seed * 2, HEALTHY), pick(seed * 2 + 1, HEALTHY)];
        let machine = live(seed, &shapes, 24 * HOUR, |_, _| ());
        let warning = told(&machine).find(|finding| finding.severity > Severity::Info);
        assert!(warning.is_none(), "seed {seed}: {warning:#?}");
    }
}

#[test]
fn a_leak_beside_a_healthy_neighbour_is_found_and_nothing_false_is_said() {
    for seed in usual_seeds(LEAKING) {
        let (leak, neighbour) = (pick(seed, LEAKING), pick(Dice(seed).below(100), HEALTHY));
        let machine = live(seed, &[leak, neighbour], 2 * HOUR, |machine, actors| {
            for finding in
                machine.status().findings.iter().filter(|it| it.cgroup == actors[0].group.path())
            {
                assert_eq!(
                    contradiction(machine, &actors[0], finding),
                    None,
                    "seed {seed}: {finding:#?}"
                );
            }
        });
        let warnings: Vec<_> = told(&machine).filter(|it| it.severity > Severity::Info).collect();
        let (kind, at_fault) = leak.truth.unwrap();
        for finding in &warnings {
            let blamed = finding.at_fault.as_ref().map(|process| &*process.name);
            let is_right = blamed == Some(at_fault) && finding.cgroup == Group::Container(1).path();
            assert!(is_right, "seed {seed}: {finding:#?}");
        }
        let kinds: BTreeSet<_> = warnings.iter().map(|finding| finding.kind).collect();
        assert!(kinds.contains(&kind), "seed {seed}: no {kind} for {at_fault}, only {kinds:?}");
    }
}

/// The finding can be a few seconds old.
fn contradiction(machine: &Machine, actor: &Actor, finding: &Finding) -> Option<&'static str> {
    let kernel = &machine.kernel;
    let (says, pause) = (|words| finding.summary.contains(words), kernel.now - actor.acted_at);
    let had = |pid: u32, is_zombie: bool| {
        let mut holders = kernel.tasks.iter().rev().filter(|task| task.numbers[0] == pid);
        holders.next().is_some_and(|task| match is_zombie {
            true => task.life == Life::Zombie || kernel.now - task.reaped_at < 10 * SECOND,
            false => task.is_alive() || kernel.now - task.exited_at < 10 * SECOND,
        })
    };
    let refused: u64 = kernel.refused.values().sum();
    let is_of_zombies = matches!(finding.kind, Kind::UnreapedChildren | Kind::UnreapedOrphans);
    if finding.kind != Kind::PidPressure && !finding.pids.iter().all(|&pid| had(pid, is_of_zombies))
    {
        return Some("a process that it lists is not there");
    }
    if says("keeps growing.") && pause > 4 * actor.shape.pause.end + 2 * MINUTE {
        return Some("it has stopped growing");
    }
    if says("No new one") && pause < MINUTE {
        return Some("a new one has come");
    }
    if finding.headline.contains("refused:") && refused == 0 {
        return Some("no fork was refused");
    }
    if says(" hold 9") && kernel.tasks_in(actor.group) < 10 && pause > actor.shape.pause.end {
        return Some("they have gone");
    }
    None
}
