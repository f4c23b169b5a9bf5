//! The kernel's rules for the dying, after `kernel/exit.c` and `kernel/pid_namespace.c`.

use super::kernel::{Kernel, Step};
use super::truth::{Habit, Id, Life, MICROSECOND, MILLISECOND, Move, SECOND};
use crate::signal::SIGKILL;

impl Kernel {
    /// One that is fatal. A namespace's init takes only SIGKILL, and only from outside.
    pub fn kill(&mut self, id: Id, signal: u32, sender: Option<Id>) {
        self.kill_with(id, signal, sender, 0);
    }

    pub fn kill_with(&mut self, id: Id, signal: u32, sender: Option<Id>, flags: u32) {
        let is_from_inside = sender.is_some_and(|one| self[one].namespace == self[id].namespace);
        let is_immune = self[id].is_init() && (signal != SIGKILL || is_from_inside);
        if self[id].life != Life::Running || is_immune || self.unkillable.contains(&id) {
            return;
        }
        let now = self.tick();
        self.narrate(format_args!("#{id} gets signal {signal} from {sender:?}"));
        self.on_signal(id, signal, sender, flags);
        let task = &mut self[id];
        task.life = Life::Doomed;
        task.status = signal;
        task.killer = sender;
        task.doomed_at = now;
        let delay = self.dice.delay(&[50 * MICROSECOND, 5 * MILLISECOND]);
        self.schedule(delay, id, Step::Exit(signal));
    }

    /// Up to the tracepoint. What follows can sleep for any length of time.
    pub fn exit(&mut self, id: Id, status: u32) {
        if self[id].life == Life::Running {
            self[id].status = status;
            self[id].doomed_at = self.now;
        }
        self[id].life = Life::Exiting;
        self[id].exited_at = self.now;
        self[id].went_with_namespace = self.ends_with_namespace(id);
        self[id].files.clear();
        self.on_exit(id);
        let delay = match self.is_erratic && self.dice.percent(25) {
            true => self.dice.delay(&[MILLISECOND, 9 * MILLISECOND, SECOND / 5, 12 * SECOND]),
            false => 0,
        };
        self.schedule(delay, id, Step::Notify);
    }

    pub fn ends_with_namespace(&self, id: Id) -> bool {
        let init = self.namespaces[self[id].namespace].init;
        id == init || (self[id].status == SIGKILL && self[init].life != Life::Running)
    }

    /// `exit_notify`: hands over the children, then becomes a zombie.
    pub fn notify(&mut self, id: Id) {
        if self[id].is_init() && !self.empty_namespace(id) {
            return;
        }
        let to = self.new_reaper(id);
        for child in self.children(id) {
            self.narrate(format_args!("#{child} moves from #{id} to #{to}"));
            self[child].parent = to;
            self[child].parent_thread = self[to].threads[0];
            let is_zombie = self[child].life == Life::Zombie;
            let is_signalled = is_zombie && self[to].habit != Habit::IgnoresSigchld;
            let was_announced = is_signalled && self.on_sigchld(id, child, to);
            let (at, was_dead) = (self.now, !self[child].is_alive());
            self[child].moves.push(Move { from: id, to, at, was_dead, was_announced });
            if is_zombie {
                self.tell_parent(child);
            }
        }
        self[id].life = Life::Zombie;
        self.tell_parent(id);
    }

    /// `find_new_reaper`
    fn new_reaper(&self, dying: Id) -> Id {
        let mut ancestors =
            self.upwards(dying).skip(1).take_while(|&id| self[id].level() == self[dying].level());
        let subreaper = ancestors.find(|&id| self[id].is_subreaper && self[id].is_alive());
        subreaper.unwrap_or(self.namespaces[self[dying].namespace].init)
    }

    /// `zap_pid_ns_processes`. False while the init must wait for a PID to be freed.
    fn empty_namespace(&mut self, init: Id) -> bool {
        let namespace = self[init].namespace;
        let others = |kernel: &Self| -> Vec<Id> {
            let all = kernel.present.iter().copied();
            all.filter(|&id| id != init && kernel.is_within(id, namespace)).collect()
        };
        if !std::mem::replace(&mut self.namespaces[namespace].is_closed, true) {
            self[init].habit = Habit::IgnoresSigchld;
            for id in others(self) {
                self.kill(id, SIGKILL, None);
                if self[id].life == Life::Zombie && self[id].parent == init {
                    self.release(id);
                }
            }
        }
        others(self).is_empty()
    }

    fn tell_parent(&mut self, zombie: Id) {
        if self[self[zombie].parent].habit == Habit::IgnoresSigchld {
            return self.release(zombie);
        }
        let bounds = [50 * MICROSECOND, 50 * MICROSECOND, 5 * MILLISECOND, SECOND];
        let delay = self.dice.delay(&bounds[..if self.is_erratic { 4 } else { 1 }]);
        self.schedule(delay, zombie, Step::BeWaitedFor);
    }

    pub fn wait(&mut self, zombie: Id) {
        let parent = &self[self[zombie].parent];
        let is_willing = match parent.habit {
            Habit::WaitsForAll => true,
            Habit::WaitsForItsOwn => self[zombie].moves.is_empty(),
            Habit::NeverWaits | Habit::IgnoresSigchld => false,
        };
        if is_willing && parent.life == Life::Running {
            self.release(zombie);
        }
    }

    /// `release_task`. The free tracepoint follows a grace period later, in no fixed order.
    pub fn release(&mut self, id: Id) {
        self.narrate(format_args!("#{id} is reaped by #{}", self[id].parent));
        self[id].life = Life::Reaped;
        self[id].reaped_at = self.now;
        self.present.remove(&id);
        let longest = if self.setting.has_lazy_rcu { 13 * SECOND } else { 30 * MILLISECOND };
        let delay = MILLISECOND + self.dice.below(longest);
        self.schedule(delay, id, Step::Free);
        for namespace in self.namespaces[self[id].namespace].path.clone() {
            if self.namespaces[namespace].is_closed {
                self.schedule(0, self.namespaces[namespace].init, Step::Notify);
            }
        }
    }
}
