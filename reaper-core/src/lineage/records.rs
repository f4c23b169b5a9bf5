//! Applies events from the kernel to the table.

use crate::record::{Flags, HasFlags};
use reaper_common::record::{Change, Key, Link, Task};

use super::ending::Ending;
use super::process::{Birth, Marks, Process, Standing, stand_in};
use super::{Listener, Table, Transition};
use crate::program::{Exec, Program};
use crate::record::Record;
use crate::time::Moment;

impl Table {
    pub fn apply(&mut self, record: &Record<'_>, listener: &mut impl Listener) {
        match record {
            Record::Fork(change) => self.fork(change, listener),
            Record::Exec(change, exec) => self.exec(change, *exec, listener),
            Record::Exit(change) => self.exit(change, listener),
            Record::Move(change) => self.moved(change, listener),
            Record::Leave(change) => self.leave(change.task.key),
            Record::Outsider(change) => self.meet_outsider(change),
            Record::Free(link) => self.free(link, listener),
            Record::ZombieAdopted(link) => self.zombie_adopted(link, listener),
            Record::Collecting(link) => {
                if let Some(zombie) = self.get_mut(link.from) {
                    zombie.reaped_on_request = true;
                }
            }
            Record::Signal(signal) => self.signal(signal, listener),
            _ => {}
        }
    }

    fn fork(&mut self, change @ Change { header, task }: &Change, listener: &mut impl Listener) {
        let at = Moment(header.time);
        self.followed.note_fork(task.parent, task.key);
        let Some(known) = self.get(task.key) else { return self.add_child(change, listener) };
        // A stand-in program can repeat a record.
        if known.birth_was_witnessed() {
            return;
        }
        // The snapshot can even have met it after it left `--cgroup`.
        if known.is_outside() {
            self.refresh(task, at, listener);
        }
        self.learn_of_birth(task, header.value, at);
        self.notify_fork(task, at, listener);
    }

    fn add_child(&mut self, Change { header, task }: &Change, listener: &mut impl Listener) {
        let is_in_gap = self.is_in_gap();
        let parent = self.processes.get_mut(&task.parent);
        let namesake = parent.as_ref().filter(|one| !one.is_unread() && !one.is_outside());
        let program = namesake.map_or_else(|| stand_in(task), |parent| parent.program.clone());
        let mut child = self.spare.boxed(Process::new(task, program));
        if let Some(parent) = namesake {
            child.execs = parent.execs;
            if is_in_gap {
                child.comm = parent.comm;
            }
        }
        // The parent's exec was among the lost records, or a sibling made this child.
        let is_misnamed = child.notice_missed_exec(task);
        child.forked_by = (!child.is_unread()).then(|| child.program.name.clone());
        child.birth = Birth::Witnessed;
        child.read_at = Moment(header.time);
        child.pid_for_parent = header.value;
        child.has_gap = parent.is_none() || (is_misnamed && is_in_gap);
        if let Some(parent) = parent {
            if parent.execs == task.execs || !is_in_gap {
                child.privilege = parent.privilege;
            }
            parent.had_terminal |= child.had_terminal;
            parent.marks |= Marks::HAS_FORKED;
            child.marks = parent.marks & Marks::INHERITED_BLOCKED_SIGCHLD;
            child.place = parent.place.filter(|_| parent.cgroups == task.cgroups);
        }
        if child.place.is_none() {
            child.place = listener.place(task.cgroups);
        }
        if self.admit(&mut child) {
            listener.notify(self, &child, child.read_at, Transition::Fork);
            self.processes.insert(child.key, child);
        }
    }

    /// A snapshot may have shown it in a later cgroup, but the fork belongs to its first.
    fn notify_fork(&mut self, task: &Task, at: Moment, listener: &mut impl Listener) {
        let Some(moved) = self.get_mut(task.key).filter(|one| one.cgroups != task.cgroups) else {
            return self.notify(task.key, at, Transition::Fork, listener);
        };
        let place = std::mem::replace(&mut moved.place, listener.place(task.cgroups));
        self.notify(task.key, at, Transition::Fork, listener);
        if let Some(moved) = self.get_mut(task.key) {
            moved.place = place;
        }
    }

    /// A snapshot can show a process before the record of its fork is applied.
    fn learn_of_birth(&mut self, task: &Task, pid_for_parent: u32, at: Moment) {
        let parent =
            self.get(task.parent).filter(|one| !one.is_unread() && one.execs == task.execs);
        let program = parent.map(|parent| parent.program.clone());
        self.set_birth_parent(task.key, Some(task.parent));
        let Some(child) = self.get_mut(task.key) else { return };
        child.birth = Birth::Witnessed;
        child.has_gap = child.birth_parent().is_none();
        child.forked_by = program.as_ref().map(|program| program.name.clone());
        if let Some(program) = program.filter(|_| child.is_unread() && child.execs == task.execs) {
            child.program = program;
        }
        child.pid_for_parent = pid_for_parent;
        child.adoption = None;
        if child.parent != task.parent {
            self.mark_pending(task.key, task.parent, at);
        }
    }

    fn exec(&mut self, change: &Change, exec: Exec<'_>, listener: &mut impl Listener) {
        let (task, at) = (&change.task, Moment(change.header.time));
        let Some(process) = self.refresh(task, at, listener) else { return };
        if process.name() == "nohup" {
            process.marks |= Marks::RAN_NOHUP;
        }
        // A snapshot can be ahead of this record, which is no such jump.
        if task.execs.wrapping_sub(process.execs).cast_signed() > 1 {
            process.marks |= Marks::MISSED_EXEC;
        }
        let is_blocked = task.flags().contains(Flags::BLOCKS_SIGCHLD);
        process.marks.set(Marks::INHERITED_BLOCKED_SIGCHLD, is_blocked);
        process.program = process.program.after_exec(&task.comm, exec);
        process.take_exec(task);
        process.exec_at = at;
        (process.collects_adopted, process.collects_late) = (false, false);
        process.marks -= Marks::LEFT_ADOPTED_ZOMBIE;
        process.had_terminal = task.flags().contains(Flags::TERMINAL);
        if let Some(process) = self.processes.get_mut(&task.key) {
            self.names.share(&mut process.program.name);
        }
        self.notify(task.key, at, Transition::Exec(exec.arguments), listener);
    }

    fn exit(&mut self, Change { header, task }: &Change, listener: &mut impl Listener) {
        let at = Moment(header.time);
        let Some(process) = self.refresh(task, at, listener) else { return };
        if process.ending.as_ref().is_some_and(|ending| ending.witnessed) {
            return;
        }
        process.notice_missed_exec(task);
        process.end(at, Some(header.value), task.flags(), true);
        if !process.children.is_empty() {
            self.mark_children_pending(task.key, at);
        }
        self.confirm_adoption(task.key, at, listener);
        self.notify(task.key, at, Transition::Exit, listener);
    }

    fn moved(&mut self, Change { header, task }: &Change, listener: &mut impl Listener) {
        let (at, is_in_gap) = (Moment(header.time), self.is_in_gap());
        // A snapshot can show a newcomer before the record of its arrival is applied.
        let is_newcomer = self.get(task.key).is_none_or(|known| {
            known.is_outside() || (known.birth == Birth::Unexamined && known.read_at > at)
        });
        let Some(process) = self.refresh(task, at, listener).filter(|_| is_newcomer) else {
            return;
        };
        process.has_gap = is_in_gap;
        if process.parent != task.parent && !self.has_pending_adoption(task.key) {
            self.set_birth_parent(task.key, Some(task.parent));
            self.mark_pending(task.key, task.parent, at);
        }
    }

    pub(super) fn leave(&mut self, key: Key) {
        if self.get(key).is_some_and(Process::is_watched) {
            self.drop_pending(key);
            self.move_outside(key);
        }
    }

    /// One that was taken for dead had only left `--cgroup`, and the record of that was lost.
    fn revive(&mut self, key: Key, seen_at: Moment) {
        let Some(process) = self.get_mut(key).filter(|one| one.standing == Standing::Gone) else {
            return;
        };
        if process.ending.take_if(|ending| ending.status.is_none() && ending.at < seen_at).is_some()
        {
            let workload = process.workload();
            process.standing = Standing::Outside;
            process.place = None;
            process.exiting_since = None;
            process.has_gap = true;
            self.gone.remove(workload);
            self.present.add(None);
        }
    }

    pub(super) fn meet_outsider(&mut self, Change { header, task }: &Change) {
        // This is the idle task, which is PID 1's parent. In every other record, it means nobody.
        if task.key == Key::default() {
            return;
        }
        self.revive(task.key, Moment(header.time));
        if self.get(task.key).is_none() {
            let is_kernel_thread = task.flags().contains(Flags::KERNEL_THREAD);
            let program =
                if is_kernel_thread { Program::named(&task.comm) } else { stand_in(task) };
            let outsider = Process::new(task, program);
            self.insert(Process { standing: Standing::Outside, ..outsider });
        }
        // Also of one that passes for watched, because the record of its leaving was lost.
        self.notice_subreaper(task);
        if let Some(process) = self.get_mut(task.key).filter(|process| process.is_outside()) {
            process.flags = task.flags();
            process.read_at = Moment(header.time);
            process.notice_missed_exec(task);
            process.note_privilege(task);
        }
    }

    fn free(&mut self, link: &Link, listener: &mut impl Listener) {
        let at = Moment(link.header.time);
        let Some(process) = self.get(link.from).filter(|process| process.is_watched()) else {
            return;
        };
        let names_another_parent = link.to != Key::default() && link.to != process.parent;
        // The adopter may have been reaped and forgotten before this record came.
        let has_lost_its_parent = || self.parent_of(process).is_some_and(|it| it.ending.is_some());
        if names_another_parent && (self.get(link.to).is_some() || has_lost_its_parent()) {
            self.observe_parent(link.from, link.to, at);
        }
        self.reap(link.from, at, listener);
    }

    pub(super) fn reap(&mut self, key: Key, at: Moment, listener: &mut impl Listener) {
        if let Some(process) = self.get_mut(key).filter(|process| process.ending.is_none()) {
            process.end(at, None, Flags::empty(), false);
            self.mark_children_pending(key, at);
        }
        self.confirm_last_adoption(key, listener);
        let Some(process) = self.get(key) else { return };
        listener.notify(self, process, at, Transition::Reap);
        // Between two daemons, `reaper clean` may have had it collected.
        let went_unseen = process.is_restored && process.read_at == Moment(0);
        if process.adoption.is_some() && !process.reaped_on_request && !went_unseen {
            let (parent, ended) =
                (process.parent, process.ending.as_ref().map_or(at, |end| end.at));
            if let Some(adopter) = self.get_mut(parent) {
                adopter.collects_adopted |= ended > adopter.exec_at;
            }
        } else if process.seen.is_some() {
            self.note_late_wait(key);
        }
        self.retire(key);
    }

    /// Takes in what any record says of a watched process, adding it if it is new.
    pub(super) fn refresh(
        &mut self,
        task: &Task,
        at: Moment,
        listener: &mut impl Listener,
    ) -> Option<&mut Process> {
        self.notice_subreaper(task);
        match self.get(task.key).map(|process| (process.standing, process.parent)) {
            Some((Standing::Gone, _)) => {
                self.revive(task.key, at);
                self.get(task.key).filter(|process| process.is_outside())?;
                return self.refresh(task, at, listener);
            }
            Some((Standing::Watched, parent)) if parent == task.parent => {}
            Some((Standing::Watched, _)) => self.observe_parent(task.key, task.parent, at),
            Some((Standing::Outside, _)) => {
                self.set_parent(task.key, task.parent);
                self.set_birth_parent(task.key, Some(task.parent));
                let process = self.get_mut(task.key)?;
                process.standing = Standing::Watched;
                process.birth = Birth::Unexamined;
                process.adoption = None;
                process.program = stand_in(task);
                process.take_exec(task);
            }
            None => {
                let found = Process::new(task, stand_in(task));
                let place = listener.place(task.cgroups);
                self.insert(Process { place, has_gap: self.snapshots > 0, ..found });
            }
        }
        self.followed.note_change(task.key);
        let process = self.processes.get_mut(&task.key)?;
        process.note_privilege(task);
        if at >= process.read_at {
            process.read_at = at;
            process.flags = task.flags();
            process.was_missed = false;
            if process.execs == task.execs {
                process.comm = task.comm;
            }
            process.had_terminal |= task.flags().contains(Flags::TERMINAL);
            if process.cgroups != task.cgroups || process.place.is_none() {
                process.cgroups = task.cgroups;
                process.set_place(listener.place(task.cgroups), &mut self.present);
            }
        }
        Some(process)
    }

    /// For each record that has its flags, before they are taken in. The last snapshot may have read
    /// it just before it began to adopt, and its children after.
    #[inline]
    fn notice_subreaper(&mut self, task: &Task) {
        if task.flags().contains(Flags::SUBREAPER)
            && let Some(process) = self.get_mut(task.key)
            && !process.flags.contains(Flags::SUBREAPER)
        {
            process.flags |= Flags::SUBREAPER;
            for key in self.keys_of_children(task.key) {
                if let Some(child) = self.get_mut(key).filter(|child| child.birth == Birth::Own) {
                    child.birth = Birth::Doubtful;
                }
            }
        }
    }

    fn notify(
        &self,
        key: Key,
        at: Moment,
        transition: Transition<'_>,
        listener: &mut impl Listener,
    ) {
        if let Some(process) = self.get(key) {
            listener.notify(self, process, at, transition);
        }
    }
}

impl Process {
    pub(super) fn end(&mut self, at: Moment, status: Option<u32>, flags: Flags, witnessed: bool) {
        let oom = flags.contains(Flags::OOM_VICTIM);
        let teardown = flags.contains(Flags::TEARDOWN);
        let mut ending = Ending { at, status, oom, teardown, signalled: None, witnessed };
        ending.signalled =
            self.signals.as_ref().and_then(|log| log.cause_of_end(ending.fatal_signal(), at));
        self.note_exiting(at);
        self.ending = Some(ending);
    }
}
