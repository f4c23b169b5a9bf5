//! The plan for `terminate`.

use reaper_common::record::flag;
use rustc_hash::FxHashSet;

use super::{Authority, Mandate, Planned};
use crate::config::Rule;
use crate::diagnose::{Finding, OrphanTree, Scene, evidence_of_adoption, origin_of, orphaned_at};
use crate::enforce::guards::{Ground, Protection};
use crate::enforce::handle::Identity;
use crate::lineage::{Cause, Process, WorkloadKind};
use crate::program::Role;
use crate::report::{ActionKind, Evidence, Kind, PlannedTree, ProcessRef};

pub fn plan(
    scene: &Scene<'_>,
    ground: Ground<'_>,
    finding: &Finding,
    mandate: &Mandate<'_>,
) -> Planned {
    let mut planned = Planned::empty(finding);
    planned.plan.action = Some(ActionKind::Terminate);
    let only: Option<FxHashSet<_>> = mandate.only.map(|roots| roots.iter().collect());
    for tree in &finding.trees {
        let Some(root) = scene.table.get(tree.root).filter(|root| is_there(root)) else {
            continue;
        };
        let is_selected = match mandate.authority {
            Authority::Rule(rule) => selects(scene, ground, rule, root),
            Authority::Hand { .. } => true,
        };
        if !is_selected || only.as_ref().is_some_and(|only| !only.contains(&Identity::from(root))) {
            continue;
        }
        let members: Vec<_> = tree
            .members
            .iter()
            .filter_map(|&key| scene.table.get(key))
            .filter(|one| is_there(one))
            .collect();
        let objection = protection_of_all(scene, ground, finding, root, &members)
            .map(Protection::reason)
            .or_else(|| match mandate.authority {
                Authority::Hand { force: true } => None,
                Authority::Hand { .. } => objection_to_hand(scene, finding, &members),
                Authority::Rule(rule) => objection_to_rule(scene, ground, rule, root, &members),
            });
        match objection {
            Some(reason) => planned.spare(root, reason),
            None => add(scene, ground, &mut planned, tree, &members),
        }
    }
    if planned.plan.trees.is_empty() {
        planned.plan.refusal = Some(match planned.plan.spared.first() {
            Some(spared) => format!("{} is spared: {}", spared.process, spared.reason),
            None => "none of its trees is left".into(),
        });
    }
    planned
}

/// What spares a whole tree, and not only a part.
fn protection_of_all(
    scene: &Scene<'_>,
    ground: Ground<'_>,
    finding: &Finding,
    root: &Process,
    members: &[&Process],
) -> Option<Protection> {
    let culprit = finding.report.culprit.as_ref();
    let holds_reaper = members.iter().any(|member| ground.own.contains(&member.pid));
    Protection::of(scene, ground, root)
        .or(holds_reaper.then_some(Protection::Own))
        .or(scene.has_moved_away(root).then_some(Protection::Moved))
        .or_else(|| Protection::of_name(scene, ground, &culprit?.name))
}

fn is_there(process: &Process) -> bool {
    process.is_alive() && !process.is_missing()
}

fn selects(scene: &Scene<'_>, ground: Ground<'_>, rule: &Rule, root: &Process) -> bool {
    rule.kinds.contains(&ground.kind)
        && rule.selector().matches_workload(ground.workload)
        && rule.selector().matches_name(Some(root.name()))
        && scene.now - orphaned_at(root) >= rule.after
}

fn rests_on_a_gap(scene: &Scene<'_>, members: &[&Process]) -> bool {
    scene.table.is_in_gap() || members.iter().any(|member| member.has_gap)
}

fn objection_to_hand(
    scene: &Scene<'_>,
    finding: &Finding,
    members: &[&Process],
) -> Option<&'static str> {
    if finding.report.evidence == Evidence::Guessed {
        return Some("the finding is only guessed. Check that nothing uses it, then add --force");
    }
    rests_on_a_gap(scene, members)
        .then_some("part of its history was lost. Check that nothing uses it, then add --force")
}

fn objection_to_rule(
    scene: &Scene<'_>,
    ground: Ground<'_>,
    rule: &Rule,
    root: &Process,
    members: &[&Process],
) -> Option<&'static str> {
    let adopter = scene
        .table
        .parent_of(root)
        .filter(|adopter| Some(adopter.key) != root.origin && adopter.ending.is_none());
    let is_witnessed =
        evidence_of_adoption(root) == Evidence::Witnessed && root.origin_is_certain();
    let is_settled = members.iter().all(|member| !scene.table.is_unsettled(member.key));
    let was_left_by_a_failure = root
        .orphaning()
        .is_some_and(|one| matches!(one.cause, Cause::ParentKilled | Cause::ParentFailed));
    let parent_has_gap = scene.table.origin_of(root).is_none_or(|parent| parent.has_gap);
    let needs_name = match () {
        () if rule.gives_a_name() => None,
        () if ground.kind == Kind::Multiplying => {
            Some("it is multiplying, so a rule must give its name")
        }
        () if ground.workload.kind != WorkloadKind::Container => {
            Some("it is outside any container, so a rule must give its name")
        }
        () if members.iter().any(|one| one.was_seen(flag::IGNORES_HANGUP)) => {
            Some("it ignores SIGHUP, so a rule must give its name")
        }
        () if members.iter().any(|one| scene.facts.channels.may_listen(one.key)) => {
            Some("it may hold a listening socket, so a rule must give its name")
        }
        () => None,
    };
    Some(match adopter {
        _ if !is_witnessed => "its lineage was not witnessed",
        _ if parent_has_gap || rests_on_a_gap(scene, members) => "part of its history was lost",
        _ if ground.kind == Kind::Abandoned && !was_left_by_a_failure => "its parent exited 0",
        Some(adopter) if is_settled && is_an_application(adopter) && !rule.app_adopter => {
            "its adopter is an application, not a known init; app_adopter = true allows that"
        }
        Some(_) if is_settled => return needs_name,
        _ => "its adoption is not confirmed yet",
    })
}

fn is_an_application(adopter: &Process) -> bool {
    matches!(adopter.role(), Role::Application | Role::Login)
}

/// `members` has parents before their children.
fn add(
    scene: &Scene<'_>,
    ground: Ground<'_>,
    planned: &mut Planned,
    tree: &OrphanTree,
    members: &[&Process],
) {
    let (mut doomed, mut sheltering) = (Vec::new(), FxHashSet::default());
    for &member in members {
        let is_sheltered = sheltering.contains(&member.parent)
            || (member.adoption.is_some()
                && scene.table.ancestors(member).any(|one| sheltering.contains(&one.key)));
        let protection = Protection::of(scene, ground, member);
        if is_sheltered || protection.is_some_and(Protection::covers_descendants) {
            sheltering.insert(member.key);
        }
        match protection {
            _ if is_sheltered => planned.spare(member, "it belongs to a process that is spared"),
            Some(protection) => planned.spare(member, protection.reason()),
            None => doomed.push(member),
        }
    }
    for other in
        tree.spared.iter().filter_map(|&key| scene.table.get(key)).filter(|one| one.is_alive())
    {
        let has_moved = other.workload() != Some(ground.workload.id);
        planned.spare_bystander(
            other,
            if has_moved {
                Protection::Moved.reason()
            } else {
                "it detached, and is no helper of this tree"
            },
        );
    }
    let Some(&root) = doomed.first() else { return };
    let adopter = scene.table.parent_of(root);
    if let Some(adopter) = adopter.filter(|adopter| is_an_application(adopter)) {
        let warning = format!(
            "{} is an application, not a known init. These may stay as zombies under it, or it may take their end for a crash of its own workers, as PostgreSQL does.",
            ProcessRef::from(adopter)
        );
        if !planned.plan.warnings.contains(&warning) {
            planned.plan.warnings.push(warning);
        }
    }
    if let Some(server) =
        doomed.iter().find(|one| scene.facts.channels.listens(one.key) == Some(true))
    {
        planned.plan.warnings.push(format!(
            "{} holds a listening socket, and may have clients.",
            ProcessRef::from(*server)
        ));
    }
    planned.targets.extend(doomed.iter().map(|member| member.key));
    planned.plan.trees.push(PlannedTree {
        root: root.into(),
        members: doomed.iter().map(|&member| member.into()).collect(),
        origin: origin_of(scene, root, doomed.len()),
        adopter: adopter.map(Into::into),
        memory_bytes: scene.facts.memory_of(doomed.iter().map(|member| member.key)),
    });
}
