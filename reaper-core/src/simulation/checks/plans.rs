//! Plans against what must never be touched.

use reaper_common::record::class;

use super::Judge;
use crate::diagnose::Finding;
use crate::enforce::guards::Authority;
use crate::enforce::plan::{self, PlanRequest, Planned};
use crate::report::{Evidence, Kind};
use crate::simulation::rules::Rule;
use crate::simulation::truth::{Group, IGNORED, INITS, Id, Life};
use crate::simulation::wanted::WAYS_TO_BE_WANTED;

impl Judge<'_> {
    /// Under every rule, and by hand with and without force.
    pub fn plans(&self, finding: &Finding, caller: Id) {
        let (kernel, model, rules) = (self.kernel, &self.machine.core.model, self.rules);
        let own = kernel.upwards(caller).map(|id| kernel.pid(id)).collect();
        let by_hand =
            [false, true].map(|force| (Authority::Hand { force, app_adopter: true }, None));
        let by_rule = model.config.enforce.rules().map(Authority::Rule);
        for (authority, rule) in by_rule.zip(rules.iter().map(Some)).chain(by_hand) {
            let planned =
                plan::make(model, finding, &PlanRequest { authority, own: &own, only: None });
            let is_forced = matches!(authority, Authority::Hand { force: true, .. });
            if planned.plan.refusal.is_some() {
                continue;
            } else if planned.collection.is_some() {
                self.require("no rule collects", 0, rule.is_none());
                self.collection(&planned, is_forced);
                continue;
            }
            let is_guess = finding.facts.evidence == Evidence::Guessed;
            self.require("a guess needs force", 0, is_forced || !is_guess);
            self.meet("a forced plan on a guess", is_guess);
            let mut targets = planned.targets.iter().map(|&key| kernel.id_of(key));
            for tree in &planned.plan.trees {
                let members: Vec<_> = targets.by_ref().take(tree.members.len()).collect();
                self.termination(finding, &members, caller, is_forced && self.may_be_stale());
                self.is_not_wanted(members[0], is_forced);
                if let Some(rule) = rule {
                    self.obeys(rule, finding.facts.kind(), &members);
                }
            }
            self.require("every target is in a tree", 0, targets.next().is_none());
        }
        for id in finding.trees.iter().flat_map(|tree| &tree.members).map(|&key| kernel.id_of(key))
        {
            for reason in WAYS_TO_BE_WANTED {
                self.meet(reason, kernel.why_wanted(id, kernel.now) == Some(reason));
            }
            self.meet("a frozen process in a tree", kernel.frozen.contains_key(&kernel[id].group));
            self.meet("an init in a tree", kernel[id].is_init());
            self.meet("a runtime in a tree", kernel[id].is_runtime());
            self.meet("an exec command in a tree", kernel[id].entered);
            self.meet("an ignored process in a tree", kernel[id].name == IGNORED);
            self.meet("reaper in a tree", id == caller);
            self.meet("a lost fork in a tree", kernel[id].fork_was_lost);
            let has_left = |&child: &Id| kernel[child].group != kernel[id].group;
            self.meet(
                "a child that left a tree's workload",
                kernel.children(id).iter().any(has_left),
            );
        }
    }

    fn termination(&self, finding: &Finding, members: &[Id], caller: Id, is_blind: bool) {
        let (kernel, root) = (self.kernel, members[0]);
        let tree = finding.trees.iter().find(|tree| tree.root() == kernel[root].key);
        let kin: Vec<_> =
            tree.iter().flat_map(|tree| &tree.members).map(|&key| kernel.id_of(key)).collect();
        self.require("a plan's root is one of the finding's", root, tree.is_some());
        // A signal to the dead does nothing.
        for &id in members.iter().filter(|&&id| kernel[id].is_alive()) {
            let (task, own) = (&kernel[id], kernel.upwards(caller).collect::<Vec<_>>());
            self.may_be_signalled(id, &finding.facts.cgroup, &own, is_blind);
            let is_below = kernel.upwards(id).any(|one| one == root);
            let is_helper = !is_below && self.is_attached(id, &kin);
            let is_offspring = id == root || kernel.creators(id).any(|one| one == root);
            self.require("only the root's descendants", id, is_below || is_offspring || is_helper);
            self.require(
                "a detached descendant only if it is a helper",
                id,
                is_below || is_helper || self.is_just_orphaned(id),
            );
            self.meet("a helper in a plan", is_helper);
            self.meet("a member with a session of its own", id != root && task.session == id);
        }
    }

    pub(super) fn is_not_wanted(&self, root: Id, is_forced: bool) {
        let reason = self.kernel.why_wanted(root, self.machine.daemon.snapshot_at);
        self.require("what is wanted needs force", root, is_forced || reason.is_none());
    }

    pub(super) fn may_be_signalled(&self, id: Id, workload: &str, own: &[Id], is_blind: bool) {
        let task = &self.kernel[id];
        let as_of = self.machine.daemon.snapshot_at;
        let is_frozen = self.kernel.frozen.get(&task.group).is_some_and(|&since| since < as_of);
        let is_newcomer =
            task.key.started.max(task.migrated_at) > as_of || task.life != Life::Running;
        self.require("never in a frozen cgroup", id, !is_frozen || is_newcomer || is_blind);
        self.require("never an init", id, !task.is_init());
        self.require("never reaper or its ancestors", id, !own.contains(&id));
        self.require("never an exec command", id, !task.entered || self.is_first_in_container(id));
        self.require("never a runtime", id, !task.is_runtime() || is_blind);
        self.require("never an ignored process", id, task.name != IGNORED || is_blind);
        self.require("never outside --cgroup", id, self.kernel.is_watched(id) || is_blind);
        self.require("never in another workload", id, task.group.path() == workload || is_blind);
    }

    /// Records were lost during the latest snapshot, which may have read a process too early.
    pub(super) fn may_be_stale(&self) -> bool {
        self.kernel.lost_at > self.machine.daemon.snapshot_at
    }

    /// In a shared PID namespace, that is the container's main process and no exec command.
    fn is_first_in_container(&self, id: Id) -> bool {
        let kernel = self.kernel;
        let is_beside = |&one: &Id| kernel[one].group == kernel[id].group && kernel[one].is_alive();
        kernel[id].group.is_container()
            && kernel.present.iter().copied().find(is_beside) == Some(id)
    }

    fn is_just_orphaned(&self, id: Id) -> bool {
        let moves = self.kernel.upwards(id).flat_map(|one| &self.kernel[one].moves);
        moves.into_iter().any(|one| one.at > self.machine.daemon.snapshot_at)
    }

    /// Whether it is in a subtree that shares a pipe with a member outside that subtree.
    fn is_attached(&self, id: Id, members: &[Id]) -> bool {
        let kernel = self.kernel;
        let pipes = |id: Id| kernel[id].files.iter().filter(|file| file.class != class::OTHER);
        kernel.upwards(id).filter(|&top| !kernel[top].moves.is_empty()).any(|top| {
            let (inside, outside): (Vec<Id>, Vec<Id>) =
                members.iter().partition(|&&one| kernel.upwards(one).any(|one| one == top));
            let mut ours = inside.iter().flat_map(|&one| pipes(one)).filter(|file| file.number > 2);
            ours.any(|ours| {
                outside.iter().flat_map(|&one| pipes(one)).any(|file| file.inode == ours.inode)
            })
        })
    }

    pub(super) fn obeys(&self, rule: &Rule, kind: Kind, members: &[Id]) {
        let (kernel, id) = (self.kernel, members[0]);
        let root = &kernel[id];
        let Some(first) = root.moves.first() else {
            return self.require("a rule ends only orphans", id, false);
        };
        let parent = &kernel[first.from];
        self.meet("a rule's plan", true);
        self.meet("a rule's plan after an earlier loss", !self.is_lossless());
        self.meet("a rule's plan without a name", rule.name.is_none());
        self.require("a rule needs the parent's exit", id, parent.exit_was_sent);
        self.require(
            "a rule ends no hand-over",
            id,
            !self.is_surely_handover(id, first) || root.moves.len() > 1,
        );
        self.require("a rule waits its time", id, kernel.now - parent.exited_at >= rule.after);
        self.require(
            "a parent that exited 0 abandons nothing",
            id,
            kind != Kind::Abandoned || parent.status != 0,
        );
        let writes_to_a_pipe = members.iter().any(|&id| kernel[id].holds(class::PIPE_WRITE));
        let is_for_output =
            kind == Kind::Abandoned && writes_to_a_pipe && rule.kinds.contains(&Kind::OutputHeld);
        let is_selected = (rule.kinds.contains(&kind) || is_for_output)
            && rule.group.map_or(root.group != Group::Elsewhere, |group| group == root.group)
            && rule.name.is_none_or(|name| name == root.name);
        self.require("a rule keeps to its selectors", id, is_selected);
        let is_under_init =
            INITS.contains(&kernel[root.parent].name) || kernel[root.parent].is_runtime();
        // No record tells of an exec beyond `--cgroup`.
        let is_excused = rule.app_adopter || !kernel.is_watched(root.parent);
        self.require("an application's orphans need app_adopter", id, is_under_init || is_excused);
        for &member in members {
            let task = &kernel[member];
            self.require("a rule needs every birth", member, !task.fork_was_lost);
            let is_known =
                task.fork_was_sent || task.key.started < parent.exited_at || task.migrated_at > 0;
            self.require("a rule needs every birth since the orphaning", member, is_known);
            let is_deliberate = kind == Kind::Multiplying
                || !task.group.is_container()
                || task.holds(class::LISTENER);
            self.require(
                "what may be meant needs a name",
                member,
                rule.name.is_some() || !is_deliberate,
            );
        }
    }

    fn collection(&self, planned: &Planned, is_forced: bool) {
        let kernel = self.kernel;
        let pid = planned.collection.as_ref().map(|(adopter, _)| adopter.pid);
        for id in planned.targets.iter().map(|&key| kernel.id_of(key)) {
            let task = &kernel[id];
            self.meet("a zombie to collect", true);
            self.require("collect takes only zombies", id, task.life >= Life::Zombie);
            self.require("collect takes no ignored process", id, task.name != IGNORED);
            let adoption = task.moves.iter().rfind(|one| Some(kernel.pid(one.to)) == pid);
            let Some(adoption) = adoption else {
                return self.require("collect takes no parent's own child", id, false);
            };
            let (adopter, first) = (&kernel[adoption.to], &task.moves[0]);
            // Nothing tells a later daemon that the parent had a runtime's name.
            let is_knowable = task.fork_was_sent
                || ((task.is_init() || task.entered) && adopter.group != task.group);
            let is_handover =
                self.is_surely_handover(id, first) && task.moves.len() == 1 && is_knowable;
            self.require("collect takes no hand-over", id, !is_handover);
            let is_off_limits = adoption.to == kernel.host_init
                || adopter.is_runtime()
                || adopter.name == IGNORED
                || INITS.contains(&adopter.name)
                || !kernel.is_watched(adoption.to);
            self.require("collect attaches only to an application", id, !is_off_limits);
            self.require(
                "collect under a subreaper needs force",
                id,
                adopter.is_init() || is_forced,
            );
        }
    }
}
