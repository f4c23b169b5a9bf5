//! Picks the next thing that the rules call for, within the rate limit.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::guards::Authority;
use super::pace::Pace;
use super::plan::{self, PlanRequest, Planned};
use super::traits::Scene;
use crate::config::{Enforce, Mode, Rule};
use crate::diagnose::{Finding, Model, grace_starts_at};
use crate::ids::{ProcessRef, StoredKey};
use crate::lineage::Key;
use crate::report::ActionResult;
use crate::time::Moment;

#[derive(Default)]
pub struct Policy {
    pub(super) pace: Pace,
    is_rate_limited: bool,
    /// What a dry run would have ended by now.
    pub(super) pretended: FxHashSet<Key>,
    /// Why each was spared, as last told.
    told: FxHashMap<(usize, Key), String>,
}

#[derive(Default)]
pub struct Verdict {
    /// The rule's number, from 1, and its plan.
    pub chosen: Option<(usize, Planned)>,
    /// By finding: why a rule that selects a tree leaves it. Each is given once.
    pub notes: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPolicy {
    pace: Pace,
    pretended: Vec<StoredKey>,
}

impl Policy {
    pub fn to_stored(&self) -> StoredPolicy {
        let pretended = self.pretended.iter().map(|&key| key.into()).collect();
        StoredPolicy { pace: self.pace.clone(), pretended }
    }

    pub fn restore(StoredPolicy { pace, pretended }: StoredPolicy) -> Self {
        Self { pace, pretended: pretended.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn choose<'a>(
        &mut self,
        model: &Model,
        findings: impl Iterator<Item = &'a Finding>,
        own: &FxHashSet<u32>,
    ) -> Verdict {
        let enforce = &model.config.enforce;
        self.forget_the_past(model, enforce.mode);
        let mut verdict = Verdict::default();
        if enforce.mode == Mode::Off {
            return verdict;
        }
        let is_ready =
            |finding: &&Finding| self.pace.rest_of(&finding.facts.id, model.now).is_zero();
        let with_place = |finding: &'a Finding| {
            let leaked_at = grace_starts_at(model.table.get(finding.trees.first()?.root())?);
            Some((
                self.pace.place_in_line(&finding.facts.cgroup, &finding.facts.id, leaked_at),
                finding,
            ))
        };
        let mut line: Vec<_> = findings.filter(is_ready).filter_map(with_place).collect();
        line.sort_by_key(|&(place, _)| place);
        for (_, finding) in line {
            let Some(scene) = Scene::of(model, finding, own) else { continue };
            let Some((number, rule)) = self.first_rule_to_act(scene, finding, &mut verdict.notes)
            else {
                continue;
            };
            if self.has_room(enforce, model.now) {
                let roots = scene.trees(finding).map(|(_, root)| root);
                let roots = roots.filter(|root| !self.pretended.contains(&root.key));
                let roots: Vec<_> = roots.map(|root| model.identity_of(root)).collect();
                let request =
                    PlanRequest { authority: Authority::Rule(rule), own, only: Some(&roots) };
                let planned = plan::make(model, finding, &request);
                verdict.chosen = planned.plan.refusal.is_none().then_some((number, planned));
            }
            break;
        }
        verdict
    }

    fn first_rule_to_act<'a>(
        &mut self,
        scene: Scene<'a>,
        finding: &'a Finding,
        notes: &mut Vec<(String, String)>,
    ) -> Option<(usize, &'a Rule)> {
        let mut first: Option<(usize, &Rule)> = None;
        for (tree, root) in
            scene.trees(finding).filter(|(_, root)| !self.pretended.contains(&root.key))
        {
            let earlier = (1..first.map_or(usize::MAX, |(number, _)| number))
                .zip(scene.model.config.enforce.rules());
            let mut due = earlier
                .filter(|(_, rule)| scene.wait_for(rule, tree, root) == Some(Duration::ZERO))
                .peekable();
            let Some(suspect) = due.peek().and_then(|_| scene.suspect(finding, tree, root)) else {
                continue;
            };
            for (number, rule) in due {
                let authority = Authority::Rule(rule);
                let Some(objection) = suspect.traits.objection(authority) else {
                    first = Some((number, rule));
                    break;
                };
                let reason = objection.told_to(authority);
                if self.told.insert((number, root.key), reason.clone()).as_ref() != Some(&reason) {
                    let note = format!("rule {number} spares {}: {reason}", ProcessRef::from(root));
                    notes.push((finding.facts.id.clone(), note));
                }
            }
        }
        first
    }

    fn forget_the_past(&mut self, model: &Model, mode: Mode) {
        let is_alive = |key| model.table.get(key).is_some_and(|process| process.is_alive());
        self.pretended.retain(|&key| mode == Mode::DryRun && is_alive(key));
        self.told.retain(|&(_, key), _| is_alive(key));
    }

    fn has_room(&mut self, enforce: &Enforce, now: Moment) -> bool {
        let has_room = self.pace.has_room(enforce.max_actions_per_minute, now);
        if !std::mem::replace(&mut self.is_rate_limited, !has_room) && !has_room {
            log::warn!(
                "actions are held back: max_actions_per_minute is {}",
                enforce.max_actions_per_minute
            );
        }
        has_room
    }

    pub fn note(&mut self, planned: &Planned, result: ActionResult, now: Moment) {
        if result == ActionResult::DryRun {
            self.pretended.extend(&planned.targets);
        }
        let has_failed = !matches!(result, ActionResult::Done | ActionResult::DryRun);
        let finding = &planned.plan.finding;
        self.pace.note_turn(&planned.plan.cgroup, finding, now);
        if let Some(wait) = self.pace.note(finding, has_failed, now) {
            log::warn!("{finding} is not tried again for {}", crate::duration::brief(wait));
        }
    }
}
