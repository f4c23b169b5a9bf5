//! Picks the next thing that the rules call for, within the rate limit.

use rustc_hash::{FxHashMap, FxHashSet};

use super::handle::Identity;
use super::pace::Pace;
use super::plan::{self, Authority, Mandate, Planned};
use crate::clock::Moment;
use crate::config::{Enforce, Mode};
use crate::diagnose::{Finding, Scene};
use crate::lineage::Key;
use crate::report::ActionResult;

#[derive(Default)]
pub struct Policy {
    pace: Pace,
    is_held_back: bool,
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

impl Policy {
    pub fn choose<'a>(
        &mut self,
        scene: &Scene<'_>,
        enforce: &Enforce,
        findings: impl Iterator<Item = &'a Finding>,
        own: &FxHashSet<u32>,
    ) -> Verdict {
        self.forget_the_past(scene, enforce.mode);
        let mut verdict = Verdict::default();
        let is_resting = |finding: &Finding| self.pace.is_resting(&finding.report.id, scene.now);
        let findings: Vec<_> =
            findings.filter(|finding| !finding.trees.is_empty() && !is_resting(finding)).collect();
        if enforce.mode == Mode::Off || findings.is_empty() {
            return verdict;
        }
        for finding in findings {
            let roots = finding.trees.iter().filter(|tree| !self.pretended.contains(&tree.root));
            let roots: Vec<_> =
                roots.filter_map(|tree| scene.table.get(tree.root)).map(Identity::from).collect();
            for (number, rule) in (1..).zip(enforce.rules()) {
                let mandate = Mandate { authority: Authority::Rule(rule), own, only: Some(&roots) };
                let planned = plan::make(scene, finding, &mandate);
                if planned.plan.refusal.is_none() {
                    verdict.chosen = self.has_room(enforce, scene.now).then_some((number, planned));
                    return verdict;
                }
                for (&key, spared) in planned.spared.iter().zip(planned.plan.spared) {
                    if self.told.insert((number, key), spared.reason.clone()).as_ref()
                        != Some(&spared.reason)
                    {
                        let note =
                            format!("rule {number} spares {}: {}", spared.process, spared.reason);
                        verdict.notes.push((finding.report.id.clone(), note));
                    }
                }
            }
        }
        verdict
    }

    fn forget_the_past(&mut self, scene: &Scene<'_>, mode: Mode) {
        let is_alive = |key| scene.table.get(key).is_some_and(|process| process.is_alive());
        self.pretended.retain(|&key| mode == Mode::DryRun && is_alive(key));
        self.told.retain(|&(_, key), _| is_alive(key));
    }

    fn has_room(&mut self, enforce: &Enforce, now: Moment) -> bool {
        let has_room = self.pace.has_room(enforce.max_actions_per_minute, now);
        if !std::mem::replace(&mut self.is_held_back, !has_room) && !has_room {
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
