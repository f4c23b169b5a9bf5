//! `stop-ignored`: a container is asked to stop, does not, and is killed.
//!
//! Knowing which containers are stopping also tells which deaths are only a part of that.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Incident, Scene};
use crate::diagnose::Model;
use crate::finding::{Leak, Response, StopIgnored, Wrapper};
use crate::ids::{Key, WorkloadId, WorkloadKind};
use crate::lineage::{Calling, Ending, Process, Reception, Signalled, Table};
use crate::program::known::is_placeholder;
use crate::report::{Evidence, KeptDeath, Severity};
use crate::signal::{self, SIGHUP, SIGKILL, means_stop};
use crate::time::Moment;

/// A SIGKILL that comes sooner was meant from the start. Runtimes count in whole seconds.
const SHORTEST_GRACE: Duration = Duration::from_millis(900);
const LONGEST_GRACE: Duration = Duration::from_secs(3900);
/// After a signal that many programs take as a request to reload, or to open their logs again.
const LONGEST_GRACE_IN_DOUBT: Duration = Duration::from_secs(125);
/// The same signal again within this time belongs to the same stop.
const REPEAT_WITHIN: Duration = Duration::from_secs(60);
/// A death is a part of the stop if the container ends this soon after it.
const HELD_FOR: Duration = Duration::from_secs(60);
const MAX_HELD: usize = 256;
/// A wrapper that is no shell starts its server this soon after its own start.
const SERVER_STARTS_WITHIN: Duration = Duration::from_secs(30);
/// How many times the signal is followed from parent to child, and among how many children.
const MAX_HANDOVERS: usize = 8;
const MAX_CHILDREN: usize = 1024;

#[derive(Default)]
pub(super) struct Stops(FxHashMap<WorkloadId, Stop>);

pub(super) struct Stop {
    /// The container's first process.
    main: Key,
    number: u32,
    reception: Reception,
    calling: Calling,
    asked_at: Moment,
    last_asked_at: Moment,
    /// Those that have started a program since, which may be how they stop their children.
    active: Vec<Key>,
    has_gap: bool,
    /// Deaths that are kept only if the container does not end after all.
    held: Vec<(KeptDeath, Moment)>,
    /// Made at the SIGKILL, while the container's processes are still there.
    verdict: Option<Box<Incident>>,
}

impl Stops {
    pub fn note_signal(
        &mut self,
        scene: Scene<'_>,
        workload: WorkloadId,
        target: &Process,
        sent: &Signalled,
        pending: u64,
    ) {
        let Some(sender) = sent.caller().filter(|one| one.workload != Some(workload)) else {
            return;
        };
        // In a shared PID namespace no container has a PID 1, and a sidecar can signal the others.
        let is_main = match target.is_init() {
            true => target.pid != 1,
            false => {
                sender.calling == Calling::Manager
                    && target.is_in(WorkloadKind::Container)
                    && scene.census.oldest_beside(target) == Some(target.key)
            }
        };
        if !is_main {
            return;
        }
        let earlier = self.0.get_mut(&workload);
        match earlier.filter(|stop| stop.main == target.key && stop.is_under_way(sent.at)) {
            Some(stop) if sent.number == SIGKILL => {
                if stop.verdict.is_none() && sent.at - stop.asked_at >= SHORTEST_GRACE {
                    stop.verdict =
                        Some(Box::new(stop.judge(scene, workload, target, sent.at, pending)));
                }
            }
            None if sent.number == SIGKILL => {}
            Some(stop) if stop.goes_on_with(sent) => stop.last_asked_at = sent.at,
            _ => {
                let held = self.0.remove(&workload).map(|stop| stop.held).unwrap_or_default();
                let stop = Stop {
                    main: target.key,
                    number: sent.number,
                    reception: sent.reception,
                    calling: sender.calling,
                    asked_at: sent.at,
                    last_asked_at: sent.at,
                    active: Vec::new(),
                    has_gap: false,
                    held,
                    verdict: None,
                };
                self.0.insert(workload, stop);
            }
        }
    }

    pub fn note_exec(&mut self, workload: WorkloadId, process: &Process) {
        if let Some(stop) = self.0.get_mut(&workload)
            && process.started() > stop.asked_at
            && !is_placeholder(process.name())
            && stop.active.len() < MAX_HANDOVERS * 8
            && !stop.active.contains(&process.parent)
        {
            stop.active.push(process.parent);
        }
    }

    pub fn note_gap(&mut self) {
        self.0.values_mut().for_each(|stop| stop.has_gap = true);
    }

    /// The stop that ends with this process.
    pub fn take_if_of(&mut self, workload: WorkloadId, process: &Process) -> Option<Stop> {
        self.0.get(&workload).filter(|stop| stop.main == process.key)?;
        self.0.remove(&workload)
    }

    /// Gives the death back unless its container may be stopping.
    pub fn hold(
        &mut self,
        workload: WorkloadId,
        death: KeptDeath,
        at: Moment,
    ) -> Option<KeptDeath> {
        let Some(stop) = self.0.get_mut(&workload).filter(|stop| stop.is_under_way(at)) else {
            return Some(death);
        };
        if stop.held.len() < MAX_HELD {
            stop.held.push((death, at));
            return None;
        }
        Some(death).filter(|_| !means_stop(stop.number))
    }

    pub fn is_holding(&self) -> bool {
        self.0.values().any(|stop| !stop.held.is_empty())
    }

    /// The deaths that their containers have outlived.
    pub fn release(&mut self, model: &Model) -> Vec<(WorkloadId, KeptDeath, Moment)> {
        let (now, mut released) = (model.now, Vec::new());
        self.0.retain(|&workload, stop| {
            let due = stop.held.extract_if(.., |(_, at)| now - *at >= HELD_FOR);
            released.extend(due.map(|(death, at)| (workload, death, at)));
            let is_there = model.table.get(stop.main).is_some_and(Process::is_watched);
            is_there && (stop.is_under_way(now) || !stop.held.is_empty())
        });
        released
    }
}

impl Stop {
    fn is_under_way(&self, now: Moment) -> bool {
        let longest = if means_stop(self.number) { LONGEST_GRACE } else { LONGEST_GRACE_IN_DOUBT };
        now - self.last_asked_at <= longest
    }

    fn goes_on_with(&self, sent: &Signalled) -> bool {
        let is_no_news =
            sent.number == self.number || (means_stop(self.number) && !means_stop(sent.number));
        is_no_news && sent.at - self.last_asked_at < REPEAT_WITHIN
    }

    /// A person or a sweeper who signals a container's PID 1 goes behind its runtime's back.
    pub fn is_ordinary(&self, now: Moment) -> bool {
        self.is_under_way(now) && self.calling != Calling::Operator
    }

    pub fn verdict_after(self, ending: &Ending) -> Option<Incident> {
        let was_killed = ending.fatal_signal() == Some(SIGKILL) && !ending.oom;
        self.verdict.filter(|_| was_killed).map(|verdict| *verdict)
    }

    fn judge(
        &self,
        scene: Scene<'_>,
        workload: WorkloadId,
        main: &Process,
        now: Moment,
        pending: u64,
    ) -> Incident {
        let is_pending = self.number.checked_sub(1).and_then(|bit| pending.checked_shr(bit));
        let (last, response) = match self.reception {
            Reception::Dropped => (main, Response::NoHandler),
            Reception::Ignored => (main, Response::Ignores),
            _ if is_pending.is_some_and(|bits| bits & 1 == 1) => (main, Response::NeverTaken),
            _ => self.follow(scene.table, main),
        };
        let servers: Vec<_> = self.servers_of(scene.table, last).collect();
        let is_shell = last.program.runs_in_shell || last.program.is_shell();
        let was_idle = servers.is_empty()
            && (is_placeholder(last.name())
                || (is_shell && response != Response::Handles && !self.active.contains(&last.key)));
        let server = servers.first().copied().filter(|first| {
            let has_acted = self.has_gap
                || self.active.contains(&last.key)
                || servers.iter().any(|server| self.reception_by(server).is_some());
            let is_launcher = servers.len() == 1
                && first.name() != last.name()
                && first.started() - last.started() < SERVER_STARTS_WITHIN;
            (is_shell || is_launcher) && !(response == Response::Handles && has_acted)
        });
        let wrapper = server.map(|server| Wrapper {
            server: server.into(),
            children: servers.len(),
            is_shell,
        });
        // SIGHUP is far more often a reload than a stop.
        let is_doubtful = self.number == SIGHUP && response == Response::Handles;
        Incident {
            workload,
            leak: Leak::StopIgnored(StopIgnored {
                signal: signal::name(self.number),
                waited: now - self.asked_at,
                response,
                wrapper,
                was_idle,
                runtime: None,
            }),
            severity: if was_idle || is_doubtful { Severity::Info } else { Severity::Warning },
            evidence: if is_doubtful { Evidence::Guessed } else { Evidence::Witnessed },
            culprit: (main.key, main.into()),
            at_fault: last.into(),
            origin: scene.origin(server.unwrap_or(last), None),
            pid: main.pid,
        }
    }

    /// The last process that the signal was passed on to. A server that tells its workers is that
    /// one itself.
    fn follow<'a>(&self, table: &'a Table, main: &'a Process) -> (&'a Process, Response) {
        let mut last = main;
        for _ in 0..MAX_HANDOVERS {
            let mut servers = self.servers_of(table, last).filter(|one| one.name() != last.name());
            match servers.find_map(|one| Some((one, self.reception_by(one)?))) {
                Some((child, Reception::Handled | Reception::Delivered)) => last = child,
                Some((child, _)) => return (child, Response::Ignores),
                None => break,
            }
        }
        (last, Response::Handles)
    }

    /// Its own children that do some work, and ran all through the stop. The oldest first.
    fn servers_of<'a>(
        &self,
        table: &'a Table,
        parent: &'a Process,
    ) -> impl Iterator<Item = &'a Process> + use<'a> {
        let asked_at = self.asked_at;
        let is_server = move |one: &&Process| {
            let has_lasted =
                one.ending.as_ref().is_none_or(|end| end.fatal_signal() == Some(SIGKILL));
            has_lasted
                && one.adoption.is_none()
                && one.started() < asked_at
                && !is_placeholder(one.name())
        };
        table.children(parent).take(MAX_CHILDREN).filter(is_server)
    }

    /// Of the first signal that it has had since the stop began.
    fn reception_by(&self, process: &Process) -> Option<Reception> {
        let mut signals = process.signals().iter().map(|one| &one.latest);
        signals
            .find(|one| one.at >= self.asked_at && one.number != SIGKILL)
            .map(|one| one.reception)
    }
}
