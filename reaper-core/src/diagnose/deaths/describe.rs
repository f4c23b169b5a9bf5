//! Turns signals and deaths into what users read, while their senders' workloads are still known.

use std::sync::Arc;

use crate::diagnose::{Census, Model, Probed, origins};
use crate::lineage::{Adoption, Ending, Process, Sender, Signalled, Table};
use crate::report::{self, Death, DeathCause, KeptDeath, Origin, ParentDeath};
use crate::signal;
use crate::time::Calendar;
use crate::workload::{Workload, Workloads};

/// The parts of the model that can be read while a record is applied.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub table: &'a Table,
    pub workloads: &'a Workloads,
    pub census: &'a Census,
    pub probed: &'a Probed,
    pub calendar: Calendar,
}

impl Model {
    pub fn scene(&self) -> Scene<'_> {
        let Self { table, workloads, census, probed, calendar, .. } = self;
        Scene { table, workloads, census, probed, calendar: *calendar }
    }
}

/// `None` if it ended by itself, or by a signal of the kernel's own.
pub(super) fn cause_of(ending: &Ending) -> Option<DeathCause> {
    if ending.oom {
        return Some(DeathCause::Oom);
    }
    let sent = ending.signalled.as_ref()?;
    if sent.parent_death.is_some() {
        return Some(DeathCause::ParentDeath);
    }
    sent.sender.as_ref().map(|_| DeathCause::Signal)
}

impl Scene<'_> {
    pub fn signal(self, sent: &Signalled, times: u32) -> report::Signal {
        report::Signal {
            signal: signal::name(sent.number),
            reception: sent.reception,
            sender: sent.caller().map(|sender| self.sender(sender)),
            parent_death: ParentDeath::of(sent),
            sent: self.calendar.rfc3339(sent.at),
            times,
        }
    }

    pub fn signals(self, process: &Process) -> Vec<report::Signal> {
        process.signals().iter().map(|one| self.signal(&one.latest, one.times)).collect()
    }

    fn sender(self, sender: &Sender) -> report::Sender {
        let workload = sender.workload.and_then(|id| self.workloads.get(id));
        // A container has its own names for users.
        let is_contained = workload.is_some_and(|one| !one.has_the_hosts_users())
            || sender.process.pid != sender.process.ns_pid;
        let user = match sender.uid {
            0 => Some("root".into()),
            _ if is_contained => None,
            uid => self.workloads.user(uid).name,
        };
        report::Sender {
            process: sender.process.clone(),
            uid: sender.uid,
            user,
            cgroup: workload.map(|workload| workload.cgroup.clone()),
            workload: workload.map(Workload::label),
            lineage: owned(&sender.lineage),
            entered: sender.is_entered,
        }
    }

    /// Of a process that somebody or something has ended, whether the history keeps that or not.
    pub fn death_of(self, process: &Process) -> Option<KeptDeath> {
        let ending = process.ending.as_ref()?;
        self.death(process, ending, cause_of(ending)?)
    }

    pub(super) fn death(
        self,
        process: &Process,
        ending: &Ending,
        cause: DeathCause,
    ) -> Option<KeptDeath> {
        let workload = self.workloads.get(process.workload()?)?;
        let time = self.calendar.rfc3339(ending.at);
        Some(KeptDeath {
            first_time: time.clone(),
            time,
            process: process.into(),
            started: self.calendar.rfc3339(process.started()),
            cgroup: workload.cgroup.clone(),
            workload: workload.label(),
            lineage: owned(&self.table.lineage_in_workload(process)),
            cause,
            death: Death::from(ending),
            signals: self.signals(process),
            count: 1,
            is_mixed: false,
        })
    }

    pub(super) fn origin(self, process: &Process, adoption: Option<&Adoption>) -> Origin {
        origins::describe(self.table, self.census, process, adoption, 1)
    }
}

fn owned(names: &[Arc<str>]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
