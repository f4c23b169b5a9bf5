//! The plan for `collect`.

use super::Planned;
use crate::diagnose::{Finding, Scene};
use crate::enforce::guards::{GuardContext, Protection};
use crate::lineage::{Parentage, Process};
use crate::report::{ActionKind, ProcessRef};

pub fn plan(
    scene: &Scene<'_>,
    context: GuardContext<'_>,
    finding: &Finding,
    force: bool,
) -> Planned {
    let Some(adopter) = finding.culprit.and_then(|key| scene.table.get(key)) else {
        return Planned::refusal(finding, "their adopter is unknown");
    };
    let (mut planned, who) = (Planned::empty(finding), ProcessRef::from(adopter));
    (planned.plan.action, planned.plan.adopter) = (Some(ActionKind::Collect), Some(who.clone()));
    let ignored = |process: &Process| {
        Protection::of_ignored(scene, context, process, process).map(Protection::reason)
    };
    let objection = match adopter.why_not_collect_for().or_else(|| ignored(adopter)) {
        Some(reason) => Some(reason),
        None if !adopter.is_init() && !force => Some(
            "it is a subreaper, and may have adopted them to learn how they ended. If it does not, add --force",
        ),
        None => None,
    };
    if let Some(reason) = objection {
        planned.plan.refusal = Some(format!("reaper will not attach to {who}: {reason}"));
        return planned;
    }
    let mut zombies = Vec::new();
    for zombie in finding.zombies.iter().filter_map(|&key| scene.table.get(key)) {
        match zombie.parentage() {
            _ if !zombie.is_watched() || zombie.parent != adopter.key => {}
            Parentage::Own | Parentage::Unknown => {
                planned.spare(zombie, "it may be the adopter's own child")
            }
            _ if zombie.orphaning().is_none() => {
                planned.spare(zombie, "it was handed over, and its exit status is wanted")
            }
            _ if zombie.orphaning().is_some_and(|adoption| adoption.may_be_handover) => {
                planned.spare(zombie, Protection::MayBeHandover.reason())
            }
            _ if zombie.has_gap && !zombie.birth_was_witnessed() => {
                planned.spare(zombie, "the record of its birth was lost, so it may be a hand-over")
            }
            Parentage::Adopted => match ignored(zombie) {
                Some(reason) => planned.spare(zombie, reason),
                None => zombies.push(zombie),
            },
        }
    }
    if zombies.is_empty() {
        let reason = planned.plan.spared.first().map_or("they are gone", |spared| &spared.reason);
        planned.plan.refusal = Some(format!("no zombie can be taken, even with --force: {reason}"));
        return planned;
    }
    planned.plan.warnings = vec![
        format!(
            "One thread of {who} pauses for a few milliseconds at a time. A system call that it is in may return EINTR, as after SIGSTOP and SIGCONT."
        ),
        format!(
            "If reaper's helper process gets SIGKILL during such a pause, {} can crash.",
            who.name
        ),
    ];
    planned.targets = zombies.iter().map(|zombie| zombie.key).collect();
    planned.plan.zombies = zombies.iter().map(|&zombie| zombie.into()).collect();
    planned.collection = Some((adopter.into(), zombies.into_iter().map(Into::into).collect()));
    planned
}
