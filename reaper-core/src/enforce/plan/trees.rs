//! The plan for `terminate`.

use rustc_hash::FxHashSet;

use super::objections::{Suspect, is_an_application};
use super::{Authority, PlanRequest, Planned};
use crate::config::Rule;
use crate::diagnose::{Finding, Model, OrphanTree, grace_starts_at, origin_of};
use crate::enforce::guards::{GuardContext, Protection};
use crate::kind::TreeGuards;
use crate::lineage::Process;
use crate::report::{ActionKind, PlannedTree, ProcessRef};

pub fn plan(
    model: &Model,
    context: GuardContext<'_>,
    guards: TreeGuards,
    finding: &Finding,
    request: &PlanRequest<'_>,
) -> Planned {
    let mut planned = Planned::empty(finding);
    planned.plan.action = Some(ActionKind::Terminate);
    let only: Option<FxHashSet<_>> = request.only.map(|roots| roots.iter().collect());
    for tree in &finding.trees {
        let Some(root) = model.table.get(tree.root()).filter(|root| root.is_surely_alive()) else {
            continue;
        };
        let is_selected = match request.authority {
            Authority::Rule(rule) => selects(model, context, rule, root),
            Authority::Hand { .. } => true,
        };
        if !is_selected
            || only.as_ref().is_some_and(|only| !only.contains(&model.identity_of(root)))
        {
            continue;
        }
        let members: Vec<_> = tree
            .members
            .iter()
            .filter_map(|&key| model.table.get(key))
            .filter(|one| one.is_surely_alive())
            .collect();
        let (members, caution) = (&members[..], tree.caution);
        let suspect = Suspect { model, context, guards, finding, root, caution, members };
        match suspect.objection(request.authority) {
            Some(reason) => planned.spare(root, reason),
            None => add(model, context, &mut planned, tree, members),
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

fn selects(model: &Model, context: GuardContext<'_>, rule: &Rule, root: &Process) -> bool {
    model.is_selected(rule, context.workload, context.kind, root)
        && model.now - grace_starts_at(root) >= rule.after
}

/// `members` has parents before their children.
fn add(
    model: &Model,
    context: GuardContext<'_>,
    planned: &mut Planned,
    tree: &OrphanTree,
    members: &[&Process],
) {
    let (mut targets, mut sheltering) = (Vec::new(), FxHashSet::default());
    let doubtful: FxHashSet<_> = match model.probed.has_current_channels(context.workload.id) {
        true => FxHashSet::default(),
        false => tree.members[tree.descendants as usize..].iter().collect(),
    };
    for &member in members {
        let is_sheltered = sheltering.contains(&member.parent)
            || (member.adoption.is_some()
                && model.table.ancestors(member).any(|one| sheltering.contains(&one.key)));
        let protection = Protection::of(model, context, member);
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
            None => targets.push(member),
        }
    }
    for other in
        tree.spared.iter().filter_map(|&key| model.table.get(key)).filter(|one| one.is_alive())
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
    let Some(&root) = targets.first() else { return };
    let adopter = model.table.parent_of(root);
    if let Some(adopter) = adopter.filter(|adopter| is_an_application(adopter)) {
        let warning = format!(
            "{} is an application, not a known init. These may stay as zombies under it, or it may take their end for a crash of its own workers, as PostgreSQL does.",
            ProcessRef::from(adopter)
        );
        planned.plan.warnings.push(warning);
    }
    if let Some(server) =
        targets.iter().find(|one| model.probed.channels.listens(one.key) == Some(true))
    {
        planned.plan.warnings.push(format!(
            "{} holds a listening socket, and may have clients.",
            ProcessRef::from(*server)
        ));
    }
    planned.targets.extend(targets.iter().map(|member| member.key));
    planned.plan.trees.push(PlannedTree {
        root: model.identity_of(root),
        members: targets.iter().map(|&member| member.into()).collect(),
        origin: origin_of(model, root, targets.len()),
        adopter: adopter.map(Into::into),
        memory_bytes: model.probed.memory_of(targets.iter().map(|member| member.key)),
    });
}
