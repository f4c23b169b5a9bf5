//! The table against the processes that there are.

use super::Judge;
use crate::lineage::{Parentage, Process};
use crate::simulation::truth::{Id, Life};

impl Judge<'_> {
    /// What must hold after any snapshot, however much was lost or is going on.
    pub fn table_is_sound(&self) {
        let (kernel, table) = (self.kernel, &self.machine.core.model.table);
        if let Err((fault, key)) = table.audit() {
            self.require(fault, kernel.id_of(key), false);
        }
        for process in table.all().filter(|process| process.is_watched()) {
            let id = kernel.id_of(process.key);
            let task = &kernel[id];
            if process.zombie_age().is_some() {
                let is_zombie = task.life >= Life::Zombie && self.was_present(id);
                self.require("a confirmed zombie is one", id, is_zombie);
            }
            self.meet(
                "a reap whose free is late",
                task.life == Life::Reaped && !self.was_present(id),
            );
            self.require(
                "the living have no ending",
                id,
                !task.is_alive() || process.ending.is_none(),
            );
            self.parentage(id, process);
        }
    }

    fn parentage(&self, id: Id, process: &Process) {
        let (kernel, task) = (self.kernel, &self.kernel[id]);
        let is_old = task.key.started < self.machine.daemon.first_snapshot_at;
        match process.parentage() {
            Parentage::Adopted => {
                self.require("what is called adopted is", id, !task.moves.is_empty());
                let is_proven = task.moves.iter().all(|one| Some(one.at) < kernel.attached_at);
                self.meet("an adoption proven afterwards", is_proven);
            }
            // It may be late to learn of a move, but must not take the adopter for the creator.
            Parentage::Own if !self.machine.core.model.table.has_pending_adoption(process.key) => {
                let is_own = id == 0 || process.parent == kernel[task.creator].key;
                self.require("what is called a parent's own is", id, is_own);
                self.meet("an own child from before the observer", is_old);
            }
            Parentage::Own => {}
            Parentage::Unknown => {
                let is_teardown = task.moves.iter().any(|one| kernel[one.from].went_with_namespace);
                let is_knowable = task.fork_was_sent && task.migrated_at == 0 && self.is_lossless();
                self.require(
                    "a witnessed birth gives a parentage",
                    id,
                    !is_knowable || is_teardown,
                );
                self.meet("unknown parentage", true);
            }
        }
        if let Some(origin) = process.birth_parent().filter(|_| process.birth_parent_is_certain()) {
            self.require("a certain origin is the creator", id, origin == kernel[task.creator].key);
        }
    }

    /// What must hold once the machine has been quiet for a while.
    pub fn table_has_converged(&self) {
        let kernel = self.kernel;
        for process in self.machine.core.model.table.all().filter(|process| process.is_watched()) {
            let id = kernel.id_of(process.key);
            let is_there = kernel[id].life < Life::Reaped && kernel.is_watched(id);
            self.require("the table holds nothing that has gone", id, is_there);
        }
        for &id in kernel.present.iter().filter(|&&id| id != 0 && kernel.is_watched(id)) {
            let task = &kernel[id];
            let Some(process) = self.machine.entry(id).filter(|one| one.is_watched()) else {
                self.require("the table holds all that there is", id, false);
                continue;
            };
            let workload =
                process.workload().and_then(|id| self.machine.core.model.workloads.get(id));
            let is_placed = workload.is_some_and(|workload| workload.cgroup == task.group.path());
            let is_linked = self.machine.entry(task.parent).is_some_and(|parent| {
                self.machine.core.model.table.children(parent).any(|child| child.key == task.key)
            });
            let is_zombie = task.life == Life::Zombie;
            self.require("its parent is right", id, process.parent == kernel[task.parent].key);
            self.require("its parent lists it", id, is_linked);
            self.require("its workload is right", id, is_placed);
            let died_unread = !task.is_alive()
                && process.is_unread()
                && (process.name() == "(unnamed)" || task.name.get(..15) == Some(process.name()));
            self.require("its name is right", id, process.name() == task.name || died_unread);
            self.require("a zombie is confirmed", id, process.zombie_age().is_some() == is_zombie);
            self.meet("a process whose fork was lost", task.fork_was_lost);
            self.meet(
                "a live process whose leader has exited",
                task.is_alive() && task.threads[0] != 0,
            );
        }
        let is_at_rest = self.machine.core.model.table.wants_snapshot_since().is_none();
        self.require(
            "no doubt is left",
            0,
            is_at_rest && !self.machine.core.model.table.is_in_gap(),
        );
    }
}
