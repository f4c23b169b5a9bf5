//! Applies events from the kernel to the table.

use std::sync::Arc;
use std::time::Duration;

use reaper_common::record::{Change, Key, Link, Signal, Task, flag};

use super::process::{Birth, Ending, Process, Signalled, Standing, Who};
use super::{Event, Surroundings, Table};
use crate::clock::Moment;
use crate::kernel::Record;
use crate::program::Program;

/// An exit this soon after a request to end is taken as its answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const REQUESTS_TO_END: [i32; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];

impl Table {
    pub fn apply(&mut self, record: &Record<'_>, world: &mut impl Surroundings) {
        match record {
            Record::Fork(change) => self.fork(change, world),
            Record::Exec(change, arguments) => self.exec(change, arguments, world),
            Record::Exit(change) => self.exit(change, world),
            Record::Move(change) => self.moved(change, world),
            Record::Leave(change) => self.leave(change.task.key),
            Record::Outsider(change) => self.meet_outsider(change),
            Record::Free(link) => self.free(link, world),
            Record::ZombieAdopted(link) => self.zombie_adopted(link, world),
            Record::Signal(signal) => self.signal(signal),
            _ => {}
        }
    }

    fn fork(&mut self, Change { header, task }: &Change, world: &mut impl Surroundings) {
        let at = Moment(header.time);
        self.followed.note_fork(task.parent, task.key);
        if let Some(known) = self.get(task.key) {
            // The snapshot can even have met it after it left `--cgroup`.
            if known.is_outside() {
                self.refresh(task, at, world);
            }
            self.learn_of_birth(task, at);
        } else {
            let is_in_gap = self.is_in_gap();
            let parent = self.get_mut(task.parent);
            let mut child = match parent.as_ref() {
                Some(parent) if !parent.is_unread() && !parent.is_outside() => Process {
                    comm: if is_in_gap { parent.comm } else { task.comm },
                    execs: parent.execs,
                    ..Process::new(task, parent.program.clone())
                },
                _ => Process::new(task, Program::unread(&task.comm)),
            };
            // The parent's exec was among the lost records, or a sibling made this child.
            let is_misnamed = child.notice_missed_exec(task);
            if let Some(parent) =
                parent.as_ref().filter(|one| one.execs == task.execs || !is_in_gap)
            {
                child.privilege = parent.privilege;
            }
            (child.birth, child.read_at) = (Birth::Witnessed, at);
            child.has_gap = parent.is_none() || (is_misnamed && is_in_gap);
            if let Some(parent) = parent {
                parent.had_terminal |= child.had_terminal;
                child.place = parent.place.filter(|_| parent.cgroups == task.cgroups);
            }
            child.place = child.place.or_else(|| world.place(task.cgroups));
            self.insert(child);
        }
        self.tell_of_fork(task, at, world);
    }

    /// A snapshot may have shown it in a later cgroup, but the fork belongs to its first.
    fn tell_of_fork(&mut self, task: &Task, at: Moment, world: &mut impl Surroundings) {
        let Some(moved) = self.get_mut(task.key).filter(|one| one.cgroups != task.cgroups) else {
            return self.tell(task.key, at, Event::Fork, world);
        };
        let place = std::mem::replace(&mut moved.place, world.place(task.cgroups));
        self.tell(task.key, at, Event::Fork, world);
        if let Some(moved) = self.get_mut(task.key) {
            moved.place = place;
        }
    }

    /// A snapshot can show a process before the record of its fork is applied.
    fn learn_of_birth(&mut self, task: &Task, at: Moment) {
        let parent =
            self.get(task.parent).filter(|one| !one.is_unread() && one.execs == task.execs);
        let program = parent.map(|parent| parent.program.clone());
        self.set_origin(task.key, Some(task.parent));
        let Some(child) = self.get_mut(task.key) else { return };
        (child.birth, child.has_gap) = (Birth::Witnessed, child.origin.is_none());
        if let Some(program) = program.filter(|_| child.is_unread() && child.execs == task.execs) {
            child.program = program;
        }
        child.adoption = None;
        if child.parent != task.parent {
            self.unsettle(task.key, task.parent, at);
        }
    }

    fn exec(&mut self, change: &Change, arguments: &[u8], world: &mut impl Surroundings) {
        let (task, at) = (&change.task, Moment(change.header.time));
        let Some(process) = self.refresh(task, at, world) else { return };
        process.program = process.program.after_exec(&task.comm, arguments);
        process.take_exec(task);
        (process.exec_at, process.collects_adopted) = (at, false);
        process.had_terminal = task.flags & flag::TERMINAL != 0;
        self.tell(task.key, at, Event::Exec(arguments), world);
    }

    fn exit(&mut self, Change { header, task }: &Change, world: &mut impl Surroundings) {
        let at = Moment(header.time);
        let Some(process) = self.refresh(task, at, world) else { return };
        if process.ending.as_ref().is_some_and(|ending| ending.witnessed) {
            return;
        }
        process.notice_missed_exec(task);
        process.end(at, Some(header.value), task.flags, true);
        if !process.children.is_empty() {
            self.bereave_children(task.key, at);
        }
        self.settle(task.key, at, world);
        self.tell(task.key, at, Event::Exit, world);
    }

    fn moved(&mut self, Change { header, task }: &Change, world: &mut impl Surroundings) {
        let (at, is_in_gap) = (Moment(header.time), self.is_in_gap());
        // A snapshot can show a newcomer before the record of its arrival is applied.
        let is_newcomer = self.get(task.key).is_none_or(|known| {
            known.is_outside() || (known.birth == Birth::Unexamined && known.read_at > at)
        });
        let Some(process) = self.refresh(task, at, world).filter(|_| is_newcomer) else { return };
        process.has_gap = is_in_gap;
        if process.parent != task.parent && !self.is_unsettled(task.key) {
            self.set_origin(task.key, Some(task.parent));
            self.unsettle(task.key, task.parent, at);
        }
    }

    pub(super) fn leave(&mut self, key: Key) {
        if self.get(key).is_some_and(Process::is_watched) {
            self.drop_unsettled(key);
            self.retire(key, Standing::Outside);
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
            (process.standing, process.place) = (Standing::Outside, None);
            (process.exiting_since, process.has_gap) = (None, true);
            self.gone.remove(workload);
            self.present.add(None);
        }
    }

    pub(super) fn meet_outsider(&mut self, Change { header, task }: &Change) {
        self.revive(task.key, Moment(header.time));
        if self.get(task.key).is_none() {
            let outsider = Process::new(task, Program::unread(&task.comm));
            self.insert(Process { standing: Standing::Outside, ..outsider });
        }
        if let Some(process) = self.get_mut(task.key).filter(|process| process.is_outside()) {
            (process.flags, process.read_at) = (task.flags, Moment(header.time));
            process.notice_missed_exec(task);
            process.note_privilege(task);
        }
    }

    fn free(&mut self, link: &Link, world: &mut impl Surroundings) {
        let at = Moment(link.header.time);
        let Some(process) = self.get(link.from).filter(|process| process.is_watched()) else {
            return;
        };
        if link.to != process.parent && self.get(link.to).is_some() {
            self.observe_parent(link.from, link.to, at);
        }
        self.reap(link.from, at, world);
    }

    pub(super) fn reap(&mut self, key: Key, at: Moment, world: &mut impl Surroundings) {
        if let Some(process) = self.get_mut(key).filter(|process| process.ending.is_none()) {
            process.end(at, None, 0, false);
            self.bereave_children(key, at);
        }
        self.settle_for_good(key, world);
        let Some(process) = self.get(key) else { return };
        world.notify(self, process, at, Event::Reap);
        if process.adoption.is_some() && !process.reaped_on_request {
            let (parent, ended) =
                (process.parent, process.ending.as_ref().map_or(at, |end| end.at));
            if let Some(adopter) = self.get_mut(parent) {
                adopter.collects_adopted |= ended > adopter.exec_at;
            }
        }
        self.retire(key, Standing::Gone);
    }

    fn signal(&mut self, Signal { header, target, sender }: &Signal) {
        let sender = (sender.key != Key::default()).then(|| match self.get(sender.key) {
            Some(known) if !known.is_outside() || known.comm == sender.comm => known.who(),
            _ => {
                let name = Program::named(&sender.comm).name;
                Who { key: sender.key, pid: sender.pid, ns_pid: sender.ns_pid, name }
            }
        });
        let Some(process) = self.get_mut(*target) else { return };
        let signalled = Signalled { number: header.value, at: Moment(header.time), sender };
        // A handler that tidies up and raises the signal again is not who sent it.
        let is_echo = signalled.sender.as_ref().is_some_and(|sender| sender.key == *target)
            && process.signalled.as_ref().is_some_and(|earlier| {
                earlier.number == signalled.number && signalled.at - earlier.at < ANSWER_WITHIN
            });
        let is_doomed = process.signalled.as_ref().is_some_and(|sent| sent.number == 9);
        if !is_echo && !is_doomed {
            process.signalled = Some(Arc::new(signalled));
        }
    }

    /// Takes in what any record says of a watched process, adding it if it is new.
    pub(super) fn refresh(
        &mut self,
        task: &Task,
        at: Moment,
        world: &mut impl Surroundings,
    ) -> Option<&mut Process> {
        match self.get(task.key).map(|process| (process.standing, process.parent)) {
            Some((Standing::Gone, _)) => {
                self.revive(task.key, at);
                self.get(task.key).filter(|process| process.is_outside())?;
                return self.refresh(task, at, world);
            }
            Some((Standing::Watched, parent)) if parent == task.parent => {}
            Some((Standing::Watched, _)) => self.observe_parent(task.key, task.parent, at),
            Some((Standing::Outside, _)) => {
                self.set_parent(task.key, task.parent);
                self.set_origin(task.key, Some(task.parent));
                let process = self.get_mut(task.key)?;
                (process.standing, process.birth) = (Standing::Watched, Birth::Unexamined);
                process.adoption = None;
                process.program = Program::unread(&task.comm);
                process.take_exec(task);
            }
            None => {
                let found = Process::new(task, Program::unread(&task.comm));
                let place = world.place(task.cgroups);
                self.insert(Process { place, has_gap: self.snapshots > 0, ..found });
            }
        }
        self.followed.note_change(task.key);
        let process = self.get_mut(task.key)?;
        process.note_privilege(task);
        if at >= process.read_at {
            (process.read_at, process.flags, process.was_missed) = (at, task.flags, false);
            process.had_terminal |= task.flags & flag::TERMINAL != 0;
            if process.cgroups != task.cgroups || process.place.is_none() {
                process.cgroups = task.cgroups;
                self.set_place(task.key, world.place(task.cgroups));
            }
        }
        self.get_mut(task.key)
    }

    fn tell(&self, key: Key, at: Moment, event: Event<'_>, world: &mut impl Surroundings) {
        if let Some(process) = self.get(key) {
            world.notify(self, process, at, event);
        }
    }
}

impl Process {
    pub(super) fn end(&mut self, at: Moment, status: Option<u32>, flags: u32, witnessed: bool) {
        let (oom, teardown) = (flags & flag::OOM_VICTIM != 0, flags & flag::TEARDOWN != 0);
        let mut ending = Ending { at, status, oom, teardown, signalled: None, witnessed };
        ending.signalled = self.signalled.clone().filter(|sent| match ending.fatal_signal() {
            Some(fatal) => sent.number == fatal,
            None => REQUESTS_TO_END.contains(&(sent.number as i32)) && at - sent.at < ANSWER_WITHIN,
        });
        self.exiting_since = Some(self.exiting_since.map_or(at, |since| since.min(at)));
        self.ending = Some(ending);
    }
}
