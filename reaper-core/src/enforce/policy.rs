//! Picks the next thing that the rules call for, within the rate limit.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pace::Pace;
use super::plan::{self, Authority, PlanRequest, Planned};
use crate::config::{Enforce, Mode};
use crate::diagnose::{Finding, Model};
use crate::ids::StoredKey;
use crate::lineage::Key;
use crate::report::ActionResult;
use crate::time::Moment;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Policy {
    pace: Pace,
    is_rate_limited: bool,
    /// What a dry run would have ended by now.
    pretended: FxHashSet<Key>,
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
        let is_resting = |finding: &Finding| self.pace.is_resting(&finding.facts.id, model.now);
        let findings: Vec<_> =
            findings.filter(|finding| !finding.trees.is_empty() && !is_resting(finding)).collect();
        if enforce.mode == Mode::Off || findings.is_empty() {
            return verdict;
        }
        for finding in findings {
            let roots = finding.trees.iter().filter(|tree| !self.pretended.contains(&tree.root()));
            let roots: Vec<_> = roots
                .filter_map(|tree| model.table.get(tree.root()))
                .map(|root| model.identity_of(root))
                .collect();
            for (number, rule) in (1..).zip(enforce.rules()) {
                let request =
                    PlanRequest { authority: Authority::Rule(rule), own, only: Some(&roots) };
                let planned = plan::make(model, finding, &request);
                if planned.plan.refusal.is_none() {
                    verdict.chosen = self.has_room(enforce, model.now).then_some((number, planned));
                    return verdict;
                }
                for (&key, spared) in planned.spared.iter().zip(planned.plan.spared) {
                    if self.told.insert((number, key), spared.reason.clone()).as_ref()
                        != Some(&spared.reason)
                    {
                        let note =
                            format!("rule {number} spares {}: {}", spared.process, spared.reason);
                        verdict.notes.push((finding.facts.id.clone(), note));
                    }
                }
            }
        }
        verdict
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
        if let Some(wait) = self.pace.note(finding, has_failed, now) {
            log::warn!("{finding} is not tried again for {}", crate::duration::brief(wait));
        }
    }
}
