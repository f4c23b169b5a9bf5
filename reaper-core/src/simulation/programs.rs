//! What the programs in `reaper-ebpf` would send, tracepoint by tracepoint.

use reaper_common::record::{
    self, Cgroup, Change, Descriptor, Header, Key, Link, Refusals, Sighting, Signal, flag, kind,
};

use super::kernel::Kernel;
use super::truth::{Group, Id, Life, Task};
use crate::program::{COMM_BYTES, Exec};
use crate::record::Record;

impl Kernel {
    fn host_level(&self) -> usize {
        self.setting.is_nested.into()
    }

    /// As `ps` shows it beside the observer, or 0.
    pub fn pid(&self, id: Id) -> u32 {
        self[id].numbers.get(self.host_level()).copied().unwrap_or(0)
    }

    fn is_covered(&self, id: Id) -> bool {
        !self.setting.is_scoped || self[id].group != Group::Elsewhere
    }

    pub fn is_watched(&self, id: Id) -> bool {
        self.is_covered(id) && self.pid(id) != 0
    }

    pub fn header(&self, kind: u32, value: u32) -> Header {
        Header { kind, value, time: self.now }
    }

    fn describe(&self, id: Id) -> record::Task {
        let (task, mut comm) = (&self[id], [0; 16]);
        let shown = task.title.unwrap_or(task.name).as_bytes();
        let shown = &shown[..shown.len().min(COMM_BYTES)];
        comm[..shown.len()].copy_from_slice(shown);
        record::Task {
            key: task.key,
            parent: if id == 0 { Key::default() } else { self[task.parent].key },
            cgroups: [task.group.id(), 0],
            pid: self.pid(id),
            ns_pid: task.numbers[task.level()],
            level: task.level() as u16,
            execs: task.exec_id as u16,
            flags: (u32::from(task.is_subreaper) * flag::SUBREAPER)
                | (u32::from(task.session == id) * flag::SESSION_LEADER)
                | (u32::from(task.is_privileged) * (flag::ADMIN | flag::HOST_ADMIN))
                | (u32::from(task.blocks_sigchld) * (flag::BLOCKS_SIGCHLD | flag::HANDLES_SIGCHLD)),
            comm,
        }
    }

    fn change(&self, kind: u32, id: Id) -> Change {
        Change { header: self.header(kind, 0), task: self.describe(id) }
    }

    /// Whether the last of them reached the ring.
    fn send(&mut self, records: impl IntoIterator<Item = Record<'static>>) -> bool {
        let mut was_sent = false;
        for record in records.into_iter().take(self.attached_at.map_or(0, |_| usize::MAX)) {
            was_sent = !self.dice.percent(self.loss);
            if was_sent {
                self.ring.push_back(record);
            } else {
                self.narrate(format_args!("  LOST {}", self.brief(&record)));
                self.lost += 1;
                self.lost_at = self.now;
            }
        }
        was_sent
    }

    pub fn brief(&self, record: &Record<'_>) -> String {
        let variant: String = format!("{record:?}").chars().take_while(|&c| c != '(').collect();
        let id = |key| if key == Key::default() { 0 } else { self.id_of(key) };
        match record {
            Record::Fork(Change { task, .. })
            | Record::Exec(Change { task, .. }, _)
            | Record::Exit(Change { task, .. })
            | Record::Move(Change { task, .. })
            | Record::Leave(Change { task, .. })
            | Record::Outsider(Change { task, .. })
            | Record::Sighting(Sighting { task, .. }) => {
                format!("{variant} #{} under #{} {:#x}", id(task.key), id(task.parent), task.flags)
            }
            Record::Free(link) | Record::ZombieAdopted(link) => {
                format!("{variant} #{} to #{} ", id(link.from), id(link.to))
            }
            _ => variant,
        }
    }

    /// From the leaf up.
    pub fn announce(&self, group: Option<Group>) -> Vec<Cgroup> {
        let link = |id, parent, text: &str| {
            let mut name = [0; 256];
            name[..text.len()].copy_from_slice(text.as_bytes());
            Cgroup { header: self.header(kind::CGROUP, 0), id, parent, name }
        };
        let (lab, root) = (link(Group::LAB_ID, Group::ROOT_ID, "lab"), link(Group::ROOT_ID, 0, ""));
        match group {
            None => vec![lab, root],
            Some(one @ Group::Elsewhere) => vec![link(one.id(), root.id, &one.leaf()), root],
            Some(one) => vec![link(one.id(), lab.id, &one.leaf()), lab, root],
        }
    }

    fn introduce(&self, id: Id) -> Option<Record<'static>> {
        (!self.is_watched(id)).then(|| Record::Outsider(self.change(kind::OUTSIDER, id)))
    }

    fn introduce_parent(&self, id: Id) -> Option<Record<'static>> {
        let parent = self[id].parent;
        self.introduce(parent)
            .filter(|_| self.setting.is_scoped && self[parent].group != self[id].group)
    }

    fn surroundings(&self, id: Id) -> Vec<Record<'static>> {
        let parent = self[id].parent;
        if id != 0 && self[parent].group == self[id].group && self.pid(parent) != 0 {
            return Vec::new();
        }
        let cgroups = self.announce(Some(self[id].group)).into_iter().map(Record::Cgroup);
        // The first process is the child of the idle task, whose key is zero.
        let idle = Change { header: self.header(kind::OUTSIDER, 0), task: <_>::default() };
        let parent = if id == 0 { Some(Record::Outsider(idle)) } else { self.introduce(parent) };
        cgroups.chain(parent).collect()
    }

    pub fn on_fork(&mut self, id: Id) {
        if self.is_watched(id) && self.attached_at.is_some() {
            self.send(self.surroundings(id));
            let mut change = self.change(kind::FORK, id);
            change.header.time = change.task.key.started;
            if self[id].level() > 1 {
                change.header.value = self[id].numbers[self[self[id].parent].level()];
            }
            let was_sent = self.send([Record::Fork(change)]);
            self[id].fork_was_sent = was_sent;
            self[id].fork_was_lost = !was_sent;
        }
    }

    pub fn on_exec(&mut self, id: Id) {
        if self.is_watched(id) {
            self.send(self.introduce_parent(id));
            let (arguments, path) = (self[id].command_line(), self[id].name.as_bytes());
            let exec = Exec { arguments, path, ..Exec::default() };
            self.send([Record::Exec(self.change(kind::EXEC, id), exec)]);
        }
    }

    fn refusals(&self, id: Id) -> Option<Record<'static>> {
        let group = self[id].group;
        let (limited, max) = self.tightest(group)?;
        Some(Record::Refusals(Refusals {
            header: self.header(kind::REFUSALS, self[id].threads.len() as u32),
            process: self[id].key,
            cgroup: group.id(),
            count: *self.refused.get(&group)?,
            tightest: limited.id(),
            max,
            current: self.tasks_in(limited),
        }))
    }

    pub fn on_exit(&mut self, id: Id) {
        if !self.is_watched(id) {
            return;
        }
        let (group, refusals) =
            (self[id].group, self.refusals(id).filter(|_| self.attached_at.is_some()));
        if refusals.is_some()
            && self.refusals_sent.insert(group, self.refused[&group]) != Some(self.refused[&group])
        {
            self.send(refusals);
        }
        // Threads that exit together can each take themselves for the last.
        for _ in 0..=self.dice.below(self[id].threads.len() as u64) {
            let mut change = self.change(kind::EXIT, id);
            change.header.value = self[id].status;
            change.task.flags |= u32::from(self[id].went_with_namespace) * flag::TEARDOWN;
            self.send(self.introduce_parent(id));
            self[id].exit_was_sent |= self.send([Record::Exit(change)]);
        }
    }

    pub fn on_free(&mut self, id: Id) {
        if !self.is_covered(id) {
            return;
        }
        let parent = self[id].parent;
        // A freed parent's memory is as it was, or holds a new process, or something else.
        let read = match self[parent].life == Life::Freed {
            _ if self[id].parent_thread != 0 => None,
            true if self.is_erratic => {
                let newest = self.tasks.len() - 1;
                let heir = Some(newest).filter(|&one| self[one].key.started > self[id].reaped_at);
                self.dice.pick(&[Some(parent), heir, None])
            }
            _ => Some(parent),
        };
        let can_adopt = |one: &Task| one.is_subreaper || (one.is_init() && one.is_alive());
        let read = read.filter(|&read| can_adopt(&self[read]));
        if let Some(read) = read.filter(|&read| self[read].life <= Life::Exiting) {
            let is_needed = self.setting.is_scoped && self[read].threads[0] == 0;
            self.send(self.introduce(read).filter(|_| is_needed));
        }
        let to = read.map(|read| self[read].key).unwrap_or_default();
        let link = Link { header: self.header(kind::FREE, 0), from: self[id].key, to };
        self[id].free_named_parent = self.send([Record::Free(link)]) && read == Some(parent);
    }

    pub fn on_attach(&mut self, id: Id) {
        if self.is_covered(id) {
            self.send(self.announce(Some(self[id].group)).into_iter().map(Record::Cgroup));
            self.send(self.introduce(self[id].parent));
            self.send([Record::Move(self.change(kind::MOVE, id))]);
        } else {
            self.send([Record::Leave(self.change(kind::LEAVE, id))]);
        }
    }

    /// `flags` are of [`record::signal_flag`].
    pub fn on_signal(&mut self, id: Id, signal: u32, sender: Option<Id>, flags: u32) {
        if self.is_watched(id) {
            let (header, target) = (self.header(kind::SIGNAL, signal), self[id].key);
            let sender = sender.map(|sender| self.describe(sender)).unwrap_or_default();
            let pending = if self[id].is_stuck { u64::MAX } else { 0 };
            let record = Signal { header, target, sender, sender_uid: 0, flags, pending };
            self.send([Record::Signal(record)]);
        }
    }

    pub fn on_collecting(&mut self, zombie: Id) {
        let link = Link {
            header: self.header(kind::COLLECTING, 0),
            from: self[zombie].key,
            to: Key::default(),
        };
        self.send([Record::Collecting(link)]);
    }

    pub fn on_sigchld(&mut self, dying: Id, zombie: Id, adopter: Id) -> bool {
        let header = self.header(kind::ZOMBIE_ADOPTED, self[zombie].numbers[self[adopter].level()]);
        let link = Link { header, from: self[dying].key, to: self[adopter].key };
        self.is_watched(dying)
            && self.send(self.introduce(adopter).into_iter().chain([Record::ZombieAdopted(link)]))
    }

    /// The task iterator's next stop after this PID.
    pub fn next_in_walk(&self, after: u32) -> Option<Id> {
        self.present
            .iter()
            .copied()
            .filter(|&id| self.pid(id) > after)
            .min_by_key(|&id| self.pid(id))
    }

    pub fn sight(&self, id: Id) -> Vec<Record<'static>> {
        if !self.is_watched(id) {
            return Vec::new();
        }
        let task = &self[id];
        let mut sighting = Sighting {
            header: self.header(kind::SIGHTING, task.status),
            task: self.describe(id),
            tracer: Key::default(),
            threads: if task.life == Life::Zombie { 1 } else { task.threads.len() as u32 },
            session: self[task.session].numbers.get(task.level()).copied().unwrap_or(0),
            pid_namespace: 1 + task.namespace as u32,
            uid: 0,
        };
        let teardown = u32::from(self.ends_with_namespace(id)) * flag::TEARDOWN;
        sighting.task.flags |= match task.life {
            Life::Running => self.habits(id),
            Life::Zombie => flag::ZOMBIE | teardown,
            _ => flag::EXITING | teardown,
        };
        sighting.task.flags |= match task.parent_exec_id.cmp(&self[task.parent].exec_id) {
            std::cmp::Ordering::Greater => flag::FOREIGN_BIRTH,
            std::cmp::Ordering::Less => flag::PREDATES_PARENT_EXEC,
            std::cmp::Ordering::Equal => 0,
        };
        let refusals = self.refusals(id).filter(|_| task.life < Life::Zombie);
        self.surroundings(id)
            .into_iter()
            .chain([Record::Sighting(sighting)])
            .chain(refusals)
            .collect()
    }

    fn habits(&self, id: Id) -> u32 {
        let task = &self[id];
        let habits = [
            (flag::IGNORES_HANGUP, task.ignores_hangup),
            (flag::FROZEN, self.frozen.contains_key(&task.group)),
            (flag::NAMED_AFTER_FILE, task.title.is_none()),
            (flag::GROUP_LEADER, task.process_group == id),
            (flag::GROUP_LOST_LEADER, self[task.process_group].life >= Life::Reaped),
            (flag::GROUP_IS_SESSION, task.process_group == task.session),
            (flag::ONLY_FORKED, task.exec_id == task.parent_exec_id),
        ];
        habits.into_iter().filter(|&(_, holds)| holds).map(|(flag, _)| flag).sum()
    }

    pub fn descriptors(&self) -> Vec<Descriptor> {
        let of = |&id: &Id| {
            self[id].files.iter().map(move |file| {
                self.with_counts(
                    file,
                    Descriptor {
                        header: self.header(kind::DESCRIPTOR, file.number),
                        holder: self[id].key,
                        inode: file.inode,
                        class: file.class,
                        peer: file.peer,
                        port: file.port,
                        ..Descriptor::default()
                    },
                )
            })
        };
        self.present.iter().flat_map(of).collect()
    }
}
