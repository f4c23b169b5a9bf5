//! Findings against the true leaks.

use std::collections::BTreeSet;

use reaper_common::record::class;

use super::Judge;
use crate::diagnose::Finding;
use crate::finding::{Facts, Leak, Outlook, PidPressure};
use crate::history::{Query, Search};
use crate::lineage::Process;
use crate::report::{AnsweredBy, EventKind, Evidence, FindingChange, Kind};
use crate::simulation::rules::{ORPHAN_GRACE, ZOMBIE_GRACE};
use crate::simulation::truth::{Group, IGNORED, Id, Life, Move};

impl Judge<'_> {
    pub fn finding_is_true(&self, finding: &Finding) {
        let (kernel, facts) = (self.kernel, &finding.facts);
        self.meet(facts.kind().label(), true);
        for &zombie in &finding.zombies {
            self.zombie_has_leaked(finding, kernel.id_of(zombie));
        }
        for tree in &finding.trees {
            let root = kernel.id_of(tree.root());
            let Some(first) = kernel[root].moves.first() else {
                // Here an init starts many programs, which no real one does.
                let is_fair_guess = facts.evidence == Evidence::Guessed
                    && (!kernel[root].fork_was_sent || kernel[root].migrated_at != 0);
                self.require("a tree's root is an orphan", root, is_fair_guess);
                continue;
            };
            let age = kernel.now - kernel[first.from].doomed_at;
            let is_witnessed = facts.evidence == Evidence::Witnessed;
            self.require("a tree has had its grace", root, age >= ORPHAN_GRACE || !is_witnessed);
            match facts.kind() {
                Kind::Abandoned if facts.evidence != Evidence::Guessed => {
                    let is_left = kernel[root].moves.iter().any(|one| kernel[one.from].status != 0);
                    self.require("an abandoned tree's parent was killed or failed", root, is_left);
                }
                Kind::Multiplying => {
                    let is_ancestor = |pid| {
                        let roots = finding.trees.iter().map(|tree| kernel.id_of(tree.root()));
                        roots
                            .flat_map(|root| kernel.creators(root))
                            .any(|one| kernel.pid(one) == pid)
                    };
                    let is_right = facts.culprit.as_ref().is_none_or(|one| is_ancestor(one.pid));
                    self.require("who multiplies is an ancestor", root, is_right);
                    self.require("multiplying takes three", root, finding.trees.len() >= 3);
                }
                Kind::OutputHeld => {
                    let is_held =
                        tree.members.iter().any(|&one| self.holds_output(kernel.id_of(one)));
                    self.require(
                        "held output has a reader, and only orphans write",
                        root,
                        is_held || self.may_be_stale(),
                    );
                }
                _ => {}
            }
        }
        if let Leak::PidPressure(pressure) = &facts.leak {
            self.pressure_is_true(finding, pressure);
        }
        if facts.kind() == Kind::StuckExit {
            for &pid in &facts.pids {
                let is_stuck = (0..kernel.tasks.len()).any(|id| {
                    kernel.pid(id) == pid
                        && self.was_present(id)
                        && kernel[id].life >= Life::Exiting
                        && kernel.now - kernel[id].doomed_at >= ORPHAN_GRACE
                });
                self.require("a stuck exit is one", 0, is_stuck);
            }
        }
    }

    fn zombie_has_leaked(&self, finding: &Finding, id: Id) {
        let (kernel, task) = (self.kernel, &self.kernel[id]);
        let is_old = task.life >= Life::Zombie && kernel.now - task.doomed_at >= ZOMBIE_GRACE;
        self.require("a finding's zombie is past its grace", id, is_old && self.was_present(id));
        let since = self.machine.daemon.snapshot_at;
        let earlier = task.moves.iter().filter(|one| one.at > since).map(|one| one.from);
        // The workers of a pool are one finding.
        let name_of = |key| self.machine.core.model.table.get(key).map(Process::name);
        let is_blamed = |parent: Id| match finding.facts.kind() {
            Kind::UnreapedChildren => {
                finding.culprit.map(name_of) == Some(name_of(kernel[parent].key))
            }
            _ => finding.culprit == Some(kernel[parent].key),
        };
        let is_right = earlier.chain([task.parent]).any(is_blamed);
        self.require("a zombie's culprit is its parent", id, is_right);
        let is_of_its_kind = match (finding.facts.kind(), finding.facts.evidence) {
            (Kind::UnreapedChildren, _) => is_blamed(task.creator),
            (_, Evidence::Guessed) => true,
            _ => !task.moves.is_empty(),
        };
        // One witnessed zombie gives its evidence to the finding that it shares with unknown ones.
        let is_unknown = !task.fork_was_sent || task.migrated_at != 0;
        let is_excused = is_unknown && finding.facts.kind() == Kind::UnreapedOrphans;
        self.require("own and adopted zombies are told apart", id, is_of_its_kind || is_excused);
    }

    fn holds_output(&self, id: Id) -> bool {
        let kernel = self.kernel;
        let Some(output) = kernel[id].files.first() else { return !kernel[id].exit_was_sent };
        let holders = |class| {
            let holds = move |&id: &Id| {
                kernel[id]
                    .files
                    .iter()
                    .any(|file| (file.class, file.inode) == (class, output.inode))
            };
            kernel.present.iter().copied().filter(holds)
        };
        let is_in_a_tree = |id| kernel.upwards(id).any(|one| !kernel[one].moves.is_empty());
        holders(class::PIPE_READ).next().is_some() && holders(class::PIPE_WRITE).all(is_in_a_tree)
    }

    /// Only on a machine that has been quiet for longer than the graces.
    pub fn no_leak_is_missed(&self) {
        let (kernel, findings) = (self.kernel, self.machine.core.tracker.current());
        let findings: Vec<_> = findings.collect();
        let is_in = |kinds: &[Kind], id: Id| {
            let mut of_kind = findings.iter().filter(|one| kinds.contains(&one.facts.kind()));
            of_kind.any(|one| one.facts.pids.contains(&kernel.pid(id)))
        };
        for &id in kernel.present.iter().filter(|&&id| kernel.is_watched(id)) {
            let (task, parent) = (&kernel[id], &kernel[kernel[id].parent]);
            let is_torn_down = kernel.namespaces[task.namespace].is_closed;
            if task.name == IGNORED || parent.name == IGNORED {
                continue;
            } else if task.life == Life::Zombie && parent.is_alive() && !is_torn_down {
                // A parent that still waits for a command's held output is not blamed for its zombie.
                let writes_to_parent = |other: &Id| {
                    let mut outputs =
                        kernel[*other].files.iter().filter(|file| file.class == class::PIPE_WRITE);
                    let is_read = |inode| {
                        parent
                            .files
                            .iter()
                            .any(|own| (own.class, own.inode) == (class::PIPE_READ, inode))
                    };
                    outputs.any(|output| output.number == 1 && is_read(output.inode))
                };
                let is_orphaned = |other: &&Id| {
                    kernel.upwards(**other).any(|above| !kernel[above].moves.is_empty())
                };
                let is_reading = kernel.present.iter().filter(is_orphaned).any(writes_to_parent);
                let is_found =
                    is_in(&[Kind::UnreapedOrphans, Kind::UnreapedChildren], id) || is_reading;
                self.require("no zombie is missed", id, is_found);
            } else if task.life == Life::Exiting {
                let is_excused = kernel.present.iter().any(|&one| kernel[one].name == IGNORED);
                self.require(
                    "no stuck exit is missed",
                    id,
                    is_in(&[Kind::StuckExit], id) || is_excused,
                );
            } else if let Some(first) =
                task.moves.first().filter(|one| self.is_plain_orphan(id, one))
                && kernel[first.from].status != 0
            {
                self.meet("a tree that must be called abandoned", true);
                self.require("no abandoned tree is missed", id, is_in(&[Kind::Abandoned], id));
            }
        }
    }

    /// A live one that was seen to lose its owner, and cannot be another tree's helper.
    fn is_plain_orphan(&self, id: Id, first: &Move) -> bool {
        let kernel = self.kernel;
        let (task, parent) = (&kernel[id], &kernel[first.from]);
        let is_below = |one: Id| kernel.upwards(one).any(|one| one == id);
        let has_channel =
            kernel.present.iter().any(|&one| is_below(one) && kernel[one].files.len() > 1);
        let is_in_other_tree = kernel.upwards(task.parent).any(|one| !kernel[one].moves.is_empty());
        self.is_lossless()
            && task.is_alive()
            && self.was_in_plain_view(id, first)
            && !self.may_be_handover(id, first)
            && (parent.group, parent.name == IGNORED) == (task.group, false)
            && !has_channel
            && !is_in_other_tree
    }

    fn pressure_is_true(&self, finding: &Finding, pressure: &PidPressure) {
        let kernel = self.kernel;
        let limit = kernel
            .limits
            .iter()
            .find(|(it, _)| Some(&*it.path()) == pressure.limit.cgroup.as_deref());
        let under = kernel
            .refused
            .iter()
            .filter(|(group, _)| limit.is_some_and(|it| group.is_within(*it.0)));
        match pressure.outlook {
            Outlook::Refused { count, .. } | Outlook::RefusedEarlier { count } => {
                let is_true = (1..=under.map(|(_, refused)| refused).sum()).contains(&count);
                self.require("the forks that are called refused were", 0, is_true);
            }
            Outlook::Full => self.require("only a cgroup's limit is ever reached here", 0, false),
            Outlook::Forecast { .. } => {
                let own = Group::ALL.into_iter().find(|group| group.path() == finding.facts.cgroup);
                let tightest = own.and_then(|own| kernel.tightest(own)).map(|(_, max)| max);
                let is_own = tightest.is_none_or(|max| max == pressure.limit.max);
                self.require("a forecast is for the tightest limit", 0, is_own);
                self.meet("a forecast", true);
            }
        }
    }

    /// Each opens, may change, and resolves. A crash can lose or repeat any of that.
    pub fn findings_have_orderly_lives(&self) {
        let mut open = BTreeSet::new();
        for event in self.machine.outside.events.iter().filter(|_| self.kernel.restarts == 0) {
            let EventKind::Finding { change, finding } = &event.kind else { continue };
            let is_in_order = match change {
                FindingChange::Opened => open.insert(&finding.id),
                FindingChange::Changed => open.contains(&finding.id),
                FindingChange::Resolved => open.remove(&finding.id),
            };
            self.require("a finding opens, changes and resolves in that order", 0, is_in_order);
            finding.resolved.iter().for_each(|resolved| self.meet(resolved.reason.label(), true));
        }
        let mut search = Search::new(Query::default());
        search.take_file("history", &self.machine.outside.history_file());
        let history = search.finish(AnsweredBy::Daemon);
        for finding in self.machine.core.tracker.current() {
            let since = finding.facts.report().since;
            let is_there =
                history.findings.iter().any(|one| one.id == finding.facts.id && one.since == since);
            self.require("the history has every finding", 0, is_there && history.notes.is_empty());
        }
    }

    /// After a restart of a machine at rest.
    pub fn findings_are_as(&self, before: &[Facts]) {
        let essence = |facts: &Facts| {
            let Facts { id, evidence, count, culprit, origins, since, .. } = facts.clone();
            (id, evidence, count, culprit, origins, since)
        };
        // The five minutes of a refusal can run out in that second.
        let is_lasting = |facts: &&Facts| facts.kind() != Kind::PidPressure;
        let after = self.machine.core.tracker.current().map(|finding| &finding.facts);
        let after: Vec<_> = after.filter(is_lasting).map(essence).collect();
        let before: Vec<_> = before.iter().filter(is_lasting).map(essence).collect();
        if before != after {
            self.kernel.narrate(format_args!("before: {before:#?}\nafter: {after:#?}"));
        }
        self.require("a restart changes no finding", 0, before == after);
    }
}
