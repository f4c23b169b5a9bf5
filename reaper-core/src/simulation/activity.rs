//! What the simulated programs get up to.

use reaper_common::record::class;

use super::kernel::{Into, Kernel, Step};
use super::truth::{File, Group, Habit, IGNORED, Id, Life, MICROSECOND, MILLISECOND, SECOND};
use crate::signal::{SIGKILL, SIGTERM};

const NAMES: [&str; 9] =
    ["make", "make", "worker", "worker", "chrome", "chrome", "tini", "runc", IGNORED];
const HABITS: [Habit; 6] = [
    Habit::WaitsForAll,
    Habit::WaitsForAll,
    Habit::WaitsForAll,
    Habit::WaitsForItsOwn,
    Habit::NeverWaits,
    Habit::IgnoresSigchld,
];
const SOON: [u64; 3] = [100 * MICROSECOND, 3 * MILLISECOND, 12 * MILLISECOND];
const CROWD: usize = 45;

impl Kernel {
    /// One random thing. The young act most, so that events pile up on the same few processes.
    pub fn act(&mut self) {
        let running = self.present.iter().copied().filter(|&id| self[id].life == Life::Running);
        let running: Vec<_> = running.filter(|&id| id > self.host_init).collect();
        if running.len() < 4 {
            return self.start_service();
        }
        let pool = self.dice.pick(&[3, 8, running.len()]).min(running.len());
        let (id, other) =
            (self.dice.pick(&running[running.len() - pool..]), self.dice.pick(&running));
        let first = if self.present.len() > CROWD { 50 } else { 0 };
        match first + self.dice.below(100 - first) {
            0..28 => self.start_child(id),
            28..32 => self.daemonise(id),
            32 => (0..6).for_each(|_| self.daemonise(other)),
            33..36 => self.start_service(),
            36..40 => self.run_runtime(Into::New),
            40..45 => self.run_runtime(Into::NamespaceOf(other)),
            45..47 => drop(self.fork(id, Into::New)),
            47..50 => drop(self.fork(id, Into::NamespaceOf(other))),
            50..64 => {
                let status = self.dice.pick(&[0, 0, 1 << 8]);
                self.take(id, Step::Exit(status));
            }
            64..74 => {
                let sender = Some(other).filter(|&one| self.is_within(id, self[one].namespace));
                let signal = self.dice.pick(&[SIGKILL, SIGTERM]);
                self.kill(id, signal, sender);
            }
            74..79 => {
                let name = self.dice.pick(&NAMES);
                self.take(id, Step::Exec(name));
            }
            79..82 => self.take(id, Step::Setsid),
            82..86 => self[id].is_subreaper = true,
            86..90 => self.start_thread(id),
            90..93 => self.end_thread(id),
            93..97 => {
                let group = self.dice.pick(&Group::ALL);
                let group = self.dice.pick(&[group, Group::Elsewhere]);
                self.take(id, Step::Migrate(group));
            }
            97 => self[id].ignores_hangup = true,
            98 => drop(self.open(id, class::LISTENER, None)),
            _ => {
                for child in self.children(other) {
                    if self[child].life == Life::Zombie {
                        self.release(child);
                    }
                }
            }
        }
    }

    /// Each step comes a little after the one before.
    pub(super) fn script(&mut self, id: Id, steps: &[Step]) {
        let mut delay = 0;
        for &step in steps {
            delay += self.dice.delay(&SOON);
            self.schedule(delay, id, step);
        }
    }

    pub(super) fn open(&mut self, id: Id, class: u8, inode: Option<u64>) -> u64 {
        let (inode, number) = (inode.unwrap_or_else(|| self.next_serial()), self.next_serial());
        self[id].files.push(File { number: 3 + number as u32, class, inode, ..File::default() });
        inode
    }

    pub fn pipe_output(&mut self, writer: Id, reader: Id) {
        let inode = self.open(reader, class::PIPE_READ, None);
        self[writer].files[0] =
            File { number: 1, class: class::PIPE_WRITE, inode, ..File::default() };
    }

    /// With a habit of its own, and only the standard descriptors.
    pub(super) fn spawn(&mut self, parent: Id, into: Into) -> Option<Id> {
        let child = self.fork(parent, into)?;
        self[child].habit = self.dice.pick(&HABITS);
        self[child].files.truncate(1);
        let ignore: fn(&mut Self, Id) = |_, _| ();
        self[child].on_sigterm =
            self.dice.pick(&[None, None, Some(ignore), Some(Self::start_child)]);
        Some(child)
    }

    fn start_child(&mut self, parent: Id) {
        let Some(child) = self.spawn(parent, Into::Same) else { return };
        if self.dice.percent(25) {
            self.pipe_output(child, parent);
        }
        let name = self.dice.pick(&NAMES);
        if self.dice.percent(70) {
            self.script(child, &[Step::Exec(name)]);
        }
        if self.dice.percent(40) {
            let life = self.dice.delay(&[MILLISECOND, 30 * MILLISECOND, SECOND]);
            self.schedule(life, child, Step::Exit(0));
        }
    }

    /// A double fork. Some daemons keep a pipe to their starter, as crash handlers do.
    fn daemonise(&mut self, starter: Id) {
        let Some(middle) = self.spawn(starter, Into::Same) else { return };
        let Some(daemon) = self.spawn(middle, Into::Same) else { return };
        if self.dice.percent(15) {
            let inode = self.open(starter, class::PIPE_WRITE, None);
            self.open(daemon, class::PIPE_READ, Some(inode));
        }
        self.script(middle, &[Step::Exit(0)]);
        self.script(daemon, &[Step::Setsid, Step::Exec("worker")]);
    }

    fn start_service(&mut self) {
        let Some(main) = self.spawn(self.host_init, Into::Same) else { return };
        let group = self.dice.pick(&[Group::Service, Group::Jobs]);
        self.take(main, Step::Migrate(group));
        self.take(main, Step::Exec("make"));
    }

    /// A shim runs runc, which starts a container or enters one, and exits.
    fn run_runtime(&mut self, into: Into) {
        let group = match into {
            Into::NamespaceOf(other) if self[other].level() == self[self.host_init].level() => {
                return;
            }
            Into::NamespaceOf(other) => self[other].group,
            _ => Group::Container(self.dice.below(3) as u8),
        };
        let Some(runc) = self.shim().and_then(|shim| self.fork(shim, Into::Same)) else { return };
        self.take(runc, Step::Exec("runc"));
        if let Some(inside) = self.spawn(runc, into) {
            let name = self.dice.pick(&["tini", "make", "worker"]);
            self.take(inside, Step::Migrate(group));
            self.script(inside, &[Step::Setsid, Step::Exec(name)]);
        }
        self.script(runc, &[Step::Exit(0)]);
    }

    fn shim(&mut self) -> Option<Id> {
        let is_shim = |&id: &Id| self[id].name == "containerd-shim" && self[id].is_subreaper;
        if let Some(shim) = self.present.iter().copied().rfind(is_shim) {
            return Some(shim);
        }
        let shim = self.fork(self.host_init, Into::Same)?;
        let group = self.dice.pick(&[Group::Runtime, Group::Elsewhere]);
        self.take(shim, Step::Migrate(group));
        self.take(shim, Step::Exec("containerd-shim"));
        self[shim].is_subreaper = true;
        self.start_thread(shim);
        Some(shim)
    }
}
