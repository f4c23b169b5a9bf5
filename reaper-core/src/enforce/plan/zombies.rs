//! The plan for `collect`.

use super::Planned;
use crate::diagnose::{CollectObstacle, Finding};
use crate::enforce::guards::{IGNORED, MAY_BE_HANDOVER};
use crate::enforce::traits::Scene;
use crate::lineage::{Parentage, Process};
use crate::report::{ActionKind, ProcessRef};

pub fn plan(scene: Scene<'_>, finding: &Finding, force: bool) -> Planned {
    let model = scene.model;
    let Some(adopter) = finding.culprit.and_then(|key| model.table.get(key)) else {
        return Planned::refusal(finding, "their adopter is unknown");
    };
    let (mut planned, who) = (Planned::empty(finding), ProcessRef::from(adopter));
    planned.plan.action = Some(ActionKind::Collect);
    planned.plan.adopter = Some(who.clone());
    let ignored = |process: &Process| {
        // No zombie's command line can be read. Only an interpreter's would have said more.
        let is_plain_zombie =
            process.ending.is_some() && process.is_unread() && process.program.is_plain();
        let names = process.names();
        let answer = scene.ignores(process, [names.assuming(names.are_all || is_plain_zombie)]);
        IGNORED.objection(answer).map(|objection| objection.to_string())
    };
    let obstacle = CollectObstacle::of(adopter).map(|obstacle| describe(obstacle).into());
    let objection = match obstacle.or_else(|| ignored(adopter)) {
        Some(reason) => Some(reason),
        None if !adopter.is_init() && !force => Some(
            "it is a subreaper, and may have adopted them to learn how they ended. If it does not, add --force".into(),
        ),
        None => None,
    };
    if let Some(reason) = objection {
        planned.plan.refusal = Some(format!("reaper will not attach to {who}: {reason}"));
        return planned;
    }
    let mut zombies = Vec::new();
    for zombie in finding.zombies.iter().filter_map(|&key| model.table.get(key)) {
        if !zombie.is_watched() || zombie.parent != adopter.key {
            continue;
        }
        match why_leave(zombie).map(Into::into).or_else(|| ignored(zombie)) {
            Some(reason) => planned.spare(zombie, &reason),
            None => zombies.push(zombie),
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
    let identities = zombies.into_iter().map(|zombie| model.identity_of(zombie)).collect();
    planned.collection = Some((model.identity_of(adopter), identities));
    planned
}

fn why_leave(zombie: &Process) -> Option<&'static str> {
    if zombie.parentage() != Parentage::Adopted {
        return Some("it may be the adopter's own child");
    }
    let Some(orphaning) = zombie.orphaning() else {
        return Some("it was handed over, and its exit status is wanted");
    };
    if orphaning.may_be_handover {
        return Some(MAY_BE_HANDOVER);
    }
    if zombie.has_gap && !zombie.birth_was_witnessed() {
        return Some("the record of its birth was lost, so it may be a hand-over");
    }
    if zombie.has_gap && orphaning.parent_ending.is_none() {
        return Some("the records of its parent were lost, so it may be a hand-over");
    }
    None
}

fn describe(obstacle: CollectObstacle) -> &'static str {
    match obstacle {
        CollectObstacle::HostInit => "it is the host's init",
        CollectObstacle::Outside => "it is outside --cgroup",
        CollectObstacle::Missing => "it has ended, or left --cgroup",
        CollectObstacle::Runtime => "it is a container runtime, which needs exit statuses",
        CollectObstacle::Init => "it is an init or a service manager, which needs exit statuses",
        CollectObstacle::CollectsItself => {
            "it has collected an adopted process itself, and may want these"
        }
    }
}
