//! What a finding says of enforcement: which `clean` would work, and which rule will act when.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::guards::Authority;
use super::policy::Policy;
use super::traits::Scene;
use crate::answer::Answer;
use crate::config::Mode;
use crate::diagnose::{Finding, Model};
use crate::duration::brief;
use crate::finding::{Leak, Offer};
use crate::ids::ProcessRef;
use crate::kind::{ActionKind, Remedy};

/// A finding can have 100,000 trees, and they are alike.
const MAX_TREES_ASKED: usize = 64;

/// With no `policy`, no rule is applied.
pub fn describe(
    model: &Model,
    policy: Option<&Policy>,
    own: &FxHashSet<u32>,
    findings: &mut [Finding],
) {
    let enforce = &model.config.enforce;
    let policy = policy.filter(|_| enforce.mode != Mode::Off && enforce.rules().next().is_some());
    let mut offers = FxHashMap::default();
    for finding in findings.iter_mut() {
        let Some(scene) = Scene::of(model, finding, own) else { continue };
        finding.facts.offer = offer(scene, finding);
        if !finding.trees.is_empty() {
            finding.facts.enforcement = policy.map(|policy| next_action(scene, policy, finding));
        }
        offers.extend(finding.facts.offer.map(|offer| (finding.facts.id.clone(), offer)));
    }
    // PID pressure is relieved by cleaning what uses the PIDs.
    for Finding { facts, .. } in findings {
        if let Some(cause) = facts.caused_by() {
            facts.offer = offers.get(cause).copied();
        }
    }
}

fn offer(scene: Scene<'_>, finding: &Finding) -> Option<Offer> {
    let has_access = |action| scene.model.config.access.refusal(action).is_none();
    match (finding.facts.kind().properties().remedy, &finding.facts.leak) {
        (Remedy::Terminate(_), _) if has_access(ActionKind::Terminate) => {}
        (Remedy::Collect, Leak::UnreapedOrphans(leak)) if has_access(ActionKind::Collect) => {
            let offer = if leak.adopter_is_subreaper { Offer::Force } else { Offer::Plain };
            return leak.can_be_collected.then_some(offer);
        }
        _ => return None,
    }
    let mut least = None;
    for (tree, root) in scene.trees(finding).take(MAX_TREES_ASKED) {
        let traits = scene.suspect(finding, tree, root)?.traits.once_watched();
        // Nothing is gained by ending what is in use.
        if Answer::any([traits.is_wanted, traits.is_serving, traits.serves_a_device]) == Answer::Yes
        {
            continue;
        }
        let is_enough = |&offer: &Offer| {
            let (force, app_adopter) = (offer == Offer::Force, offer == Offer::AppAdopter);
            traits.objection(Authority::Hand { force, app_adopter }).is_none()
        };
        let needed = [Offer::Plain, Offer::AppAdopter, Offer::Force].into_iter().find(is_enough);
        least = least.into_iter().chain(needed).min();
        if least == Some(Offer::Plain) {
            break;
        }
    }
    least
}

fn next_action(scene: Scene<'_>, policy: &Policy, finding: &Finding) -> String {
    let (model, enforce) = (scene.model, &scene.model.config.enforce);
    let selecting = |tree, root| {
        let rules = (1..).zip(enforce.rules());
        rules.filter_map(move |(number, rule)| {
            Some((scene.wait_for(rule, tree, root)?, number, rule))
        })
    };
    let selected =
        scene.trees(finding).filter(|&(tree, root)| selecting(tree, root).next().is_some());
    let (mut soonest, mut otherwise) = (None::<(Duration, usize, ProcessRef)>, None);
    for (tree, root) in selected.take(MAX_TREES_ASKED) {
        let Some(suspect) = scene.suspect(finding, tree, root) else { continue };
        let (traits, who) = (suspect.traits.once_watched(), ProcessRef::from(root));
        for (wait, number, rule) in selecting(tree, root) {
            let authority = Authority::Rule(rule);
            match traits.objection(authority) {
                Some(objection) => {
                    let reason = objection.told_to(authority);
                    otherwise.get_or_insert(format!("rule {number} spares {who}: {reason}"));
                }
                None if policy.pretended.contains(&root.key) => {
                    otherwise = Some(format!(
                        "rule {number} would have ended {who}, but this is a dry run"
                    ));
                    break;
                }
                None if soonest.as_ref().is_none_or(|&(least, ..)| wait < least) => {
                    soonest = Some((wait, number, who.clone()));
                }
                None => {}
            }
        }
    }
    let Some((wait, number, who)) = soonest else {
        return otherwise.unwrap_or_else(|| "no rule selects it".into());
    };
    let rest = policy.pace.rest_of(&finding.facts.id, model.now);
    let when = if rest > wait {
        format!("in {}, as the last try failed", brief(rest))
    } else if !wait.is_zero() {
        format!("in {}", brief(wait))
    } else if enforce.max_actions_per_minute == 0 {
        return format!("rule {number} selects {who}, but max_actions_per_minute is 0");
    } else if policy.pace.has_room(enforce.max_actions_per_minute, model.now) {
        "now".into()
    } else {
        let most = enforce.max_actions_per_minute;
        format!("in its workload's turn, as max_actions_per_minute ({most}) holds actions back")
    };
    match enforce.mode {
        Mode::On => format!("rule {number} will end {who} {when}"),
        _ => format!("rule {number} would end {who} {when}, but this is a dry run"),
    }
}
