//! What the guards ask about a tree, worked out once. Nothing here decides anything.

use std::time::Duration;

use reaper_common::record::class;
use rustc_hash::FxHashSet;

use crate::answer::{Answer, Doubt};
use crate::config::Rule;
use crate::diagnose::{
    Ancestry, Caution, Finding, Model, OrphanTree, SHORTEST_WATCH, evidence_of_adoption,
    grace_starts_at,
};
use crate::kind::TreeGuards;
use crate::lineage::{Cause, Parentage, Process, WorkloadKind};
use crate::program::{Names, Role};
use crate::record::Flags;
use crate::report::{Evidence, Kind};
use crate::workload::Workload;

use Answer::{No, Unknown};

/// What an action is about.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub model: &'a Model,
    pub workload: &'a Workload,
    /// `None` if a person has picked the tree by its PID. Ignore entries of every kind then apply.
    pub kind: Option<Kind>,
    /// The PIDs of reaper, of the command that asked, and of their ancestors.
    pub own: &'a FxHashSet<u32>,
}

#[derive(Clone, Copy)]
pub struct ProcessTraits {
    pub is_own: Answer,
    pub has_moved: Answer,
    pub is_runtime: Answer,
    pub is_entered: Answer,
    pub is_ignored: Answer,
    pub may_be_handover: Answer,
    pub is_frozen: Answer,
    pub is_init: Answer,
}

/// A trait that does not matter for the finding's kind is `No`.
pub struct TreeTraits {
    pub root: ProcessTraits,
    pub holds_reaper: Answer,
    pub has_left_parents_workload: Answer,
    pub may_be_session: Answer,
    pub may_be_runtimes_job: Answer,
    pub has_ignored_culprit: Answer,
    pub is_partly_frozen: Answer,
    pub is_picked_by_pid: Answer,
    pub is_guessed: Answer,
    pub is_wanted: Answer,
    pub is_serving: Answer,
    pub serves_a_device: Answer,
    pub has_gap: Answer,
    pub lacks_descriptors: Answer,
    pub is_only_by_hand: Answer,
    pub has_unseen_lineage: Answer,
    pub has_parent_with_gap: Answer,
    pub lacks_failed_parent: Answer,
    pub may_be_typed: Answer,
    pub has_unconfirmed_adopter: Answer,
    pub lacks_application_ancestor: Answer,
    pub has_few_copies: Answer,
    pub may_yet_end: Answer,
    pub has_application_adopter: Answer,
    pub adopter_leaves_zombies: Answer,
    pub is_multiplying: Answer,
    pub is_outside_containers: Answer,
    pub ignores_hangup: Answer,
    pub listens: Answer,
    pub holds_more_than_harmless: Answer,
    pub has_worked: Answer,
}

impl TreeTraits {
    /// As they will be if a watch that has just begun shows nothing. `clean` and rules wait for it.
    pub fn once_watched(mut self) -> Self {
        for answer in [&mut self.is_serving, &mut self.has_worked] {
            if *answer == Unknown(Doubt::JustWatched) {
                *answer = No;
            }
        }
        self
    }
}

/// A helper, or what a subreaper in the tree has adopted, has a culprit and signs of its own.
pub struct InnerOrphanTraits {
    pub has_ignored_culprit: Answer,
    pub is_wanted: Answer,
}

/// A finding's tree, as far as it is alive.
pub struct Suspect<'a> {
    pub scene: Scene<'a>,
    pub tree: &'a OrphanTree,
    pub root: &'a Process,
    /// Parents come before their children.
    pub members: Vec<&'a Process>,
    pub traits: TreeTraits,
}

impl<'a> Scene<'a> {
    /// `None` if its workload has ended.
    pub fn of(model: &'a Model, finding: &Finding, own: &'a FxHashSet<u32>) -> Option<Self> {
        let kind = (!finding.is_by_pid()).then(|| finding.facts.kind());
        Some(Self { model, workload: model.workloads.get(finding.workload)?, kind, own })
    }

    pub fn traits_of(self, process: &Process) -> ProcessTraits {
        let is_in_workload = process.is_watched() && process.workload() == Some(self.workload.id);
        let may_be_handover = process.adoption.as_ref().is_some_and(|how| how.may_be_handover);
        ProcessTraits {
            is_own: Answer::known(self.own.contains(&process.pid)),
            has_moved: Answer::known(!is_in_workload || process.pid == 0),
            is_runtime: Answer::known(process.has_runtimes_name()),
            is_entered: Answer::known(self.model.is_entered(process)),
            is_ignored: self.ignores(process, [process.names()]),
            may_be_handover: Answer::known(may_be_handover),
            is_frozen: self.is_frozen(process),
            is_init: Answer::known(process.is_init()),
        }
    }

    /// `None` if this member is no orphan.
    pub fn traits_of_inner_orphan(self, member: &Process) -> Option<InnerOrphanTraits> {
        let table = &self.model.table;
        let culprit = member.orphaning().map(|_| table.birth_parent_of(member))?;
        Some(InnerOrphanTraits {
            has_ignored_culprit: culprit.map_or(No, |one| self.ignores(member, [one.names()])),
            is_wanted: self.model.is_wanted_by_itself(member),
        })
    }

    /// Only a snapshot tells, of the process or of a parent in the same cgroups.
    fn is_frozen(self, process: &Process) -> Answer {
        let parent =
            self.model.table.parent_of(process).filter(|parent| parent.cgroups == process.cgroups);
        match std::iter::once(process).chain(parent).find(|shown| shown.was_sighted()) {
            Some(shown) => Answer::known(shown.was_seen(Flags::FROZEN))
                .unless_missed(shown.was_seen(Flags::MAY_BE_FROZEN).then_some(Doubt::Freezer)),
            // What forked it since was running.
            None if process.started() > self.model.snapshot_at => No,
            None => Unknown(Doubt::Unseen),
        }
    }

    pub fn ignores<'n>(
        self,
        process: &Process,
        names: impl IntoIterator<Item = Names<'n>>,
    ) -> Answer {
        self.model.is_ignored(self.workload, self.kind, Some(process), names)
    }

    /// How long until the rule's `after` is over. `None` if it does not select this tree.
    pub fn wait_for(self, rule: &Rule, tree: &OrphanTree, root: &Process) -> Option<Duration> {
        let mut kinds =
            [self.kind?].into_iter().chain(tree.holds_output.then_some(Kind::OutputHeld));
        if !kinds.any(|kind| self.model.is_selected(rule, self.workload, kind, root)) {
            return None;
        }
        let (mut since, mut shortest) = (grace_starts_at(root), Duration::ZERO);
        if let Some(watched) = self.model.watched(root) {
            let (watch, needs_idleness) = (watched.watch, !rule.gives_a_name());
            if needs_idleness || watched.look.can_be_asked {
                since = since.max(watch.watched_since);
            }
            // Later work, and a request that counts as serving, are for the guards to tell of.
            let first_grace = self.model.end_of_first_grace(root);
            let worked = watch.last_worked.filter(|&at| needs_idleness && at <= first_grace);
            let asked = watch.last_asked.filter(|_| !watched.is_serving());
            since = since.max(worked.max(asked).unwrap_or_default());
            if watched.is_too_new() && watched.look.blindness.is_none() {
                shortest = SHORTEST_WATCH - watched.length();
            }
            // Where its parent failed, the guard for what may be wanted tells of that.
            if watched.may_serve_unseen() && !may_have_failed_parent(root) {
                shortest = shortest.max(self.model.time_of_a_request() - watched.length());
            }
        }
        Some(rule.after.saturating_sub(self.model.now - since).max(shortest))
    }

    /// The trees of the finding whose roots are alive, each with that root.
    pub fn trees(
        self,
        finding: &'a Finding,
    ) -> impl Iterator<Item = (&'a OrphanTree, &'a Process)> {
        let with_root =
            move |tree: &'a OrphanTree| Some((tree, self.model.table.get(tree.root())?));
        finding.trees.iter().filter_map(with_root).filter(|(_, root)| root.is_surely_alive())
    }

    /// `None` if this kind of finding has nothing to terminate.
    pub fn suspect(
        self,
        finding: &Finding,
        tree: &'a OrphanTree,
        root: &'a Process,
    ) -> Option<Suspect<'a>> {
        let members = tree.members.iter().filter_map(|&key| self.model.table.get(key));
        let members: Vec<_> = members.filter(|member| member.is_surely_alive()).collect();
        let guards = finding.facts.kind().tree_guards()?;
        let ancestry = Ancestry::of(&self.model.table, root);
        let inquiry =
            Inquiry { scene: self, finding, guards, tree, root, members: &members, ancestry };
        let traits = inquiry.traits();
        Some(Suspect { scene: self, tree, root, members, traits })
    }
}

struct Inquiry<'a> {
    scene: Scene<'a>,
    finding: &'a Finding,
    guards: TreeGuards,
    tree: &'a OrphanTree,
    root: &'a Process,
    members: &'a [&'a Process],
    ancestry: Ancestry<'a>,
}

impl Inquiry<'_> {
    fn traits(&self) -> TreeTraits {
        let Self { scene, finding, guards, tree, root, .. } = *self;
        let (model, known) = (scene.model, Answer::known);
        let parent = model.table.birth_parent_of(root);
        let adopter = model.table.parent_of(root);
        let of_adopter = |holds: &dyn Fn(&Process) -> bool| {
            adopter.map_or(Unknown(Doubt::Adopter), |adopter| known(holds(adopter)))
        };
        let starter = self.starter_with_no_job();
        let is_witnessed = evidence_of_adoption(root) == Evidence::Witnessed;
        TreeTraits {
            root: scene.traits_of(root),
            holds_reaper: self.any_member(|member| scene.own.contains(&member.pid)),
            has_left_parents_workload: known(model.has_moved_away(root)),
            may_be_session: known(
                (guards.spares_sessions && model.looks_like_a_session(root))
                    || starter == Some(Role::Login),
            ),
            may_be_runtimes_job: known(
                matches!(starter, Some(Role::Init | Role::ServiceManager))
                    || self.starter().is_some_and(|starter| starter.role().is_runtime()),
            ),
            has_ignored_culprit: self.has_ignored_culprit(),
            is_partly_frozen: Answer::any(
                self.members.iter().map(|member| scene.is_frozen(member)),
            ),
            is_picked_by_pid: known(finding.is_by_pid()),
            is_guessed: known(finding.facts.evidence == Evidence::Guessed),
            is_wanted: known(guards.needs_failed_parent || may_have_failed_parent(root))
                .and(|| model.wish_for(root, tree).answer),
            is_serving: model.is_serving(root),
            serves_a_device: model.holds(root, tree, |held| held.class == class::SERVED_DEVICE),
            has_gap: known(model.table.is_in_gap() || (is_witnessed && parent.is_none()))
                .or(|| self.has_member_with_gap(is_witnessed)),
            lacks_descriptors: known(
                finding.facts.kind().properties().needs_descriptors
                    && !model.probed.has_current_channels(scene.workload.id),
            ),
            is_only_by_hand: known(guards.is_only_by_hand),
            has_unseen_lineage: known(!is_witnessed || !root.birth_parent_is_certain()),
            has_parent_with_gap: known(parent.is_none_or(|parent| parent.has_gap)),
            lacks_failed_parent: known(guards.needs_failed_parent && !root.has_failed_parent()),
            may_be_typed: known(parent.is_none_or(Process::may_be_interactive_shell)),
            has_unconfirmed_adopter: self
                .any_member(|member| model.table.has_pending_adoption(member.key))
                .or(|| {
                    of_adopter(&|adopter| {
                        Some(adopter.key) == root.birth_parent()
                            || adopter.ending.is_some()
                            || adopter.is_missing()
                    })
                }),
            lacks_application_ancestor: known(
                guards.needs_application_ancestor && !self.has_application_ancestor(),
            ),
            has_few_copies: known(tree.caution == Some(Caution::FewCopies)),
            may_yet_end: known(tree.caution == Some(Caution::MayYetEnd)),
            has_application_adopter: of_adopter(&|adopter| !adopter.role().is_known_adopter()),
            adopter_leaves_zombies: of_adopter(&|adopter| adopter.leaves_adopted_zombies()),
            is_multiplying: known(guards.needs_name),
            is_outside_containers: known(scene.workload.kind != WorkloadKind::Container),
            ignores_hangup: self.any_member(|member| member.was_seen(Flags::IGNORES_HANGUP)),
            listens: model.holds(root, tree, |held| held.class == class::LISTENER),
            holds_more_than_harmless: model.holds_more_than_harmless(root, tree),
            has_worked: model.has_worked_since_first_grace(root),
        }
    }

    fn any_member(&self, holds: impl Fn(&Process) -> bool) -> Answer {
        Answer::known(self.members.iter().any(|member| holds(member)))
    }

    /// Of a multiplying tree: its nearest living ancestor, if that has the same owner.
    fn starter(&self) -> Option<&Process> {
        self.living_ancestor().filter(|_| self.guards.needs_application_ancestor)
    }

    /// That one's role, if it ran no program in between.
    fn starter_with_no_job(&self) -> Option<Role> {
        self.ancestry.programs().next().is_none().then(|| self.starter().map(Process::role))?
    }

    fn living_ancestor(&self) -> Option<&Process> {
        let living = self.ancestry.living.map(|living| living.process);
        living.filter(|living| living.has_same_owner(self.root))
    }

    fn has_application_ancestor(&self) -> bool {
        self.living_ancestor().is_some_and(|living| {
            living.place == self.root.place
                && living.role() == Role::Application
                && !living.is_interactive_shell()
        })
    }

    fn has_ignored_culprit(&self) -> Answer {
        let Self { scene, finding, root, ancestry, .. } = self;
        let mut names = Vec::new();
        // Any of them can be the culprit, from the parent up to the nearest that is alive.
        if self.guards.needs_application_ancestor || finding.is_by_pid() {
            let living = ancestry.living.filter(|living| living.process.has_same_owner(root));
            for ancestor in ancestry.dead.iter().chain(&living) {
                names.extend([ancestor.process.names(), Names::only(ancestor.name)]);
            }
            let mut links = ancestry.dead.iter().map(|dead| dead.process).chain([*root]);
            let is_whole = ancestry.living.is_some() && !links.any(|link| link.ancestors_omitted);
            names.extend((!is_whole).then(Names::unknown));
        }
        if finding.facts.culprit.is_some() {
            // Dead culprits of one name are one finding, and each tree answers to its own.
            let key = finding.culprit.or(root.birth_parent());
            let culprit = key.and_then(|key| scene.model.table.get(key));
            names.push(culprit.map_or(Names::unknown(), Process::names));
            names.extend(
                root.forked_by()
                    .filter(|_| key == root.birth_parent())
                    .map(|name| Names::only(name)),
            );
        }
        if names.is_empty() { No } else { scene.ignores(root, names) }
    }

    fn has_member_with_gap(&self, is_witnessed: bool) -> Answer {
        let orphaned_at = self.root.orphaning().map(|orphaning| orphaning.at);
        // An unseen birth after an orphaning that was seen fell between two daemons.
        let is_unseen = |member: &Process| {
            is_witnessed && !member.birth_was_witnessed() && Some(member.started()) > orphaned_at
        };
        self.any_member(|member| member.has_gap || (orphaned_at.is_some() && is_unseen(member)))
    }
}

fn may_have_failed_parent(root: &Process) -> bool {
    match root.adoption.as_deref() {
        Some(adoption) => {
            !matches!(adoption.cause, Cause::ParentExited | Cause::Detached | Cause::Handover)
        }
        None => root.parentage() != Parentage::Own,
    }
}
