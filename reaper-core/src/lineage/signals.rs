//! The signals that a process has had, and who sent each.

use std::sync::Arc;
use std::time::Duration;

use reaper_common::record::{Key, Signal, signal_flag};
use serde::{Deserialize, Serialize};

use super::{Listener, Process, Table, Transition, WorkloadId};
use crate::ids::{ProcessRef, StoredKey};
use crate::labelled::labelled;
use crate::program::{Program, Role, known};
use crate::signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM, means_stop};
use crate::time::Moment;

/// An exit this soon after a request to end is taken as its answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// Past this, the oldest goes. Repeats take no room.
const MAX_LOGGED: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Signalled {
    pub number: u32,
    pub at: Moment,
    pub reception: Reception,
    /// `None` for the kernel. Of a parent-death signal it is the parent, which called nothing.
    pub sender: Option<Sender>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_death: Option<Ended>,
}

labelled!(
    /// What the kernel did with a signal.
    Reception {
        /// There is no handler. It has its usual effect, unless the process blocks or waits for it.
        Delivered = "delivered",
        Handled = "handled",
        Ignored = "ignored",
        /// The process is a PID 1 with no handler for it.
        Dropped = "dropped",
    }
);

/// What has ended, to cause a parent-death signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ended {
    Parent,
    ForkingThread,
}

/// As it was when it sent the signal. Most senders are gone a moment later.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sender {
    key: StoredKey,
    pub process: ProcessRef,
    pub uid: u32,
    /// `None` outside `--cgroup`.
    pub workload: Option<WorkloadId>,
    pub lineage: Vec<Arc<str>>,
    /// It comes from a probe or an exec session.
    pub is_entered: bool,
    pub calling: Calling,
}

/// What a sender does for a living.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Calling {
    /// A container runtime or a service manager, whose job it is to stop workloads.
    Manager,
    /// A person's shell, a tool for killing, or a scheduled job.
    Operator,
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SignalLog {
    /// The oldest first.
    pub entries: Vec<Received>,
    pub has_lost_older: bool,
}

/// A signal, with its repeats from senders of one name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Received {
    pub latest: Arc<Signalled>,
    pub first_at: Moment,
    pub times: u32,
}

impl Sender {
    pub fn key(&self) -> Key {
        self.key.into()
    }
}

impl Signalled {
    /// The process that called kill.
    pub fn caller(&self) -> Option<&Sender> {
        self.sender.as_ref().filter(|_| self.parent_death.is_none())
    }

    pub fn has_arrived(&self) -> bool {
        matches!(self.reception, Reception::Delivered | Reception::Handled)
    }

    fn is_repeated_by(&self, later: &Self) -> bool {
        let likeness = |one: &Self| {
            let sender = one.sender.as_ref();
            let sender = sender.map(|it| (it.lineage.clone(), it.workload, it.uid));
            (one.number, one.reception, one.parent_death, sender)
        };
        likeness(self) == likeness(later)
    }
}

impl SignalLog {
    fn add(&mut self, sent: Arc<Signalled>) {
        if let Some(last) = self.entries.last_mut().filter(|it| it.latest.is_repeated_by(&sent)) {
            last.latest = sent;
            last.times = last.times.saturating_add(1);
            return;
        }
        if self.entries.len() >= MAX_LOGGED {
            self.entries.remove(0);
            self.has_lost_older = true;
        }
        self.entries.reserve_exact(1);
        self.entries.push(Received { first_at: sent.at, latest: sent, times: 1 });
    }

    fn last_arrival(&self) -> Option<&Arc<Signalled>> {
        self.entries.iter().map(|entry| &entry.latest).rfind(|sent| sent.has_arrived())
    }

    /// The signal that killed it, or that asked it to end shortly before it did.
    pub(super) fn cause_of_end(&self, fatal: Option<u32>, at: Moment) -> Option<Arc<Signalled>> {
        let last = self.last_arrival()?;
        let is_cause = match fatal {
            Some(fatal) => last.number == fatal,
            None => {
                matches!(last.number, SIGHUP | SIGINT | SIGTERM) && at - last.at < ANSWER_WITHIN
            }
        };
        is_cause.then(|| last.clone())
    }
}

impl Table {
    pub(super) fn signal(&mut self, record: &Signal, listener: &mut impl Listener) {
        let (number, at) = (record.header.value, Moment(record.header.time));
        let Some(target) = self.get(record.target) else { return };
        let has = |flag| record.flags & flag != 0;
        let sent = Arc::new(Signalled {
            number,
            at,
            reception: reception(record.flags, target),
            sender: self.sender(record, listener),
            parent_death: has(signal_flag::PARENT_DEATH).then_some(
                if has(signal_flag::ONLY_THREAD) { Ended::ForkingThread } else { Ended::Parent },
            ),
        });
        let last = target.signals.as_ref().and_then(|log| log.last_arrival());
        // A handler that tidies up and raises the signal again is not who sent it.
        let is_echo = record.sender.key == record.target
            && last.is_some_and(|last| last.number == number && at - last.at < ANSWER_WITHIN);
        let is_too_late = last.is_some_and(|last| last.number == SIGKILL)
            || target.ending.as_ref().is_some_and(|ending| ending.witnessed);
        let transition = Transition::Signal { sent: &sent, pending: record.pending };
        listener.notify(self, target, at, transition);
        let Some(target) = self.get_mut(record.target) else { return };
        if number == SIGHUP || means_stop(number) {
            target.last_request_to_end = number as u8;
        }
        if !is_echo && !is_too_late {
            target.signals.get_or_insert_default().add(sent);
        }
    }

    fn sender(&self, record: &Signal, listener: &impl Listener) -> Option<Sender> {
        let (task, uid) = (&record.sender, record.sender_uid);
        if task.key == Key::default() {
            return None;
        }
        let known = self.get(task.key).filter(|one| !one.is_outside() || one.comm == task.comm);
        // One beyond `--cgroup` can be gone before its command line is read.
        let known = known.filter(|one| !(one.is_outside() && one.is_unread()));
        let Some(known) = known else {
            let name = Program::unreadable(&task.comm).name;
            // Only its name is known. Inside a container, that is the container's own to choose.
            let is_manager = task.pid == task.ns_pid || task.pid == 0;
            let calling = match Role::of(&name) {
                Role::Runtime | Role::ServiceManager if is_manager => Calling::Manager,
                _ if known::is_killing_tool(&name) => Calling::Operator,
                _ => Calling::Other,
            };
            return Some(Sender {
                key: task.key.into(),
                lineage: vec![name.clone()],
                process: ProcessRef { pid: task.pid, ns_pid: task.ns_pid, name },
                uid,
                workload: None,
                is_entered: false,
                calling,
            });
        };
        let oldest = known.workload().and_then(|workload| listener.oldest_process(workload));
        Some(Sender {
            key: task.key.into(),
            process: known.into(),
            uid,
            workload: known.workload(),
            lineage: self.lineage_in_workload(known),
            is_entered: self.comes_from_entered(known, oldest),
            calling: self.calling_of(known),
        })
    }

    fn calling_of(&self, sender: &Process) -> Calling {
        let is_service_manager =
            sender.role() == Role::ServiceManager && sender.is_init_or_subreaper();
        if sender.is_proven_runtime() || is_service_manager {
            return Calling::Manager;
        }
        let is_operator = sender.is_interactive_shell()
            || known::is_killing_tool(sender.name())
            || self.named_ancestors(sender).any(|(_, name)| known::is_scheduler(name));
        if is_operator { Calling::Operator } else { Calling::Other }
    }
}

fn reception(flags: u32, target: &Process) -> Reception {
    if flags & signal_flag::HAS_HANDLER != 0 {
        return Reception::Handled;
    }
    if flags & signal_flag::DROPPED == 0 {
        return Reception::Delivered;
    }
    let has_chosen = flags & signal_flag::SET_TO_IGNORE != 0;
    if target.is_init() && !has_chosen { Reception::Dropped } else { Reception::Ignored }
}
