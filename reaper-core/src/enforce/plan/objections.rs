//! Why a whole tree must be spared. Each guard is one `if`, and the first that applies decides.

use super::Authority;
use crate::answer::Doubt;
use crate::config::Rule;
use crate::diagnose::{Ancestry, Caution, Finding, Model, evidence_of_adoption};
use crate::enforce::guards::{GuardContext, Protection};
use crate::kind::TreeGuards;
use crate::lineage::{Process, WorkloadKind};
use crate::program::Role;
use crate::record::Flags;
use crate::report::Evidence;

/// A tree that a rule or a person has selected.
pub struct Suspect<'a> {
    pub model: &'a Model,
    pub context: GuardContext<'a>,
    pub guards: TreeGuards,
    pub finding: &'a Finding,
    pub root: &'a Process,
    pub caution: Option<Caution>,
    pub members: &'a [&'a Process],
}

impl Suspect<'_> {
    pub fn objection(&self, authority: Authority<'_>) -> Option<&'static str> {
        if let Some(protection) = self.protection() {
            return Some(protection.reason());
        }
        match authority {
            Authority::Hand { force: true } => None,
            Authority::Hand { force: false } => self.why_force_is_needed(),
            Authority::Rule(rule) if rule.gives_a_name() => self.why_no_rule_may_act(rule),
            Authority::Rule(rule) => {
                self.why_no_rule_may_act(rule).or_else(|| self.why_a_name_is_needed())
            }
        }
    }

    /// Nobody can lift these.
    fn protection(&self) -> Option<Protection> {
        let Self { model, context, root, .. } = *self;
        if let Some(protection) = Protection::of(model, context, root) {
            return Some(protection);
        }
        if self.members.iter().any(|member| context.own.contains(&member.pid)) {
            return Some(Protection::Own);
        }
        if model.has_moved_away(root) {
            return Some(Protection::Moved);
        }
        if self.guards.spares_sessions && model.looks_like_a_session(root) {
            return Some(Protection::MayBeSession);
        }
        if self.guards.needs_application_ancestor {
            return self.protection_by_ancestors();
        }
        // A finding can have this tree under any of its ancestors' names.
        if context.is_by_pid
            && let Some(ignored) = self.ignored_ancestor()
        {
            return Some(ignored);
        }
        if self.finding.facts.culprit.is_some() {
            return self.protection_by_culprit();
        }
        None
    }

    fn protection_by_culprit(&self) -> Option<Protection> {
        let Self { model, context, root, .. } = *self;
        // Dead culprits of one name are one finding, and each tree answers to its own.
        let key = self.finding.culprit.or(root.birth_parent);
        let Some(culprit) = key.and_then(|key| model.table.get(key)) else {
            if model.config.ignore.select_by_name() {
                return Some(Protection::Ignored(Some(Doubt::Name)));
            }
            return None;
        };
        Protection::of_ignored(model, context, root, culprit)
    }

    /// Any of them can be the culprit, from the parent up to the nearest that is alive.
    fn protection_by_ancestors(&self) -> Option<Protection> {
        let Self { model, root, .. } = *self;
        let ancestry = Ancestry::of(&model.table, root);
        let living = ancestry.living.map(|one| one.process).filter(|one| one.has_same_owner(root));
        if living.is_some_and(|living| living.role().is_runtime()) {
            return Some(Protection::MayBeHandover);
        }
        let has_no_job = ancestry.programs().next().is_none();
        match living.filter(|_| has_no_job).map(Process::role) {
            Some(Role::Login) => return Some(Protection::MayBeSession),
            Some(Role::Init | Role::ServiceManager) => return Some(Protection::MayBeHandover),
            _ => {}
        }
        self.ignored_ancestor()
    }

    fn ignored_ancestor(&self) -> Option<Protection> {
        let Self { model, context, root, .. } = *self;
        let ancestry = Ancestry::of(&model.table, root);
        let living = ancestry.living.map(|one| one.process).filter(|one| one.has_same_owner(root));
        if ancestry.living.is_none() && model.config.ignore.select_by_name() {
            return Some(Protection::Ignored(Some(Doubt::Name)));
        }
        let mut all = ancestry.dead.iter().map(|one| one.process).chain(living);
        all.find_map(|ancestor| Protection::of_ignored(model, context, root, ancestor))
    }

    fn why_force_is_needed(&self) -> Option<&'static str> {
        if self.context.is_by_pid {
            return Some(
                "being an orphan does not make it a leak. Check that nothing uses it, then add --force",
            );
        }
        if self.finding.facts.evidence == Evidence::Guessed {
            return Some(
                "the finding is only guessed. Check that nothing uses it, then add --force",
            );
        }
        if self.caution == Some(Caution::Wanted) {
            return Some(
                "it shows that it is wanted. Check that nothing uses it, then add --force",
            );
        }
        if self.rests_on_a_gap() {
            return Some(
                "part of its history was lost. Check that nothing uses it, then add --force",
            );
        }
        if self.lacks_descriptors() {
            return Some(
                "its pipes and sockets could not be listed now. Check that nothing uses it, then add --force",
            );
        }
        None
    }

    fn why_no_rule_may_act(&self, rule: &Rule) -> Option<&'static str> {
        let (table, root) = (&self.model.table, self.root);
        if self.guards.is_only_by_hand {
            return Some("no rule acts on this kind of finding");
        }
        if evidence_of_adoption(root) != Evidence::Witnessed || !root.birth_parent_is_certain() {
            return Some("its lineage was not witnessed");
        }
        let Some(parent) = table.birth_parent_of(root) else {
            return Some("part of its history was lost");
        };
        if parent.has_gap || self.rests_on_a_gap() {
            return Some("part of its history was lost");
        }
        if self.guards.needs_failed_parent && !root.has_failed_parent() {
            return Some("its parent exited 0");
        }
        if parent.may_be_interactive_shell() {
            return Some(
                "its parent's command line was never read, so that may have been a person's shell",
            );
        }
        let Some(adopter) = self.confirmed_adopter(parent) else {
            return Some("its adoption is not confirmed yet");
        };
        if is_an_application(adopter) && !rule.app_adopter {
            return Some(
                "its adopter is an application, not a known init; app_adopter = true allows that",
            );
        }
        if self.lacks_descriptors() {
            return Some("its pipes and sockets could not be listed now");
        }
        if self.guards.needs_application_ancestor && !self.has_application_ancestor() {
            return Some("its nearest living ancestor is no application in its workload");
        }
        match self.caution? {
            Caution::Wanted => Some("it shows that it is wanted"),
            Caution::FewCopies => Some("there are fewer than five like it"),
            Caution::MayYetEnd => {
                Some("it is too early to tell whether its lineage ends by itself")
            }
        }
    }

    fn has_application_ancestor(&self) -> bool {
        let Some(living) = Ancestry::of(&self.model.table, self.root).living else { return false };
        living.process.place == self.root.place
            && living.process.role() == Role::Application
            && !living.process.is_interactive_shell()
    }

    fn why_a_name_is_needed(&self) -> Option<&'static str> {
        let (probed, workload) = (&self.model.probed, self.context.workload);
        if let Some(reason) = self.guards.needs_name {
            return Some(reason);
        }
        if workload.kind != WorkloadKind::Container {
            return Some("it is outside any container, so a rule must give its name");
        }
        if self.members.iter().any(|member| member.was_seen(Flags::IGNORES_HANGUP)) {
            return Some("it ignores SIGHUP, so a rule must give its name");
        }
        let may_listen = self.members.iter().any(|member| probed.channels.may_listen(member.key));
        if may_listen || !probed.has_current_channels(workload.id) {
            return Some("it may hold a listening socket, so a rule must give its name");
        }
        None
    }

    fn confirmed_adopter(&self, former_parent: &Process) -> Option<&Process> {
        let table = &self.model.table;
        if self.members.iter().any(|member| table.has_pending_adoption(member.key)) {
            return None;
        }
        let adopter = table.parent_of(self.root)?;
        if adopter.key == former_parent.key || adopter.ending.is_some() || adopter.is_missing() {
            return None;
        }
        Some(adopter)
    }

    fn rests_on_a_gap(&self) -> bool {
        if self.model.table.is_in_gap() || self.members.iter().any(|member| member.has_gap) {
            return true;
        }
        // An unseen birth after an orphaning that was seen fell between two daemons.
        let Some(orphaning) = self.root.orphaning() else { return false };
        let is_unseen = |one: &&Process| !one.birth_was_witnessed() && one.started() > orphaning.at;
        evidence_of_adoption(self.root) == Evidence::Witnessed && self.members.iter().any(is_unseen)
    }

    fn lacks_descriptors(&self) -> bool {
        self.context.kind.properties().needs_descriptors
            && !self.model.probed.has_current_channels(self.context.workload.id)
    }
}

pub fn is_an_application(adopter: &Process) -> bool {
    !adopter.role().is_known_adopter()
}
