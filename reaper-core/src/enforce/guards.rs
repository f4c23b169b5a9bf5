//! The one table of what spares a process. `docs/enforcement.md` has the same rows.
//!
//! A guard lets a signal pass only on a `No`, or if whoever asks has lifted it.

use super::traits::{InnerOrphanTraits, ProcessTraits, TreeTraits};
use crate::answer::{Answer, Doubt};
use crate::config::Rule;

#[derive(Clone, Copy)]
pub enum Authority<'a> {
    Hand { force: bool, app_adopter: bool },
    Rule(&'a Rule),
}

/// Who can lift a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lift {
    Nobody,
    Force,
    /// Any `reaper clean`.
    Hand,
    /// A rule's `name`, or any `reaper clean`.
    Name,
    /// A rule's `app_adopter`, or any `reaper clean`.
    HandOrAppAdopter,
    /// A rule's `app_adopter`, `--app-adopter` or `--force`.
    AppAdopter,
}

#[derive(Clone, Copy)]
pub struct Guard {
    lift: Lift,
    reason: &'static str,
    /// What is said after the doubt, if its fact is unknown.
    in_doubt: &'static str,
    reads: Reads,
}

#[derive(Clone, Copy)]
enum Reads {
    /// Of a tree's root, of each other member, and again before each signal.
    Process(fn(&ProcessTraits) -> Answer),
    Tree(fn(&TreeTraits) -> Answer),
}

/// A guard that applies.
#[derive(Clone, Copy)]
pub struct Objection {
    guard: Guard,
    doubt: Option<Doubt>,
}

const fn process(reason: &'static str, reads: fn(&ProcessTraits) -> Answer) -> Guard {
    Guard { lift: Lift::Nobody, reason, in_doubt: "it is spared", reads: Reads::Process(reads) }
}

const fn tree(lift: Lift, reason: &'static str, reads: fn(&TreeTraits) -> Answer) -> Guard {
    Guard { lift, reason, in_doubt: "it is spared", reads: Reads::Tree(reads) }
}

impl Guard {
    const fn or_in_doubt(self, in_doubt: &'static str) -> Self {
        Self { in_doubt, ..self }
    }

    pub fn objection(self, answer: Answer) -> Option<Objection> {
        match answer {
            Answer::Yes => Some(Objection { guard: self, doubt: None }),
            Answer::Unknown(doubt) => Some(Objection { guard: self, doubt: Some(doubt) }),
            Answer::No => None,
        }
    }
}

pub const MOVED: &str = "it is in another workload";
pub const MAY_BE_HANDOVER: &str =
    "names suggest that a runtime or a service manager started it and means to keep it";

pub const IGNORED: Guard = process("the configuration ignores it", |process| process.is_ignored)
    .or_in_doubt("an ignore entry may cover it");

const IGNORED_CULPRIT: Guard =
    tree(Lift::Nobody, "the configuration ignores its culprit", |tree| tree.has_ignored_culprit)
        .or_in_doubt("an ignore entry may cover it");

const WANTED: Guard = tree(Lift::Force, "it shows that it is wanted", |tree| tree.is_wanted)
    .or_in_doubt("it may be wanted");

/// The first that applies gives the reason, so those that are hardest to lift come first.
static GUARDS: [Guard; 38] = {
    use Lift::*;
    [
        process("reaper runs in it or below it", |process| process.is_own),
        process(MOVED, |process| process.has_moved),
        process("it is a container runtime, or a helper of one", |process| process.is_runtime),
        process("it is a live exec command", |process| process.is_entered),
        IGNORED,
        process(MAY_BE_HANDOVER, |process| process.may_be_handover),
        process("its cgroup is frozen", |process| process.is_frozen)
            .or_in_doubt("it may be frozen"),
        process("it is a PID namespace's init", |process| process.is_init),
        tree(Nobody, "reaper runs in its tree", |tree| tree.holds_reaper),
        tree(Nobody, "it has left its parent's workload", |tree| tree.has_left_parents_workload),
        tree(Nobody, "names suggest that it belongs to a login or a scheduled job", |tree| {
            tree.may_be_session
        }),
        tree(Nobody, "names suggest that a runtime or an init runs it as a job", |tree| {
            tree.may_be_runtimes_job
        }),
        IGNORED_CULPRIT,
        tree(Nobody, "part of it is in a frozen cgroup", |tree| tree.is_partly_frozen)
            .or_in_doubt("part of it may be frozen"),
        tree(Force, "being an orphan does not make it a leak", |tree| tree.is_picked_by_pid),
        tree(Force, "the finding is only guessed", |tree| tree.is_guessed),
        WANTED,
        tree(Force, "it is serving", |tree| tree.is_serving).or_in_doubt("it may be serving"),
        tree(Force, "it holds a FUSE or tun device", |tree| tree.serves_a_device),
        tree(Force, "part of its history was lost", |tree| tree.has_gap),
        tree(Force, "its pipes and sockets could not be listed now", |tree| tree.lacks_descriptors),
        tree(Hand, "no rule acts on this kind of finding", |tree| tree.is_only_by_hand),
        tree(Hand, "its lineage was not witnessed", |tree| tree.has_unseen_lineage),
        tree(Hand, "part of its parent's history was lost", |tree| tree.has_parent_with_gap),
        tree(Hand, "its parent exited 0", |tree| tree.lacks_failed_parent),
        tree(Hand, "its parent may have been a person's shell", |tree| tree.may_be_typed),
        tree(Hand, "its adoption is not confirmed yet", |tree| tree.has_unconfirmed_adopter),
        tree(Hand, "its nearest living ancestor is no application in its workload", |tree| {
            tree.lacks_application_ancestor
        }),
        tree(Hand, "there are fewer than five like it", |tree| tree.has_few_copies),
        tree(Hand, "it is too early to tell whether its lineage ends by itself", |tree| {
            tree.may_yet_end
        }),
        tree(HandOrAppAdopter, "its adopter is an application, not a known init", |tree| {
            tree.has_application_adopter
        }),
        tree(AppAdopter, "its adopter may take its end for a crash of its own workers", |tree| {
            tree.has_application_adopter.and(|| !tree.adopter_leaves_zombies)
        })
        .or_in_doubt("that may misread its end"),
        tree(Name, "it is multiplying", |tree| tree.is_multiplying),
        tree(Name, "it is outside any container", |tree| tree.is_outside_containers),
        tree(Name, "it ignores SIGHUP", |tree| tree.ignores_hangup),
        tree(Name, "it holds a listening socket", |tree| tree.listens)
            .or_in_doubt("it may hold a listening socket"),
        tree(Name, "it holds a descriptor that is not known to be harmless", |tree| {
            tree.holds_more_than_harmless
        }),
        tree(Name, "it has worked since its first grace", |tree| tree.has_worked)
            .or_in_doubt("it may be at work"),
    ]
};

impl Authority<'_> {
    fn lifts(self, lift: Lift) -> bool {
        match (self, lift) {
            (_, Lift::Nobody) | (Self::Rule(_), Lift::Force | Lift::Hand) => false,
            (Self::Rule(rule), Lift::Name) => rule.gives_a_name(),
            (Self::Rule(rule), Lift::HandOrAppAdopter | Lift::AppAdopter) => rule.app_adopter,
            (Self::Hand { force, .. }, Lift::Force) => force,
            (Self::Hand { force, app_adopter }, Lift::AppAdopter) => force || app_adopter,
            (Self::Hand { .. }, Lift::Hand | Lift::Name | Lift::HandOrAppAdopter) => true,
        }
    }
}

impl ProcessTraits {
    /// Nobody can lift it.
    pub fn objection(&self) -> Option<Objection> {
        GUARDS.iter().find_map(|guard| match guard.reads {
            Reads::Process(reads) => guard.objection(reads(self)),
            Reads::Tree(_) => None,
        })
    }
}

impl TreeTraits {
    pub fn objection(&self, authority: Authority<'_>) -> Option<Objection> {
        let mut binding = GUARDS.iter().filter(|guard| !authority.lifts(guard.lift));
        binding.find_map(|guard| match guard.reads {
            Reads::Process(reads) => guard.objection(reads(&self.root)),
            Reads::Tree(reads) => guard.objection(reads(self)),
        })
    }
}

impl InnerOrphanTraits {
    pub fn objection(&self, authority: Authority<'_>) -> Option<Objection> {
        let asked = [(IGNORED_CULPRIT, self.has_ignored_culprit), (WANTED, self.is_wanted)];
        let mut binding = asked.into_iter().filter(|(guard, _)| !authority.lifts(guard.lift));
        binding.find_map(|(guard, answer)| guard.objection(answer))
    }
}

impl Objection {
    /// Whether a few seconds of watching may remove it.
    pub fn is_for_now(self) -> bool {
        self.doubt == Some(Doubt::JustWatched)
    }

    /// With what would lift it.
    pub fn told_to(self, authority: Authority<'_>) -> String {
        let remedy = match (self.guard.lift, authority) {
            (Lift::Force, Authority::Hand { .. }) => {
                ". Check that nothing uses it, then add --force"
            }
            (Lift::AppAdopter, Authority::Hand { .. }) => {
                ", as PostgreSQL does. If it does not, add --app-adopter"
            }
            (Lift::HandOrAppAdopter | Lift::AppAdopter, _) => "; app_adopter = true allows that",
            (Lift::Name, _) => "; a rule must give its name",
            (Lift::Nobody | Lift::Force | Lift::Hand, _) => "",
        };
        format!("{self}{remedy}")
    }
}

impl std::fmt::Display for Objection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.doubt {
            Some(doubt) => write!(f, "{doubt}, so {}", self.guard.in_doubt),
            None => f.write_str(self.guard.reason),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_each_guard_under_who_can_lift_it() {
        let manual = include_str!("../../../docs/enforcement.md");
        let section = manual.split("\n## ").find(|section| section.starts_with("Guards")).unwrap();
        let mut listed = Vec::new();
        for part in section.split("\n### ").skip(1) {
            let heading = part.lines().next().unwrap();
            let reasons =
                part.lines().filter_map(|line| line.strip_prefix("- **")?.split_once(".**"));
            listed.extend(reasons.map(|(reason, _)| (heading, reason.to_lowercase())));
        }
        let heading = |lift| match lift {
            Lift::Nobody => "Nobody can lift these",
            Lift::Force => "`clean --force` lifts these",
            Lift::Hand => "Any `clean` lifts these",
            Lift::HandOrAppAdopter => "Any `clean`, or a rule's `app_adopter`, lifts this",
            Lift::AppAdopter => "`--app-adopter`, `--force` or a rule's `app_adopter` lifts this",
            Lift::Name => "Any `clean`, or a rule's `name`, lifts these",
        };
        let table = GUARDS.iter().map(|guard| (heading(guard.lift), guard.reason.to_lowercase()));
        assert_eq!(listed, table.collect::<Vec<_>>());
    }
}
