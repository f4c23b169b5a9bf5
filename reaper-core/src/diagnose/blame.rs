//! Which of an orphan's ancestors to blame.

use std::sync::Arc;

use crate::ids::ProcessRef;
use crate::lineage::{Process, Table};
use crate::program::known::can_be_changed;

/// An ancestor, with the name that it had when it forked the next.
#[derive(Clone, Copy)]
pub struct Ancestor<'a> {
    pub process: &'a Process,
    pub name: &'a Arc<str>,
}

/// An orphan's ancestors, as far as they are certain.
pub struct Ancestry<'a> {
    /// Those in its workload that have ended, nearest first, up to the living one.
    pub dead: Vec<Ancestor<'a>>,
    /// The nearest that has not ended, in whichever workload.
    pub living: Option<Ancestor<'a>>,
}

impl From<Ancestor<'_>> for ProcessRef {
    fn from(Ancestor { process, name }: Ancestor<'_>) -> Self {
        Self { name: name.clone(), ..process.into() }
    }
}

impl<'a> Ancestry<'a> {
    pub fn of(table: &'a Table, orphan: &'a Process) -> Self {
        let (mut dead, mut is_inside) = (Vec::new(), true);
        for ancestor in ancestors(table, orphan) {
            if ancestor.process.ending.is_none() {
                return Self { dead, living: Some(ancestor) };
            }
            is_inside &= ancestor.process.has_same_owner(orphan);
            dead.extend(is_inside.then_some(ancestor));
        }
        Self { dead, living: None }
    }

    /// The dead ones that are programs in their own right, nearest first. That leaves out bare
    /// shells, utilities such as `setsid`, and mere forks of the living one.
    pub fn programs(&self) -> impl DoubleEndedIterator<Item = Ancestor<'a>> {
        let living = self.living.map(|living| living.name);
        self.dead
            .iter()
            .copied()
            .filter(move |one| Some(one.name) != living && can_be_changed(one.name))
    }
}

/// Nearest first.
pub(super) fn ancestors<'a>(
    table: &'a Table,
    process: &'a Process,
) -> impl Iterator<Item = Ancestor<'a>> {
    table.certain_ancestors(process).map(|(process, name)| Ancestor { process, name })
}

/// The nearest ancestor in its workload that a user can change: who wrote the command that ran it.
pub(super) fn starter_of<'a>(table: &'a Table, process: &'a Process) -> Option<Ancestor<'a>> {
    let is_on_behalf_of_others = |one: &Ancestor<'_>| {
        one.process.is_interactive_shell()
            || !one.process.has_same_owner(process)
            || crate::program::known::starts_for_others(one.name)
    };
    let own = ancestors(table, process).take_while(|one| !is_on_behalf_of_others(one));
    own.into_iter().find(|one| can_be_changed(one.name))
}
