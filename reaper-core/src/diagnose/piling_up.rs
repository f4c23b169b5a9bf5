//! `piling-up`: a parent starts one process after another, and next to none of them ends.

use std::collections::BTreeMap;

use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::ENOUGH_TO_PILE_UP;
use super::finding::Subject;
use super::population::{Population, Weight};
use super::usage::SHORTEST_WATCH;
use super::{Coverage, Finding, Model, OrphanTree, WorkloadView, origins};
use crate::finding::{Excuse, Leak, Pile, Piled, PilingUp, Trend};
use crate::lineage::{Key, Process, Table};
use crate::program::known::{
    is_bare_shell, is_remote_login, is_scheduler, is_supervisor, is_utility,
};
use crate::program::{Role, is_browser};
use crate::report::{Evidence, Kind, Severity};
use crate::time::Moment;

/// How many wrappers there can be around a job.
const MAX_WRAPPERS: usize = 8;
/// A member's use is watched once this part of its grace is over. Most children end sooner.
const PARTS_OF_GRACE_UNWATCHED: u32 = 4;

#[derive(Clone, Copy)]
struct Member<'a> {
    /// The keeper's child.
    top: &'a Process,
    job: &'a Process,
}

/// The children of one parent that run the same job, or what came in from outside to run it.
struct Siblings<'a> {
    keeper: Option<&'a Process>,
    /// The oldest first.
    counted: Vec<(Member<'a>, OrphanTree)>,
    young: Vec<(Member<'a>, OrphanTree)>,
    population: Population<'a>,
    is_draining: bool,
}

/// `leaked` are the workload's other findings. What is in their trees is not counted again, nor what
/// is `hidden` from them. It adds to `watched` the members of what may be a pile.
pub(super) fn find(
    view: WorkloadView<'_>,
    leaked: &[Finding],
    hidden: &[OrphanTree],
    watched: &mut Vec<Key>,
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
        for pile in by_job.into_values().filter_map(|members| judge(view, keeper, members, watched))
        {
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
    watched: &mut Vec<Key>,
) -> Option<Siblings<'a>> {
    let model = view.model;
    let unwatched = model.config.observe.orphan_grace / PARTS_OF_GRACE_UNWATCHED;
    let is_watched = |member: &Member<'_>| model.now - member.top.started() >= unwatched;
    members.get(ENOUGH_TO_PILE_UP - 1).filter(|&member| is_watched(member))?;
    members.retain(|member| !view.ignores(Kind::PilingUp, member.job, keeper));
    let as_pile = |weights: &[Weight]| {
        let births = members.iter().map(|member| member.top.started());
        let population =
            Population::new(model, members.last()?.job, births.zip(weights.to_vec()).collect());
        let is_pile = population.launches() >= ENOUGH_TO_PILE_UP
            && population.rarely_ends()
            && !keeper.is_some_and(|keeper| population.is_born_with(keeper));
        is_pile.then_some(population)
    };
    let if_none_serves = |member| if is_watched(member) { Weight::Full } else { Weight::Young };
    as_pile(&members.iter().map(if_none_serves).collect::<Vec<_>>())?;
    watched.extend(members.iter().take_while(|member| is_watched(member)).map(|it| it.top.key));

    let scales = Scales::new(model, keeper, &members);
    let weights: Vec<_> = members.iter().map(|&member| scales.weight_of(member)).collect();
    let population = as_pile(&weights)?;
    let (mut counted, mut young) = (Vec::new(), Vec::new());
    for (&member, weight) in members.iter().zip(weights) {
        let tree = || OrphanTree::under(&model.table, member.top);
        match weight {
            _ if population.counts(weight) => counted.push((member, tree())),
            Weight::Young => young.push((member, tree())),
            _ => {}
        }
    }
    let draining = counted.iter().filter(|&&(member, _)| scales.is_draining(member)).count();
    Some(Siblings { keeper, is_draining: draining * 2 > counted.len(), counted, young, population })
}

/// What the use of one member means among its siblings.
struct Scales<'a> {
    model: &'a Model,
    /// By inode: how many members hold each listener.
    listeners: FxHashMap<u64, usize>,
    /// The birth of the newest member that listens, if the keeper has been told to reload.
    replaced_until: Option<Moment>,
}

impl<'a> Scales<'a> {
    fn new(model: &'a Model, keeper: Option<&Process>, members: &[Member<'_>]) -> Self {
        let (mut listeners, mut newest) = (FxHashMap::default(), None);
        for member in members {
            for inode in listeners_of(model, member.top) {
                *listeners.entry(inode).or_default() += 1;
                newest = Some(member.top.started());
            }
        }
        let has_reloaded = keeper.is_some_and(|keeper| keeper.last_request_to_end != 0);
        Self { model, listeners, replaced_until: newest.filter(|_| has_reloaded) }
    }

    fn weight_of(&self, member: Member<'_>) -> Weight {
        let (model, grace) = (self.model, self.model.config.observe.orphan_grace);
        if model.now - member.top.started() < grace {
            return Weight::Young;
        }
        let will_watch =
            model.coverage == Coverage::Continuous && model.old_scan(member.top).is_none();
        let Some(watched) = model.watched(member.top) else {
            return if will_watch { Weight::Young } else { Weight::Unseen };
        };
        let weight = Weight::of(watched, self.is_asked_to_stop(member));
        // A pool's requests are shared out among its workers, so each waits long for its turn.
        let is_in_a_pool = listeners_of(model, member.top).any(|inode| self.listeners[&inode] > 1);
        let enough = if is_in_a_pool { model.time_of_a_request() } else { grace / 2 };
        let is_too_new = watched.look.can_be_asked && watched.length() < enough.max(SHORTEST_WATCH);
        match weight {
            Weight::HasClient | Weight::Full if is_too_new && will_watch => Weight::Young,
            Weight::Full if is_too_new && is_in_a_pool => Weight::Unseen,
            weight => weight,
        }
    }

    /// nginx asks over a socket pair. The worker then closes the listener that its successors hold.
    fn is_asked_to_stop(&self, member: Member<'_>) -> bool {
        let listens = self.model.watched(member.top).is_none_or(|watched| watched.look.listens);
        member.top.last_request_to_end != 0
            || (!listens && self.replaced_until > Some(member.top.started()))
    }

    fn is_draining(&self, member: Member<'_>) -> bool {
        self.is_asked_to_stop(member)
            && self.model.watched(member.top).is_some_and(|watched| watched.look.has_client)
    }
}

fn listeners_of<'a>(model: &'a Model, process: &Process) -> impl Iterator<Item = u64> + use<'a> {
    let held = model.probed.channels.held_by(process.key).iter();
    held.filter(|held| held.class == class::LISTENER).map(|held| held.inode)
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

    fn piled(&self) -> Option<Piled> {
        match is_browser(self.job().name().as_bytes()) {
            _ if self.is_draining => Some(Piled::Draining),
            true => Some(Piled::Browsers),
            false => None,
        }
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
        self.population.excuse()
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
        span: piles.iter().map(|pile| pile.population.counted_span()).max()?,
        pile,
        trend,
        excuse,
        members: worst.piled(),
    });
    let subject = format!("{}/{}", worst.keeper.map_or("", Process::name), job.name());
    let mut finding = Finding::new(view, leak, Subject::Named(&subject), evidence);
    finding.blame(culprit);
    finding.piled = counted().flat_map(|(_, tree)| &tree.members).copied().collect();
    finding.set_live_processes(view, &finding.piled.clone());
    finding.facts.usage = {
        let tops = counted().map(|(member, _)| member.top.key);
        if worst.is_draining { model.usage_by_clients(tops) } else { model.usage_of(tops) }
    };
    finding.facts.origins =
        origins::group(view.model, counted().map(|(one, tree)| (one.job, tree.members.len())));
    let point =
        |(one, tree): &(Member<'_>, OrphanTree)| (one.top.started(), view.tasks(&tree.members));
    finding.leaks.counted = counted().map(point).collect();
    finding.leaks.young = piles.iter().flat_map(|pile| &pile.young).map(point).collect();
    if trend != Trend::Growing || excuse.is_some() || !worst.population.is_enough_to_warn() {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
