//! `piling-up`: a parent starts one process after another, and next to none of them ends.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::census::ENOUGH_TO_PILE_UP;
use super::finding::Subject;
use super::population::Population;
use super::{Coverage, Finding, OrphanTree, WorkloadView, origins};
use crate::answer::Answer;
use crate::finding::{Excuse, Leak, Pile, PilingUp, Trend};
use crate::lineage::{Key, Process, Table};
use crate::program::Role;
use crate::program::known::{
    is_bare_shell, is_remote_login, is_scheduler, is_supervisor, is_utility,
};
use crate::report::{Evidence, Kind, Severity};

/// How many wrappers there can be around a job.
const MAX_WRAPPERS: usize = 8;
/// The descriptors of so many of the newest members are read, and of so many processes in each.
const SAMPLED_MEMBERS: usize = 32;
const SAMPLED_OF_A_MEMBER: usize = 4;

#[derive(Clone, Copy)]
struct Member<'a> {
    /// The keeper's child.
    top: &'a Process,
    job: &'a Process,
}

/// The children of one parent that run the same job, or what came in from outside to run it.
struct Siblings<'a> {
    keeper: Option<&'a Process>,
    /// Past their grace, the oldest first.
    counted: Vec<(Member<'a>, OrphanTree)>,
    young: Vec<(Member<'a>, OrphanTree)>,
    population: Population<'a>,
}

/// `leaked` are the workload's other findings. What is in their trees is not counted again, nor what
/// is `hidden` from them.
pub(super) fn find(
    view: WorkloadView<'_>,
    leaked: &[Finding],
    hidden: &[OrphanTree],
) -> Vec<Finding> {
    let (table, tally) = (&view.model.table, view.tally);
    if tally.keepers.is_empty() && tally.entrants.len() < ENOUGH_TO_PILE_UP {
        return Vec::new();
    }
    let leaked = leaked.iter().filter(|one| one.facts.kind().properties().fills_limit);
    let mut taken: FxHashSet<_> = leaked
        .flat_map(|one| &one.trees)
        .chain(hidden)
        .flat_map(|tree| &tree.members)
        .copied()
        .collect();
    let mut piles: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let entrants = view.processes(&tally.entrants).filter(|one| view.model.is_entered(one));
    let families = view.processes(&tally.keepers).filter(|one| can_keep_a_pile(view, one));
    let families = families.map(|keeper| {
        let is_own = |child: &&Process| {
            child.is_alive() && child.adoption.is_none() && child.place == keeper.place
        };
        let children = table.children(keeper).filter(is_own);
        (Some(keeper), children.filter(|child| !child.came_from_outside(keeper)).collect())
    });
    for (keeper, children) in [(None, entrants.collect::<Vec<_>>())].into_iter().chain(families) {
        let mut by_job: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for top in children.into_iter().filter(|top| !taken.contains(&top.key)) {
            let job = job_of(table, top);
            by_job.entry(job.name()).or_default().push(Member { top, job });
        }
        for pile in by_job.into_values().filter_map(|members| judge(view, keeper, members)) {
            taken.extend(pile.counted.iter().flat_map(|(_, tree)| &tree.members));
            // Workers of one pool are one finding.
            piles.entry((keeper.map(Process::name), pile.job().name())).or_default().push(pile);
        }
    }
    piles.into_values().filter_map(|piles| make(view, &piles)).collect()
}

/// Those that run what they are told to, and know what they run, have no pile.
fn can_keep_a_pile(view: WorkloadView<'_>, keeper: &Process) -> bool {
    let (name, table) = (keeper.name(), &view.model.table);
    match keeper.role() {
        _ if is_scheduler(name) || is_remote_login(name) => true,
        Role::Application => !is_supervisor(name),
        Role::Login => {
            !keeper.is_privileged() && !table.children(keeper).all(Process::has_terminal)
        }
        Role::Runtime | Role::RuntimeHelper => !keeper.is_privileged(),
        Role::Init | Role::ServiceManager => !keeper.is_init_or_subreaper(),
    }
}

/// The first program below shells, utilities and a scheduler's own forks.
pub(super) fn job_of<'a>(table: &'a Table, top: &'a Process) -> &'a Process {
    let is_wrapper = |one: &Process| {
        let name = one.name();
        (is_bare_shell(name) && !one.is_interactive_shell())
            || is_utility(name)
            || is_scheduler(name)
            || one.role() == Role::Login
    };
    let wrapped = |&one: &&'a Process| {
        let mut children = table.children(one).take(MAX_WRAPPERS);
        children.find(|child| is_wrapper(one) && child.is_alive() && child.place == top.place)
    };
    std::iter::successors(Some(top), wrapped).take(MAX_WRAPPERS).last().unwrap_or(top)
}

fn judge<'a>(
    view: WorkloadView<'a>,
    keeper: Option<&'a Process>,
    mut members: Vec<Member<'a>>,
) -> Option<Siblings<'a>> {
    let model = view.model;
    let is_counted =
        |one: &Member<'_>| model.now - one.top.started() >= model.config.observe.orphan_grace;
    members.get(ENOUGH_TO_PILE_UP - 1).filter(|&one| is_counted(one))?;
    members.retain(|one| !view.ignores(Kind::PilingUp, one.job, keeper));
    let count = members.partition_point(is_counted);
    let births = members.iter().map(|one| one.top.started()).collect();
    let population = Population::new(model, members.last()?.job, births, count);
    let is_pile = population.launches() >= ENOUGH_TO_PILE_UP
        && population.rarely_ends()
        && !keeper.is_some_and(|keeper| population.is_born_with(keeper));
    is_pile.then(|| {
        let with_tree = |one: Member<'a>| (one, OrphanTree::under(&model.table, one.top));
        let mut counted: Vec<_> = members.into_iter().map(with_tree).collect();
        Siblings { keeper, young: counted.split_off(count), counted, population }
    })
}

impl<'a> Siblings<'a> {
    /// The oldest, which stays the same while the pile grows.
    fn job(&self) -> &'a Process {
        self.counted[0].0.job
    }

    fn pile(&self) -> Pile {
        match self.keeper.map(Process::name) {
            Some(name) if is_scheduler(name) => Pile::Jobs { scheduler: name.into() },
            Some(name) if is_remote_login(name) => Pile::Sessions,
            Some(_) => Pile::Children,
            None if self.job().is_interactive_shell() => Pile::Sessions,
            None => Pile::Probes,
        }
    }

    fn sample(&self) -> impl Iterator<Item = &[Key]> {
        let newest = self.counted.iter().rev().take(SAMPLED_MEMBERS);
        newest.map(|(_, tree)| &tree.members[..tree.members.len().min(SAMPLED_OF_A_MEMBER)])
    }

    /// Why it is only `info`, however it grows.
    fn excuse(&self, view: WorkloadView<'_>) -> Option<Excuse> {
        let table = &view.model.table;
        let above = self.keeper.into_iter().flat_map(|one| table.ancestors(one).chain([one]));
        let mut above = above.filter(|one| one.is_alive() && one.has_same_owner(self.job()));
        let has_terminals = self.pile() == Pile::Children && self.job().is_interactive_shell();
        // systemd names the scope of a desktop application so.
        let is_on_desktop = view.workload.cgroup.contains("/app.slice/");
        if has_terminals || is_on_desktop || above.any(Process::is_interactive_shell) {
            return Some(Excuse::Interactive);
        }
        self.serve_own_clients(view).then_some(Excuse::Clients)
    }

    /// Nearly all of those that were scanned. A server's own helpers can have the same name.
    fn serve_own_clients(&self, view: WorkloadView<'_>) -> bool {
        let channels = &view.model.probed.channels;
        let ports = self.keeper.iter().flat_map(|keeper| channels.ports(keeper.key)).collect();
        let connections = |keys: &[Key]| -> FxHashSet<_> {
            keys.iter().flat_map(|&key| channels.accepted(key, &ports)).map(|it| it.inode).collect()
        };
        let later = self.population.launches() - 1;
        let scanned = self.sample().take(later).filter(|keys| channels.was_scanned(keys[0]));
        let members: Vec<_> = scanned.map(connections).collect();
        // A child inherits the clients of those before it. Its own is one that no older member has.
        let mut oldest_holder = FxHashMap::default();
        for (index, own) in members.iter().enumerate() {
            oldest_holder.extend(own.iter().map(|&connection| (connection, index)));
        }
        let serving: FxHashSet<_> = oldest_holder.into_values().collect();
        !serving.is_empty() && serving.len() * 4 >= members.len() * 3
    }

    /// Otherwise they may have clients that reaper cannot see.
    fn has_been_scanned(&self, view: WorkloadView<'_>) -> bool {
        let channels = &view.model.probed.channels;
        self.sample().any(|keys| !matches!(channels.listens(keys[0]), Answer::Unknown(_)))
    }
}

fn make(view: WorkloadView<'_>, piles: &[Siblings<'_>]) -> Option<Finding> {
    let model = view.model;
    let trend_of = |pile: &Siblings<'_>| {
        let main = view.tally.oldest_process.and_then(|key| model.table.get(key));
        pile.population.trend(pile.keeper.or(main))
    };
    let worst = piles.iter().rev().max_by_key(|pile| (trend_of(pile), pile.counted.len()))?;
    let (trend, excuse, pile, job) =
        (trend_of(worst), worst.excuse(view), worst.pile(), worst.job());
    let counted = || piles.iter().flat_map(|pile| &pile.counted);
    // Otherwise the ends of their lineage, if there were any, went unseen too.
    let witnessed = counted().filter(|(one, _)| one.top.birth_was_witnessed()).count();
    let is_witnessed = model.coverage == Coverage::Continuous && witnessed >= ENOUGH_TO_PILE_UP;
    let evidence = if is_witnessed { Evidence::Witnessed } else { Evidence::Guessed };
    let culprit = piles[0].keeper.filter(|_| pile == Pile::Children).unwrap_or(job);
    let leak = Leak::PilingUp(PilingUp {
        name: job.name().into(),
        copies: counted().count(),
        keepers: piles.len(),
        span: piles.iter().map(|pile| pile.population.span()).max()?,
        pile,
        trend,
        excuse,
    });
    let subject = format!("{}/{}", worst.keeper.map_or("", Process::name), job.name());
    let mut finding = Finding::new(view, leak, Subject::Named(&subject), evidence);
    finding.blame(culprit);
    finding.piled = counted().flat_map(|(_, tree)| &tree.members).copied().collect();
    finding.set_live_processes(view, &finding.piled.clone());
    finding.to_scan =
        worst.sample().flatten().copied().chain(worst.keeper.map(|one| one.key)).collect();
    finding.facts.origins =
        origins::group(view.model, counted().map(|(one, tree)| (one.job, tree.members.len())));
    let point =
        |(one, tree): &(Member<'_>, OrphanTree)| (one.top.started(), view.tasks(&tree.members));
    finding.leaks.counted = counted().map(point).collect();
    finding.leaks.young = piles.iter().flat_map(|pile| &pile.young).map(point).collect();
    if trend != Trend::Growing || excuse.is_some() || !worst.has_been_scanned(view) {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
