//! The plan for `terminate`.

use reaper_common::record::flag;
use rustc_hash::FxHashSet;

use super::{Authority, Mandate, Planned};
use crate::config::{Cover, Rule};
use crate::diagnose::{Finding, OrphanTree, Scene, evidence_of_adoption, origin_of, orphaned_at};
use crate::enforce::guards::{GuardContext, Protection};
use crate::enforce::handle::Identity;
use crate::lineage::{Cause, Process, WorkloadKind};
use crate::program::Role;
use crate::report::{ActionKind, Evidence, Kind, PlannedTree, ProcessRef};

pub fn plan(
    scene: &Scene<'_>,
    context: GuardContext<'_>,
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
            Authority::Rule(rule) => selects(scene, context, rule, root),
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
        let objection = protection_of_all(scene, context, finding, root, &members)
            .map(Protection::reason)
            .or_else(|| match mandate.authority {
                Authority::Hand { force: true } => None,
                Authority::Hand { .. } => objection_to_hand(scene, finding, &members),
                Authority::Rule(rule) => objection_to_rule(scene, context, rule, root, &members),
            });
        match objection {
            Some(reason) => planned.spare(root, reason),
            None => add(scene, context, &mut planned, tree, &members),
        }
    }
    // Each tree can bring the same warning about its adopter.
    let mut given = FxHashSet::default();
    planned.plan.warnings.retain(|warning| given.insert(warning.clone()));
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
    context: GuardContext<'_>,
    finding: &Finding,
    root: &Process,
    members: &[&Process],
) -> Option<Protection> {
    if let Some(protection) = Protection::of(scene, context, root) {
        return Some(protection);
    }
    if members.iter().any(|member| context.own.contains(&member.pid)) {
        return Some(Protection::Own);
    }
    if scene.has_moved_away(root) {
        return Some(Protection::Moved);
    }
    if context.kind == Kind::Abandoned && scene.looks_like_a_session(root) {
        return Some(Protection::MayBeSession);
    }
    finding.report.culprit.as_ref()?;
    // Dead culprits of one name are one finding, and each tree answers to its own.
    let Some(culprit) = finding.culprit.or(root.origin).and_then(|key| scene.table.get(key)) else {
        return scene.ignores.select_by_name().then_some(Protection::Ignored(Cover::UnknownName));
    };
    if context.kind == Kind::Multiplying {
        match culprit.role() {
            _ if culprit.place != root.place => return Some(Protection::Moved),
            Role::Application => {}
            Role::Login => return Some(Protection::MayBeSession),
            _ => return Some(Protection::MayBeHandover),
        }
    }
    Protection::of_ignored(scene, context, root, culprit)
}

fn is_there(process: &Process) -> bool {
    process.is_alive() && !process.is_missing()
}

fn selects(scene: &Scene<'_>, context: GuardContext<'_>, rule: &Rule, root: &Process) -> bool {
    rule.kinds.contains(&context.kind)
        && rule.selector().matches_workload(context.workload)
        // The name that stands in for an unread one may be that of the script's interpreter.
        && rule.selector().matches_name(Some(root.name()).filter(|_| !root.is_unread()))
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
    if rests_on_a_gap(scene, members) {
        return Some("part of its history was lost. Check that nothing uses it, then add --force");
    }
    let is_held = finding.report.kind == Kind::OutputHeld;
    (is_held && !scene.facts.has_current_channels(finding.workload)).then_some(
        "its pipes and sockets could not be listed now. Check that nothing uses it, then add --force",
    )
}

fn objection_to_rule(
    scene: &Scene<'_>,
    context: GuardContext<'_>,
    rule: &Rule,
    root: &Process,
    members: &[&Process],
) -> Option<&'static str> {
    if evidence_of_adoption(root) != Evidence::Witnessed || !root.origin_is_certain() {
        return Some("its lineage was not witnessed");
    }
    let parent = scene.table.origin_of(root).filter(|parent| !parent.has_gap);
    let Some(parent) = parent.filter(|_| !rests_on_a_gap(scene, members)) else {
        return Some("part of its history was lost");
    };
    let cause = root.orphaning().map(|adoption| adoption.cause);
    let was_left_by_a_failure = matches!(cause, Some(Cause::ParentKilled | Cause::ParentFailed));
    if context.kind == Kind::Abandoned && !was_left_by_a_failure {
        return Some("its parent exited 0");
    }
    if parent.may_be_interactive_shell() {
        return Some(
            "its parent's command line was never read, so that may have been a person's shell",
        );
    }
    let is_settled = members.iter().all(|member| !scene.table.is_unsettled(member.key));
    let is_adopter = |one: &&Process| {
        is_settled && one.key != parent.key && one.ending.is_none() && !one.is_missing()
    };
    let Some(adopter) = scene.table.parent_of(root).filter(is_adopter) else {
        return Some("its adoption is not confirmed yet");
    };
    if is_an_application(adopter) && !rule.app_adopter {
        return Some(
            "its adopter is an application, not a known init; app_adopter = true allows that",
        );
    }
    let has_current_channels = scene.facts.has_current_channels(context.workload.id);
    if context.kind == Kind::OutputHeld && !has_current_channels {
        return Some("its pipes and sockets could not be listed now");
    }
    if rule.gives_a_name() {
        return None;
    }
    if context.kind == Kind::Multiplying {
        return Some("it is multiplying, so a rule must give its name");
    }
    if context.workload.kind != WorkloadKind::Container {
        return Some("it is outside any container, so a rule must give its name");
    }
    if members.iter().any(|one| one.was_seen(flag::IGNORES_HANGUP)) {
        return Some("it ignores SIGHUP, so a rule must give its name");
    }
    if !has_current_channels || members.iter().any(|one| scene.facts.channels.may_listen(one.key)) {
        return Some("it may hold a listening socket, so a rule must give its name");
    }
    None
}

fn is_an_application(adopter: &Process) -> bool {
    !adopter.role().is_known_adopter()
}

/// `members` has parents before their children.
fn add(
    scene: &Scene<'_>,
    context: GuardContext<'_>,
    planned: &mut Planned,
    tree: &OrphanTree,
    members: &[&Process],
) {
    let (mut doomed, mut sheltering) = (Vec::new(), FxHashSet::default());
    let doubtful: FxHashSet<_> = match scene.facts.has_current_channels(context.workload.id) {
        true => FxHashSet::default(),
        false => tree.members[tree.descendants..].iter().collect(),
    };
    for &member in members {
        let is_sheltered = sheltering.contains(&member.parent)
            || (member.adoption.is_some()
                && scene.table.ancestors(member).any(|one| sheltering.contains(&one.key)));
        let protection = Protection::of(scene, context, member);
        if is_sheltered || protection.is_some_and(Protection::covers_descendants) {
            sheltering.insert(member.key);
        }
        match protection {
            _ if is_sheltered => planned.spare(member, "it belongs to a process that is spared"),
            Some(protection) => planned.spare(member, protection.reason()),
            None if doubtful.contains(&member.key) => planned.spare(
                member,
                "its pipes and sockets could not be listed now, so it may be no helper",
            ),
            None => doomed.push(member),
        }
    }
    for other in
        tree.spared.iter().filter_map(|&key| scene.table.get(key)).filter(|one| one.is_alive())
    {
        let has_moved = other.workload() != Some(context.workload.id);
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
        planned.plan.warnings.push(warning);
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
