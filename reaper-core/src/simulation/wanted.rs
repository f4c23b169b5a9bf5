//! Trees that are meant to stay although their parent failed, and the truth about them.

use reaper_common::record::class;

use super::kernel::{Into, Kernel, Step};
use super::rules::ORPHAN_GRACE;
use super::truth::{File, Group, Id, Life, MILLISECOND, MINUTE, SECOND};
use crate::signal::SIGKILL;

pub const WAYS_TO_BE_WANTED: [&str; 3] =
    ["a nohup job", "a server with a client", "a process that its unit keeps"];
/// A request in the first half of a grace may come before the first look.
const SURELY_WATCHED_AFTER: u64 = ORPHAN_GRACE / 2 + SECOND;

impl Kernel {
    /// One random thing that bears on whether a tree may be ended.
    pub fn act_for_wanted_trees(&mut self) {
        let servers = self.servers();
        match self.dice.below(10) {
            0..2 => self.leave_a_nohup_job(),
            2..4 => self.leave_a_server(),
            4..9 if !servers.is_empty() => {
                let (server, client) = (self.dice.pick(&servers), self.pick_living());
                self.connect(client, server);
                let stay = self.dice.delay(&[MILLISECOND, MILLISECOND, 3 * MINUTE]);
                self.schedule(stay, server, Step::HangUp);
            }
            _ => {
                let group = self.dice.pick(&Group::ALL);
                if self.frozen.remove(&group).is_none() {
                    self.frozen.insert(group, self.now);
                }
            }
        }
    }

    fn servers(&self) -> Vec<Id> {
        let is_server = |&id: &Id| self[id].is_alive() && self[id].holds(class::LISTENER);
        self.present.iter().copied().filter(is_server).collect()
    }

    pub fn visit_servers(&mut self, stay: u64) {
        for server in self.servers() {
            let client = self.pick_living();
            self.connect(client, server);
            self.schedule(stay, server, Step::HangUp);
        }
    }

    /// Gives a child of a launcher that is about to fail.
    fn launch(&mut self) -> Option<Id> {
        let starter = self.pick_living().max(self.host_init);
        let launcher = self.spawn(starter, Into::Same)?;
        self.schedule(200 * MILLISECOND, launcher, Step::Exit(1 << 8));
        self.spawn(launcher, Into::Same)
    }

    fn leave_a_nohup_job(&mut self) {
        let Some(job) = self.launch() else { return };
        self[job].files = vec![File { number: 1, class: class::FILE, inode: 2, ..File::default() }];
        // Node undoes that.
        self[job].ignores_hangup = self.dice.percent(50);
        self.take(job, Step::Exec("nohup"));
        self.take(job, Step::Exec("worker"));
    }

    fn leave_a_server(&mut self) {
        let Some(server) = self.launch() else { return };
        self.open(server, class::LISTENER, None);
        self.script(server, &[Step::Setsid, Step::Exec("worker")]);
    }

    pub fn connect(&mut self, client: Id, server: Id) {
        let is_its_own = self.creators(client).chain(self.upwards(client)).any(|id| id == server);
        if is_its_own || self[server].has_client {
            return;
        }
        let (near, far) = (self.next_serial(), self.next_serial());
        let end =
            |class, inode, peer| File { number: 3 + inode as u32, class, inode, peer, port: 0 };
        self[server].files.push(end(class::UNIX_ACCEPTED, near, far));
        self[client].files.push(end(class::UNIX_CONNECTED, far, near));
        self[server].has_client = true;
        self.deliver(Some(client), server, class::LISTENER);
        if self.is_surely_a_request(client, server) {
            self.tasks[server].asked_at.get_or_insert(self.now);
        }
    }

    pub fn hang_up(&mut self, server: Id) {
        self[server].has_client = false;
        self[server].files.retain(|file| file.class != class::UNIX_ACCEPTED);
    }

    fn is_surely_a_request(&self, client: Id, server: Id) -> bool {
        let Some(orphaning) = self[server].moves.first() else { return false };
        let is_leftover_too =
            |id: Id| self[id].creator == self[server].creator && !self[id].moves.is_empty();
        let mut lineage = self.upwards(client).chain(self.creators(client));
        // Only this listener is as old as the process.
        let has_listened_from_birth = self[server].setsid_at.is_some()
            && self[server].files.iter().filter(|file| file.class == class::LISTENER).count() == 1
            && self[server].name == "worker";
        self.now > orphaning.at + SURELY_WATCHED_AFTER
            && has_listened_from_birth
            && !lineage.any(is_leftover_too)
    }

    /// Of an orphan whose parent failed. `as_of` is the latest moment that a daemon can know of.
    pub fn why_wanted(&self, id: Id, as_of: u64) -> Option<&'static str> {
        let task = &self[id];
        let parent = &self[task.moves.first()?.from];
        let holds = [
            task.ran_nohup && task.holds(class::FILE) && parent.status != SIGKILL,
            task.asked_at.is_some_and(|at| at < as_of),
            self.has_kill_mode_process && task.group == Group::Service,
        ];
        let is_abandoned = task.life == Life::Running && parent.status != 0;
        WAYS_TO_BE_WANTED
            .into_iter()
            .zip(holds)
            .find(|&(_, holds)| holds && is_abandoned)
            .map(|(reason, _)| reason)
    }
}
