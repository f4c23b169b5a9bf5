//! Picks the next thing that the rules call for, within the rate limit.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::handle::Identity;
use super::plan::{self, Authority, Mandate, Planned};
use crate::clock::Moment;
use crate::config::{Enforce, Mode};
use crate::diagnose::{Finding, Scene};
use crate::lineage::Key;
use crate::report::ActionResult;

const MINUTE: Duration = Duration::from_secs(60);
const FIRST_BACK_OFF: Duration = Duration::from_secs(30);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Policy {
    /// When each action of the last minute was taken.
    recent: VecDeque<Moment>,
    is_held_back: bool,
    /// By finding: when it may be tried again, and how long that wait was.
    failing: HashMap<String, (Moment, Duration)>,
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
        own: impl FnOnce() -> Vec<u32>,
    ) -> Verdict {
        self.forget_the_past(scene, enforce.mode);
        let mut verdict = Verdict::default();
        let is_resting = |finding: &Finding| {
            self.failing.get(&finding.report.id).is_some_and(|&(until, _)| scene.now < until)
        };
        let findings: Vec<_> =
            findings.filter(|finding| !finding.trees.is_empty() && !is_resting(finding)).collect();
        if enforce.mode == Mode::Off || findings.is_empty() {
            return verdict;
        }
        let own = own();
        for finding in findings {
            let roots = finding.trees.iter().filter(|tree| !self.pretended.contains(&tree.root));
            let roots: Vec<_> =
                roots.filter_map(|tree| scene.table.get(tree.root)).map(Identity::from).collect();
            for (number, rule) in (1..).zip(enforce.rules()) {
                let mandate =
                    Mandate { authority: Authority::Rule(rule), own: &own, only: Some(&roots) };
                let planned = plan::make(scene, finding, &mandate);
                if planned.plan.refusal.is_none() {
                    verdict.chosen = self.has_room(enforce).then_some((number, planned));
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
        self.recent.retain(|&at| scene.now - at < MINUTE);
        self.failing.retain(|_, &mut (until, _)| scene.now - until < LONGEST_BACK_OFF);
    }

    fn has_room(&mut self, enforce: &Enforce) -> bool {
        let has_room = self.recent.len() < enforce.max_actions_per_minute as usize;
        if !std::mem::replace(&mut self.is_held_back, !has_room) && !has_room {
            log::warn!(
                "actions are held back: max_actions_per_minute is {}",
                enforce.max_actions_per_minute
            );
        }
        has_room
    }

    pub fn note(&mut self, planned: &Planned, result: ActionResult, now: Moment) {
        self.recent.push_back(now);
        let earlier = self.failing.remove(&planned.plan.finding);
        match result {
            ActionResult::DryRun => self.pretended.extend(&planned.targets),
            ActionResult::Done => {}
            _ => {
                let wait =
                    earlier.map_or(FIRST_BACK_OFF, |(_, wait)| (wait * 2).min(LONGEST_BACK_OFF));
                log::warn!(
                    "{} is not tried again for {}",
                    planned.plan.finding,
                    crate::duration::brief(wait)
                );
                self.failing.insert(planned.plan.finding.clone(), (now + wait, wait));
            }
        }
    }
}
