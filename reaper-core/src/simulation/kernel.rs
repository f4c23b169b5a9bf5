//! The kernel's state, and its rules for living processes. Those for the dying are in `exit`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use reaper_common::record::{Key, class};

use super::dice::Dice;
use super::truth::{File, Group, Habit, Id, Life, MICROSECOND, Namespace, SECOND, Task};
use crate::record::Record;

/// Small, so that PIDs are reused all the time.
const PID_MAX: u32 = 150;

/// What stays the same throughout one history.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The observer has `--cgroup /lab`.
    pub is_scoped: bool,
    /// The host is itself a PID namespace, as on kind.
    pub is_nested: bool,
    pub has_lazy_rcu: bool,
    pub loses_records: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Into {
    Same,
    New,
    NamespaceOf(Id),
}

/// Something that a process, or the kernel on its behalf, is going to do.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Exec(&'static str),
    Fork,
    Setsid,
    Migrate(Group),
    Exit(u32),
    /// A server's client leaves.
    HangUp,
    Notify,
    BeWaitedFor,
    Free,
}

pub struct Kernel {
    pub setting: Setting,
    pub dice: Dice,
    pub now: u64,
    /// What the daemons have used.
    pub cpu: u64,
    pub tasks: Vec<Task>,
    /// Those that hold a PID.
    pub present: BTreeSet<Id>,
    pub namespaces: Vec<Namespace>,
    pub host_init: Id,
    pub attached_at: Option<u64>,
    pub ring: VecDeque<Record<'static>>,
    /// The chance, in percent, that the next record is lost.
    pub loss: u64,
    pub lost: u64,
    pub lost_at: u64,
    pub pid_reuses: u64,
    /// Each `pids.max`.
    pub limits: BTreeMap<Group, u64>,
    /// By the group of the fork.
    pub refused: BTreeMap<Group, u64>,
    /// What the kernel programs last sent of those.
    pub refusals_sent: BTreeMap<Group, u64>,
    pub has_kill_mode_process: bool,
    /// Since when. Only snapshots show it: the processes there go on as before.
    pub frozen: BTreeMap<Group, u64>,
    pub traffic: super::traffic::Traffic,
    pub pid_max: u32,
    /// As in uninterruptible sleep, no signal ends these.
    pub unkillable: Vec<Id>,
    /// Of the daemon.
    pub restarts: u64,
    lost_before_attach: u64,
    /// Exits and waits can take long.
    pub is_erratic: bool,
    pub is_narrated: bool,
    agenda: BTreeMap<(u64, u64), (Id, Step)>,
    serial: u64,
}

impl Index<Id> for Kernel {
    type Output = Task;

    fn index(&self, id: Id) -> &Task {
        &self.tasks[id]
    }
}

impl IndexMut<Id> for Kernel {
    fn index_mut(&mut self, id: Id) -> &mut Task {
        &mut self.tasks[id]
    }
}

impl Kernel {
    pub fn boot(seed: u64, setting: Setting) -> Self {
        let init = Task {
            key: Key { started: SECOND, tgid: 1 },
            name: "systemd",
            arguments: &[],
            title: None,
            life: Life::Running,
            habit: Habit::WaitsForAll,
            creator: 0,
            parent: 0,
            parent_thread: 0,
            threads: vec![0],
            moves: Vec::new(),
            namespace: 0,
            numbers: vec![1],
            entered: false,
            group: Group::Elsewhere,
            migrated_at: 0,
            session: 0,
            setsid_at: Some(0),
            process_group: 0,
            is_subreaper: false,
            blocks_sigchld: false,
            ignores_hangup: false,
            ran_nohup: false,
            has_client: false,
            asked_at: None,
            effort: <_>::default(),
            on_sigterm: None,
            is_stuck: false,
            is_privileged: true,
            files: vec![File { number: 1, class: class::OTHER, inode: 1, ..File::default() }],
            exec_id: 1,
            parent_exec_id: 0,
            displaced_at: 0,
            status: 0,
            killer: None,
            doomed_at: 0,
            exited_at: 0,
            reaped_at: 0,
            went_with_namespace: false,
            fork_was_sent: false,
            exit_was_sent: false,
            fork_was_lost: false,
            free_named_parent: false,
        };
        let mut kernel = Self {
            setting,
            dice: Dice(seed),
            now: 2 * SECOND,
            cpu: 0,
            tasks: vec![init],
            present: [0].into(),
            namespaces: vec![Namespace {
                path: vec![0],
                init: 0,
                last_number: 1,
                is_closed: false,
            }],
            host_init: 0,
            attached_at: None,
            ring: VecDeque::new(),
            loss: 0,
            lost: 0,
            lost_at: 0,
            pid_reuses: 0,
            limits: BTreeMap::new(),
            refused: BTreeMap::new(),
            refusals_sent: BTreeMap::new(),
            has_kill_mode_process: false,
            frozen: BTreeMap::new(),
            traffic: <_>::default(),
            pid_max: PID_MAX,
            unkillable: Vec::new(),
            restarts: 0,
            lost_before_attach: 0,
            is_erratic: false,
            is_narrated: false,
            agenda: BTreeMap::new(),
            serial: 1,
        };
        if setting.is_nested {
            kernel.namespaces[0].last_number = 40;
            kernel.host_init = kernel.fork(0, Into::New).unwrap();
        }
        kernel
    }

    pub fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.is_narrated {
            println!("{:11.6} {what}", self.now as f64 / SECOND as f64);
        }
    }

    /// No two things happen at the same time.
    pub fn tick(&mut self) -> u64 {
        self.now += MICROSECOND;
        self.now
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, delay: u64, id: Id, step: Step) {
        let serial = self.next_serial();
        self.agenda.insert((self.now + delay, serial), (id, step));
    }

    /// The ring goes with the daemon.
    pub fn detach(&mut self) {
        self.attached_at = None;
        self.ring.clear();
        self.traffic.count_only(<_>::default());
        self.refusals_sent.clear();
        self.lost_before_attach = self.lost;
    }

    pub fn lost_since_attach(&self) -> u64 {
        self.lost - self.lost_before_attach
    }

    pub fn next_step_at(&self) -> Option<u64> {
        self.agenda.keys().next().map(|&(due, _)| due)
    }

    pub fn holder_of(&self, pid: u32) -> Option<Id> {
        self.present.iter().copied().find(|&id| pid != 0 && self.pid(id) == pid)
    }

    pub fn pick_living(&mut self) -> Id {
        let living: Vec<_> =
            self.present.iter().copied().filter(|&id| self[id].is_alive()).collect();
        self.dice.pick(&living)
    }

    pub fn tasks_in(&self, group: Group) -> u64 {
        let members = self.present.iter().filter(|&&id| self[id].group.is_within(group));
        members.map(|&id| self[id].threads.len() as u64).sum()
    }

    pub fn tightest(&self, group: Group) -> Option<(Group, u64)> {
        let limits = self.limits.iter().filter(|&(&limited, _)| group.is_within(limited));
        let room = |&(limited, max): &(Group, u64)| max as i64 - self.tasks_in(limited) as i64;
        limits.map(|(&limited, &max)| (limited, max)).min_by_key(room)
    }

    fn is_refused(&mut self, group: Group) -> bool {
        let is_full =
            self.tightest(group).is_some_and(|(limited, max)| self.tasks_in(limited) >= max);
        if is_full {
            *self.refused.entry(group).or_default() += 1;
        }
        is_full
    }

    pub fn run_for(&mut self, time: u64) {
        let until = self.now + time;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= until) {
            let ((due, _), (id, step)) = next.remove_entry();
            self.now = self.now.max(due);
            self.take(id, step);
        }
        self.now = self.now.max(until);
    }

    /// Does nothing if it is too late for that step.
    pub fn take(&mut self, id: Id, step: Step) {
        self.tick();
        self.narrate(format_args!("#{id} {step:?}, being {:?}", self[id].life));
        match (step, self[id].life) {
            (Step::Exec(name), Life::Running) => self.exec(id, name),
            (Step::Fork, Life::Running) => drop(self.fork(id, Into::Same)),
            (Step::Setsid, Life::Running) if self[id].session != id => {
                self[id].session = id;
                self[id].process_group = id;
                self[id].setsid_at = Some(self.now);
            }
            (Step::Migrate(group), Life::Running) if self[id].threads[0] == 0 => {
                self[id].group = group;
                self[id].migrated_at = self.now;
                self.on_attach(id);
            }
            (Step::Exit(status), Life::Running | Life::Doomed) => self.exit(id, status),
            (Step::HangUp, _) => self.hang_up(id),
            (Step::Notify, Life::Exiting) => self.notify(id),
            (Step::BeWaitedFor, Life::Zombie) => self.wait(id),
            (Step::Free, Life::Reaped) => {
                self.on_free(id);
                self[id].life = Life::Freed;
            }
            _ => {}
        }
    }

    pub fn id_of(&self, key: Key) -> Id {
        self.tasks.binary_search_by_key(&key, |task| task.key).expect("a key that never was")
    }

    pub fn children(&self, id: Id) -> Vec<Id> {
        self.present.iter().copied().filter(|&one| one != 0 && self[one].parent == id).collect()
    }

    /// Itself, its parent, and so on.
    pub fn upwards(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| (id != 0).then(|| self[id].parent))
    }

    /// Who forked it, who forked that, and so on.
    pub fn creators(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| (id != 0).then(|| self[id].creator)).skip(1)
    }

    pub fn is_within(&self, id: Id, namespace: usize) -> bool {
        self.namespaces[self[id].namespace].path.contains(&namespace)
    }

    pub fn fork(&mut self, parent: Id, into: Into) -> Option<Id> {
        let (id, own) = (self.tasks.len(), self[parent].namespace);
        let namespace = match into {
            Into::Same | Into::New => own,
            Into::NamespaceOf(other) if self.is_within(other, own) => self[other].namespace,
            Into::NamespaceOf(_) => return None,
        };
        let mut path = self.namespaces[namespace].path.clone();
        if self[parent].life != Life::Running || path.iter().any(|&n| self.namespaces[n].is_closed)
        {
            return None;
        }
        if self.is_refused(self[parent].group) {
            return None;
        }
        let numbers = path.iter().map(|&namespace| self.allocate(namespace));
        let mut numbers: Vec<_> = numbers.collect::<Option<_>>()?;
        let entered = namespace != own;
        if matches!(into, Into::New) {
            path.push(self.namespaces.len());
            numbers.push(1);
            let path = path.clone();
            self.namespaces.push(Namespace { path, init: id, last_number: 1, is_closed: false });
        }
        let child = Task {
            key: Key { started: self.tick(), tgid: numbers[0].into() },
            creator: parent,
            parent,
            parent_thread: self.dice.pick(&self.tasks[parent].threads),
            threads: vec![0],
            moves: Vec::new(),
            namespace: *path.last()?,
            numbers,
            entered,
            migrated_at: 0,
            setsid_at: None,
            is_subreaper: false,
            ran_nohup: false,
            has_client: false,
            asked_at: None,
            effort: <_>::default(),
            parent_exec_id: self[parent].exec_id,
            fork_was_sent: false,
            fork_was_lost: false,
            ..self[parent].clone()
        };
        self.narrate(format_args!("#{id} forked by #{parent} {into:?} {:?}", child.group));
        self.tasks.push(child);
        self.present.insert(id);
        self.wake(parent);
        self.on_fork(id);
        Some(id)
    }

    /// A number stays taken while a process has it as its PID or its session.
    fn allocate(&mut self, namespace: usize) -> Option<u32> {
        let Namespace { ref path, last_number, .. } = self.namespaces[namespace];
        let level = path.len() - 1;
        let has = |id: Id, number| {
            self[id].numbers.get(level) == Some(&number) && self.is_within(id, namespace)
        };
        let number = (last_number + 1..self.pid_max).chain(2..=last_number).find(|&number| {
            !self.present.iter().any(|&id| has(id, number) || has(self[id].session, number))
        })?;
        self.pid_reuses += u64::from(number <= last_number);
        self.namespaces[namespace].last_number = number;
        Some(number)
    }

    /// Whichever thread calls it becomes the leader, with every child.
    fn exec(&mut self, id: Id, name: &'static str) {
        if self.dice.pick(&self.tasks[id].threads) != 0 {
            self[id].displaced_at = self.now;
        }
        for child in self.children(id) {
            self[child].parent_thread = 0;
        }
        let task = &mut self[id];
        task.ran_nohup |= task.name == "nohup";
        task.name = name;
        task.title = None;
        task.threads = vec![0];
        task.exec_id += 1;
        self.on_exec(id);
    }

    pub fn start_thread(&mut self, id: Id) {
        let thread = self.next_serial() as u32;
        self[id].threads.push(thread);
    }

    /// Any but the last, and so perhaps the leader. Its children stay in the process.
    pub fn end_thread(&mut self, id: Id) {
        if self[id].threads.len() > 1 {
            let thread = self.dice.pick(&self.tasks[id].threads);
            self[id].threads.retain(|&one| one != thread);
            for child in self.children(id) {
                if self[child].parent_thread == thread {
                    self[child].parent_thread = self[id].threads[0];
                }
            }
        }
    }
}
