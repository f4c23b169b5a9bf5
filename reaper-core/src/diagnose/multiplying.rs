//! `multiplying`: one lineage leaves orphan after orphan.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blame::{Ancestor, Ancestry, ancestors};
use super::finding::{Subject, evidence_of_adoption};
use super::population::{GRACES_TO_WARN, Population, Weight};
use super::signs::{self, LiveHolders};
use super::trees::Caution;
use super::{Coverage, Finding, Model, OrphanTree, WorkloadView, grace_starts_at, leaks};
use crate::answer::Answer;
use crate::finding::{Leak, Multiplying, Source, Trend};
use crate::ids::{Key, ProcessRef};
use crate::lineage::Process;
use crate::program::known::{can_be_changed, is_supervisor};
use crate::program::{Names, Role};
use crate::report::{Evidence, Kind, Severity};
use crate::time::Moment;

const ENOUGH: usize = 5;
const ENOUGH_LAUNCHES: usize = 3;
const ENOUGH_UNDER_A_SUPERVISOR: usize = 3;
/// A program that daemonizes exits within this.
const DAEMONIZES_WITHIN: Duration = Duration::from_secs(10);
/// Nobody types a command sooner.
const PROFILE_RUNS_WITHIN: Duration = Duration::from_secs(2);

/// The nearest living ancestor, the programs between it and the orphan, and the orphan's name.
/// So the helpers of many live programs, such as browsers, are not one lineage.
type Lineage<'a> = (Option<Key>, Vec<&'a str>, &'a str);

/// Each list has the oldest first.
#[derive(Default)]
struct Members<'a> {
    counted: Vec<OrphanTree>,
    young: Vec<&'a OrphanTree>,
}

struct Verdict {
    culprit: Option<ProcessRef>,
    living_culprit: Option<Key>,
    at_fault: ProcessRef,
    leak: Multiplying,
    severity: Severity,
}

/// `trees` are past their grace, and in no `abandoned` finding.
pub(super) fn find(
    view: WorkloadView<'_>,
    trees: Vec<OrphanTree>,
    young: &[OrphanTree],
) -> Vec<Finding> {
    if trees.len() < ENOUGH_UNDER_A_SUPERVISOR {
        return Vec::new();
    }
    let (mut lineages, mut holders) = (BTreeMap::<_, Members<'_>>::new(), LiveHolders::default());
    for tree in trees {
        if let Some(lineage) = lineage_of(view, &tree, &mut holders) {
            lineages.entry(lineage).or_default().counted.push(tree);
        }
    }
    for tree in young {
        let lineage = lineage_of(view, tree, &mut holders);
        if let Some(members) = lineage.and_then(|lineage| lineages.get_mut(&lineage)) {
            members.young.push(tree);
        }
    }
    // One program can leave several things behind, and can run as several workers.
    let mut by_fault: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for mut members in lineages.into_values() {
        if let Some(verdict) = judge(view, &mut members) {
            members.add_cautions(view, &verdict);
            by_fault.entry(verdict.at_fault.name.clone()).or_default().push((verdict, members));
        }
    }
    by_fault.into_values().filter_map(|lineages| make(view, lineages)).collect()
}

fn lineage_of<'a>(
    view: WorkloadView<'a>,
    tree: &OrphanTree,
    holders: &mut LiveHolders,
) -> Option<Lineage<'a>> {
    let (table, channels) = (&view.model.table, &view.model.probed.channels);
    let root = table.get(tree.root()).filter(|root| !root.is_proven_runtime())?;
    let ancestry = Ancestry::of(table, root);
    let programs: Vec<_> = ancestry.programs().map(|one| &**one.name).collect();
    let living = ancestry.living.map(|living| living.process);
    let inside = living.filter(|living| living.has_same_owner(root));
    let is_excused = match (&ancestry.dead[..], living) {
        // With no lineage, only its descriptors tell a live program's helper from a leak.
        ([], None) => {
            matches!(channels.listens(root.key), Answer::Unknown(_))
                || signs::serves_another(view, root, holders)
        }
        _ if root.orphaning().is_none() => true,
        _ if inside.is_some_and(|living| runs_containers(view, living, root)) => true,
        _ if !programs.is_empty() => false,
        // A person has started each, or a service manager has.
        (dead, _) if dead.iter().any(|one| one.process.is_interactive_shell()) => true,
        (_, Some(living)) => living.role() == Role::Init && living.is_init_or_subreaper(),
        (_, None) => false,
    };
    let ancestors = ancestry.programs().map(|one| one.process).chain(inside);
    let others = programs.iter().copied().map(Names::only).chain(ancestors.map(Process::names));
    let is_ignored = view.ignores_by_names(Kind::Multiplying, root, others);
    (!is_excused && !is_ignored).then(|| (living.map(|living| living.key), programs, root.name()))
}

/// A runtime's name alone does not show that.
fn runs_containers(view: WorkloadView<'_>, ancestor: &Process, orphan: &Process) -> bool {
    ancestor.role().is_runtime()
        && (ancestor.is_privileged() || view.model.table.children(orphan).any(Process::is_init))
}

fn weight_of(model: &Model, tree: &OrphanTree) -> Weight {
    let Some(root) = model.table.get(tree.root()) else { return Weight::Young };
    let weight = |watched| Weight::of(watched, root.last_request_to_end != 0);
    match model.watched(root) {
        // A first look says that it only guesses.
        watched if model.coverage != Coverage::Continuous => watched.map_or(Weight::Full, weight),
        _ if model.awaits_look(root) => Weight::Young,
        Some(watched) if watched.may_serve_unseen() => weight(watched).min(Weight::Unseen),
        watched => watched.map_or(Weight::Unseen, weight),
    }
}

/// It takes out the members that do not count.
fn judge(view: WorkloadView<'_>, members: &mut Members<'_>) -> Option<Verdict> {
    let (model, table) = (view.model, &view.model.table);
    let birth = |tree: &OrphanTree| Moment(tree.root().started);
    let old = members.counted.iter().map(|tree| (birth(tree), weight_of(model, tree)));
    let all = old.chain(members.young.iter().map(|tree| (birth(tree), Weight::Young))).collect();
    let population = Population::new(model, table.get(members.counted.last()?.root())?, all);
    members.counted.retain(|tree| population.counts(weight_of(model, tree)));
    let count = members.counted.len();
    let oldest = table.get(members.counted.first()?.root())?;
    let newest = table.get(members.counted.last()?.root())?;

    let ancestry = Ancestry::of(table, newest);
    let of_oldest: Vec<_> = ancestors(table, oldest).map(|one| one.process.key).collect();
    let is_common = |one: &Ancestor<'_>| of_oldest.contains(&one.process.key);
    let starter = ancestors(table, newest).find(is_common).map(|one| one.process);
    let is_supervised = is_restarted_by_a_supervisor(&ancestry, newest);
    let is_enough = match is_supervised {
        true => count >= ENOUGH_UNDER_A_SUPERVISOR && population.launches() > 1,
        false => {
            count >= ENOUGH
                && population.launches() >= ENOUGH_LAUNCHES
                && !starter.is_some_and(|starter| population.is_born_with(starter))
        }
    };
    if !is_enough || population.ends_as_fast_as_it_starts() {
        return None;
    }

    // Each orphan has a job of its own, or one program has run the jobs and ended since.
    let login = login_that_started(&ancestry, newest).filter(|shell| !is_common(shell));
    let job = login.or(ancestry.programs().rfind(|one| !is_common(one)));
    let former_owner = ancestry.programs().find(is_common);
    let inside = ancestry.living.filter(|one| one.process.has_same_owner(newest));
    let culprit = former_owner.or(job).or(inside).or(ancestry.dead.last().copied());
    let program = job.or(former_owner).or(inside.filter(|one| can_be_changed(one.name)));
    let source = match ancestry.living {
        Some(supervisor) if is_supervised => Source::Supervisor(supervisor.name.to_string()),
        _ if login.is_some() => Source::Profile,
        _ if program.is_some() => Source::Program,
        _ if culprit.is_some() => Source::Command,
        _ => Source::Unknown,
    };
    let trend = population.trend(starter);
    let is_typed =
        program.is_none() && inside.is_some_and(|one| one.process.is_interactive_shell());
    let is_warning =
        is_supervised || (trend == Trend::Growing && population.is_enough_to_warn() && !is_typed);
    Some(Verdict {
        culprit: culprit.map(Into::into),
        living_culprit: culprit
            .map(|one| one.process)
            .filter(|one| one.is_alive())
            .map(|it| it.key),
        at_fault: program.map_or_else(|| newest.into(), Into::into),
        leak: Multiplying {
            trees: count,
            span: population.counted_span(),
            trend,
            source,
            excuse: population.excuse(),
        },
        severity: if is_warning { Severity::Warning } else { Severity::Info },
    })
}

/// The person's shell that ran it as it started, with nothing between but the orphan's own forks.
fn login_that_started<'a>(ancestry: &Ancestry<'a>, orphan: &Process) -> Option<Ancestor<'a>> {
    let shell = *ancestry.dead.iter().find(|ancestor| ancestor.process.is_interactive_shell())?;
    let is_direct = ancestry.programs().all(|program| **program.name == *orphan.name());
    (is_direct && orphan.started() - shell.process.started() < PROFILE_RUNS_WITHIN).then_some(shell)
}

fn is_restarted_by_a_supervisor(ancestry: &Ancestry<'_>, orphan: &Process) -> bool {
    let Some((supervisor, job)) = ancestry.living.zip(ancestry.dead.last()) else { return false };
    let life = job.process.ending.as_ref().map(|ending| ending.at - job.process.started());
    // A service manager in another workload runs timers too, and restarts a unit with all of it.
    is_supervisor(supervisor.name)
        && supervisor.process.has_same_owner(orphan)
        && life.is_some_and(|life| life < DAEMONIZES_WITHIN)
}

impl Members<'_> {
    fn add_cautions(&mut self, view: WorkloadView<'_>, verdict: &Verdict) {
        let (model, are_few) = (view.model, self.counted.len() < ENOUGH);
        let long = model.config.observe.orphan_grace * GRACES_TO_WARN;
        for tree in &mut self.counted {
            let is_recent = |root: &Process| model.now - grace_starts_at(root) < long;
            if are_few {
                tree.caution = Some(Caution::FewCopies);
            } else if verdict.severity == Severity::Info
                && model.table.get(tree.root()).is_none_or(is_recent)
            {
                tree.caution = Some(Caution::MayYetEnd);
            }
        }
    }
}

fn make(view: WorkloadView<'_>, lineages: Vec<(Verdict, Members<'_>)>) -> Option<Finding> {
    let (verdicts, members): (Vec<_>, Vec<_>) = lineages.into_iter().unzip();
    let young = members.iter().flat_map(|one| &one.young);
    let young = young.filter_map(|tree| leaks::of_tree(view, tree)).collect();
    let mut trees: Vec<_> = members.into_iter().flat_map(|one| one.counted).collect();
    trees.sort_unstable_by_key(|tree| tree.root());
    let span = verdicts.iter().map(|one| one.leak.span).max()?;
    let worst = verdicts.into_iter().max_by_key(|one| (one.severity, one.leak.trees))?;
    let roots = trees.iter().filter_map(|tree| view.model.table.get(tree.root()));
    let evidence = match worst.leak.source {
        Source::Unknown => Evidence::Guessed,
        _ => roots.map(evidence_of_adoption).max()?,
    };
    let leak = Leak::Multiplying(Multiplying { trees: trees.len(), span, ..worst.leak });
    let mut finding = Finding::new(view, leak, Subject::Named(&worst.at_fault.name), evidence);
    finding.set_trees(view, trees);
    finding.leaks.young = young;
    finding.culprit = worst.living_culprit;
    finding.facts.at_fault = worst.culprit.is_some().then_some(worst.at_fault);
    finding.facts.culprit = worst.culprit;
    finding.facts.severity = worst.severity;
    Some(finding)
}
