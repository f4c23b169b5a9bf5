//! Leave to signal one tree. Only the guards' consent makes one, and no termination begins without.

use rustc_hash::FxHashSet;

use super::guards::{Authority, Objection};
use super::traits::{ProcessTraits, Suspect};
use crate::answer::Answer;
use crate::lineage::{Key, Process};

pub const SHELTERED: &str = "it belongs to a process that is spared";

pub struct Permit {
    members: Vec<Key>,
    spared: Vec<(Key, String)>,
    passed_over: Vec<Key>,
}

impl Permit {
    /// The root first, and parents before their children.
    pub fn members(&self) -> &[Key] {
        &self.members
    }

    /// The tree's other members, each with the reason.
    pub fn spared(&self) -> &[(Key, String)] {
        &self.spared
    }

    /// Those of the spared whose descendants are not spared with them.
    pub fn passed_over(&self) -> &[Key] {
        &self.passed_over
    }
}

impl Suspect<'_> {
    pub fn permit(&self, authority: Authority<'_>) -> Result<Permit, Objection> {
        if let Some(objection) = self.traits.objection(authority) {
            return Err(objection);
        }
        let (scene, tree) = (self.scene, self.tree);
        let are_helpers_known = scene.model.probed.has_current_channels(scene.workload.id);
        let helpers: FxHashSet<_> = tree.members[tree.descendants as usize..].iter().collect();
        let mut permit =
            Permit { members: vec![self.root.key], spared: Vec::new(), passed_over: Vec::new() };
        let mut sheltering = FxHashSet::default();
        for &member in self.members.iter().filter(|member| member.key != self.root.key) {
            let traits = scene.traits_of(member);
            let is_sheltered = self.is_below(&sheltering, member);
            let as_orphan = || scene.traits_of_inner_orphan(member)?.objection(authority);
            let reason = match traits.objection().or_else(as_orphan) {
                _ if is_sheltered => SHELTERED.into(),
                Some(objection) => objection.to_string(),
                None if helpers.contains(&member.key) && !are_helpers_known => {
                    "its pipes and sockets could not be listed now, so it may be no helper".into()
                }
                None => {
                    permit.members.push(member.key);
                    continue;
                }
            };
            if !is_sheltered && traits.is_only_an_init() {
                permit.passed_over.push(member.key);
            } else {
                sheltering.insert(member.key);
            }
            permit.spared.push((member.key, reason));
        }
        Ok(permit)
    }

    fn is_below(&self, sheltering: &FxHashSet<Key>, member: &Process) -> bool {
        let mut by_birth = self.scene.model.table.ancestors(member);
        sheltering.contains(&member.parent)
            || (member.adoption.is_some()
                && by_birth.any(|ancestor| sheltering.contains(&ancestor.key)))
    }
}

impl ProcessTraits {
    /// A browser's sandbox is a namespace, and what runs in it is as abandoned as the browser.
    fn is_only_an_init(&self) -> bool {
        self.is_init == Answer::Yes && Self { is_init: Answer::No, ..*self }.objection().is_none()
    }
}
