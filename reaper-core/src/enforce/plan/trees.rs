//! The plan for `terminate`.

use rustc_hash::FxHashSet;

use super::{PlanRequest, Planned};
use crate::answer::Answer;
use crate::diagnose::{Finding, origin_of};
use crate::enforce::guards::{Authority, MOVED};
use crate::enforce::permit::Permit;
use crate::enforce::traits::{Scene, Suspect};
use crate::report::{ActionKind, PlannedTree, ProcessRef};

pub fn plan(scene: Scene<'_>, finding: &Finding, request: &PlanRequest<'_>) -> Planned {
    let (model, mut planned) = (scene.model, Planned::empty(finding));
    planned.plan.action = Some(ActionKind::Terminate);
    let only: Option<FxHashSet<_>> = request.only.map(|roots| roots.iter().collect());
    for (tree, root) in scene.trees(finding) {
        let is_selected = match request.authority {
            Authority::Rule(rule) => {
                scene.wait_for(rule, tree, root).is_some_and(|wait| wait.is_zero())
            }
            Authority::Hand { .. } => true,
        };
        if !is_selected
            || only.as_ref().is_some_and(|only| !only.contains(&model.identity_of(root)))
        {
            continue;
        }
        let Some(suspect) = scene.suspect(finding, tree, root) else { continue };
        match suspect.permit(request.authority) {
            Ok(permit) => add(&mut planned, &suspect, permit),
            Err(objection) => {
                planned.needs_longer_watch |= objection.is_for_now();
                planned.spare(root, &objection.told_to(request.authority));
            }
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

fn add(
    planned: &mut Planned,
    Suspect { scene, tree, root, traits, .. }: &Suspect<'_>,
    permit: Permit,
) {
    let (model, table) = (scene.model, &scene.model.table);
    for (member, reason) in
        permit.spared().iter().filter_map(|(key, why)| Some((table.get(*key)?, why)))
    {
        planned.spare(member, reason);
    }
    for other in
        tree.spared.iter().filter_map(|&key| table.get(key)).filter(|other| other.is_alive())
    {
        let has_moved = other.workload() != Some(scene.workload.id);
        let reason = if has_moved { MOVED } else { "it detached, and is no helper of this tree" };
        planned.spare_bystander(other, reason);
    }
    let members: Vec<_> = permit.members().iter().filter_map(|&key| table.get(key)).collect();
    let adopter = table.parent_of(root);
    if let Some(adopter) = adopter.filter(|_| traits.has_application_adopter == Answer::Yes) {
        let risk = if traits.adopter_leaves_zombies == Answer::Yes {
            planned.deaf_adopter = Some(adopter.key);
            "It leaves what it adopts as zombies, so these will keep their PIDs."
        } else {
            "These may stay as zombies under it, or it may take their end for a crash of its own workers, as PostgreSQL does."
        };
        let adopter = ProcessRef::from(adopter);
        planned
            .plan
            .warnings
            .push(format!("{adopter} is an application, not a known init. {risk}"));
    }
    if let Some(&server) =
        members.iter().find(|member| model.probed.channels.listens(member.key) == Answer::Yes)
    {
        let server = ProcessRef::from(server);
        planned
            .plan
            .warnings
            .push(format!("{server} holds a listening socket, and may have clients."));
    }
    planned.targets.extend(permit.members());
    planned.plan.trees.push(PlannedTree {
        root: model.identity_of(root),
        members: members.iter().map(|&member| member.into()).collect(),
        origin: origin_of(model, root, members.len()),
        adopter: adopter.map(Into::into),
        memory_bytes: model.probed.memory_of(permit.members().iter().copied()),
    });
    planned.permits.push(permit);
}
