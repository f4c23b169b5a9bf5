//! How a tree came to outlast its parent. The advice follows from this, and so does who is at fault.

use reaper_common::record::class;

use super::blame::{self, Ancestor, Ancestry};
use super::channels::Channel;
use super::trees::orphaned_at;
use super::{Model, OrphanTree, WorkloadView};
use crate::finding::{Circumstances, Group, Parent, Supervision};
use crate::ids::ProcessRef;
use crate::lineage::{Ending, Marks, Process, WorkloadKind};
use crate::program::Role;
use crate::program::known::{
    can_be_changed, is_remote_login, is_supervisor, is_utility, starts_for_others,
};
use crate::record::Flags;

/// Of the newest of `roots`, whose tree this is. Gives who is at fault too.
pub(super) fn circumstances(
    view: WorkloadView<'_>,
    roots: &[&Process],
    tree: &OrphanTree,
) -> (Circumstances, Option<ProcessRef>) {
    let table = &view.model.table;
    let Some((&root, parent)) =
        roots.last().and_then(|one| Some((one, table.birth_parent_of(one)?)))
    else {
        return Default::default();
    };
    let siblings = roots.iter().copied().filter(|one| one.birth_parent() == root.birth_parent());
    let ending = parent.ending.as_ref();
    let circumstances = Circumstances {
        parent: shape_of(view, parent, siblings.clone()),
        group: siblings.map(|one| group_of(one, ending)).max().unwrap_or_default(),
        caller: killing_caller(view, parent).map(Into::into),
        failing_supervisor: failing_supervisor(view.model, root, tree).map(Into::into),
        supervision: supervision(view, root),
    };
    let changeable = |one: &Process| can_be_changed(one.name()).then(|| one.into());
    let program = || changeable(parent).or(blame::starter_of(table, parent).map(Into::into));
    let at_fault =
        match &circumstances {
            Circumstances { failing_supervisor: Some(_), .. } => None,
            Circumstances { parent: Parent::Connection, .. } => Some(root.into()),
            // SIGKILL cannot be passed on, so only its sender can reach the rest of the group.
            Circumstances {
                caller: Some(caller), group: Group::OfParent | Group::Shared, ..
            } if ending.is_some_and(was_sigkilled) => Some(caller.clone()),
            _ => program(),
        };
    (circumstances, at_fault.or(Some(parent.into())))
}

/// What a login or a scheduled job starts is no service, although sshd and cron are.
fn supervision(view: WorkloadView<'_>, root: &Process) -> Option<Supervision> {
    let table = &view.model.table;
    let starts_for_others =
        |one: &Ancestor<'_>| starts_for_others(one.name) && Role::of(one.name) != Role::Init;
    let starter = blame::ancestors(table, root).find(starts_for_others);
    let is_service = match starter {
        Some(starter) if Role::of(starter.name) != Role::ServiceManager => {
            is_supervisor(starter.name)
        }
        _ => view.workload.kind == WorkloadKind::Service,
    };
    let living = Ancestry::of(table, root).living;
    is_service.then(|| Supervision {
        supervisor: starter.map(|starter| starter.name.to_string()),
        has_lost_main: living
            .is_none_or(|living| Some(living.process.key) == starter.map(|it| it.process.key)),
    })
}

fn was_sigkilled(ending: &Ending) -> bool {
    ending.fatal_signal() == Some(9) && !ending.oom
}

fn shape_of<'a>(
    view: WorkloadView<'_>,
    parent: &Process,
    mut orphans: impl Iterator<Item = &'a Process>,
) -> Parent {
    if is_remote_login(parent.name()) {
        return Parent::Connection;
    }
    if !parent.program.runs_in_shell && !parent.program.is_shell() {
        return if can_be_changed(parent.name()) { Parent::Program } else { Parent::Unchangeable };
    }
    if !parent.marks.contains(Marks::LEFT_SEVERAL) {
        return Parent::ShellWithOneChild;
    }
    let (table, channels) = (&view.model.table, &view.model.probed.channels);
    let writes_to_a_sibling = |orphan: &Process| {
        let pipe = channels.stdout(orphan.key).filter(|one| one.class == class::PIPE_WRITE);
        let mut ends = pipe.into_iter().flat_map(|pipe| channels.ends(Channel::Pipe(pipe.inode)));
        ends.any(|end| {
            let is_sibling = |one: &Process| one.birth_parent() == orphan.birth_parent();
            end.class == class::PIPE_READ && table.get(end.holder).is_some_and(is_sibling)
        })
    };
    // Thousands can share one pipe, and a pipeline is short.
    match orphans.by_ref().take(8).any(writes_to_a_sibling) {
        true => Parent::Pipeline,
        false => Parent::ShellWithChildren,
    }
}

fn group_of(orphan: &Process, parent_ending: Option<&Ending>) -> Group {
    if orphan.leads_session() {
        return Group::OwnSession;
    }
    if orphan.was_seen(Flags::GROUP_LEADER) {
        return Group::Own;
    }
    if parent_ending.and_then(Ending::signal) == Some(orphan.last_request_to_end.into()) {
        return Group::Signalled;
    }
    match orphan.seen {
        Some(_) if orphan.was_seen(Flags::GROUP_LOST_LEADER) => Group::OfParent,
        Some(_) => Group::Shared,
        None => Group::Unknown,
    }
}

/// The ancestor that signalled the parent, itself or through a utility such as `kill`.
fn killing_caller<'a>(view: WorkloadView<'a>, parent: &'a Process) -> Option<Ancestor<'a>> {
    let table = &view.model.table;
    let killer = parent.ending.as_ref()?.killer()?;
    let (sender, name) = (killer.key(), &killer.process.name);
    let utilitys_caller =
        table.get(sender).filter(|_| is_utility(name)).and_then(|one| one.birth_parent());
    let mut callers = blame::ancestors(table, parent);
    callers
        .find(|one| one.process.key == sender || Some(one.process.key) == utilitys_caller)
        .filter(|one| one.process.has_same_owner(parent) && !one.process.is_interactive_shell())
}

/// Who keeps starting the tree's program again in vain, while the tree holds its ports.
pub(super) fn failing_supervisor<'a>(
    model: &'a Model,
    root: &'a Process,
    tree: &OrphanTree,
) -> Option<Ancestor<'a>> {
    tree.members.iter().flat_map(|&member| model.probed.channels.ports(member)).next()?;
    let ancestry = Ancestry::of(&model.table, root);
    let supervised = ancestry.dead.last()?.process;
    // A client that leaves a server behind, as Gradle does, can fail for reasons of its own.
    let was_a_server = supervised.last_request_to_end != 0
        || supervised.ending.as_ref().is_some_and(|ending| ending.signal().is_some())
        || ancestry.living.is_some_and(|living| is_supervisor(living.name));
    let keeps_failing = model.ends.has_failed_since(supervised, orphaned_at(root));
    ancestry.living.filter(|_| was_a_server && keeps_failing)
}
