//! The command's parent and the job's subreaper. It decides when the job is over.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reaper_core::program::known::KEEPER;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{getpid, set_child_subreaper, setsid};

use super::children::{self, Remaining};
use super::inherited::{self, Inherited};
use super::link::{Link, Message, Source};
use super::output::Output;
use super::process::Identity;
use super::relay::Relay;
use super::report::{Ending, Report, ReportFile};
use super::signals::{self, SignalQueue, SignalSet};
use super::starvation::Starvation;
use super::sweep::sweep;
use super::tree::{Look, Tree};
use super::{Job, errand, launch, leave_working_directory};

const FIRST_LOOK_AFTER: Duration = Duration::from_millis(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A large tree is looked at less often, so that looking takes a hundredth of the time at most.
const PAUSE_PER_LOOK_TIME: u32 = 100;
const LONGEST_LOOK_INTERVAL: Duration = Duration::from_secs(5);
/// A look only serves the report, so it gives way to signals when the job takes all the CPU.
const LONGEST_STARVED_LOOK: Duration = Duration::from_millis(200);
/// systemd signals a unit's main process first, and then every other.
const REACHES_ALL_WITHIN: Duration = Duration::from_millis(100);

/// What the keeper takes along from the front.
pub struct Handover {
    pub inherited: Inherited,
    pub queue: SignalQueue,
    pub link: Link,
    /// A pidfd.
    pub front: OwnedFd,
    /// A pidfd of the front's parent, if the job ends with that.
    pub parent: Option<OwnedFd>,
    pub report_file: Option<ReportFile>,
}

pub fn run(job: &Job, output: &Output, handover: Handover) -> Result<u8> {
    let Handover { inherited, queue, link, front, parent, report_file } = handover;
    let _ = rustix::thread::set_name(KEEPER);
    set_child_subreaper(Some(getpid())).context("cannot become a subreaper")?;
    let (command, gate) = launch::start_held(&job.command, &inherited)?;
    inherited::release_descriptors();
    leave_working_directory();
    let identity =
        Identity::of_pidfd(&command.pidfd).context("cannot find the command in /proc")?;
    let tree = Tree::new(job, Identity::own()?, Some(identity));
    let relay = Relay::new(command);
    // A new group would escape a group kill too. But in the same session it would change whether
    // the kernel counts the caller's group as orphaned, and with that how job control treats it.
    setsid().context("cannot start a session")?;
    errand::begin();
    gate.open();

    let mut keeper = Keeper {
        job,
        queue,
        link,
        front,
        parent,
        own_signals: <_>::default(),
        relay,
        tree,
        next_look: Instant::now() + FIRST_LOOK_AFTER,
        look_interval: FIRST_LOOK_AFTER,
        command_status: None,
        command_is_stopped: false,
        asked_to_end: None,
    };
    let ending = keeper.await_command();
    keeper.relay.dismiss_witness();
    keeper.resume_front();
    if ending == Ending::Exited {
        keeper.await_leftovers();
    }
    let Keeper { mut tree, mut command_status, relay, .. } = keeper;
    let leftovers = sweep(&mut tree, output, job.term_grace, |pid, status| {
        if pid == relay.command.pid && command_status.is_none() {
            command_status = children::exit_status(status);
        }
    });
    let report = Report { command: tree.command_name(), ending, command_status, leftovers };
    Ok(report.deliver(job, report_file))
}

struct Keeper<'a> {
    job: &'a Job,
    queue: SignalQueue,
    link: Link,
    front: OwnedFd,
    parent: Option<OwnedFd>,
    /// When the keeper itself last got each signal from outside the job.
    own_signals: FxHashMap<i32, Instant>,
    relay: Relay,
    tree: Tree,
    next_look: Instant,
    look_interval: Duration,
    command_status: Option<u8>,
    command_is_stopped: bool,
    /// The first such signal, and when the time that it leaves runs out.
    asked_to_end: Option<(i32, Instant)>,
}

impl Keeper<'_> {
    fn await_command(&mut self) -> Ending {
        let timeout_at = self.job.timeout.map(|timeout| Instant::now() + timeout);
        loop {
            while let Some((signal, source)) = self.next_signal() {
                self.pass_on(signal, source);
            }
            let remaining = self.collect();
            let now = Instant::now();
            // First, since a job that starves the keeper can run far past its time and then exit.
            if timeout_at.is_some_and(|at| now >= at) {
                return Ending::TimedOut;
            } else if self.command_status.is_some() {
                return Ending::Exited;
            } else if self.link.is_closed() {
                return Ending::FrontKilled;
            } else if self.has_lost_parent() {
                return Ending::ParentEnded;
            } else if let Some((signal, _)) = self.asked_to_end.filter(|&(_, at)| now >= at) {
                if signal == libc::SIGTERM {
                    self.relay.send(libc::SIGKILL);
                }
                return Ending::Overdue { signal };
            }
            let overdue_at = self.asked_to_end.map(|(_, at)| at);
            let deadline = timeout_at.into_iter().chain(overdue_at).min();
            self.look_if_due(deadline);
            self.wait(remaining, deadline);
        }
    }

    /// Gives them their grace. A signal, even Ctrl-C, cuts a long one to `--term-grace`.
    fn await_leftovers(&mut self) {
        let mut deadline = Instant::now() + self.job.grace;
        (self.next_look, self.look_interval) = (Instant::now(), FIRST_LOOK_AFTER);
        let mut is_hurried = self.asked_to_end.is_some();
        loop {
            while let Some((signal, _)) = self.next_signal() {
                is_hurried |= asks_to_end(signal);
            }
            if self.has_lost_parent() {
                self.parent = None;
                is_hurried = true;
            }
            if is_hurried || self.link.is_closed() {
                deadline = deadline.min(Instant::now() + self.job.term_grace);
            }
            let remaining = self.collect();
            if remaining == Remaining::None
                || Instant::now() >= deadline
                || self.look_if_due(Some(deadline))
            {
                return;
            }
            self.wait(remaining, Some(deadline));
        }
    }

    /// From the front, or from a command that signals its parent.
    fn next_signal(&mut self) -> Option<(i32, Source)> {
        if let Some(Message::Signalled { signal, source }) = self.link.receive() {
            return Some((signal, source));
        }
        let command = self.relay.command.pid.as_raw_pid();
        while let Some(received) = self.queue.take() {
            if received.sender != command {
                self.own_signals.insert(received.signal, Instant::now());
            } else if asks_to_end(received.signal) {
                return Some((received.signal, Source::Other));
            }
        }
        None
    }

    fn pass_on(&mut self, signal: i32, source: Source) {
        if self.job.is_service && source == Source::Parent && self.has_reached_all(signal) {
            return self.relay.let_pass(signal);
        }
        self.relay.pass_on(signal, source == Source::Terminal);
        // An editor or a prompt takes Ctrl-C as input, so there the command alone decides.
        if asks_to_end(signal) && source != Source::Terminal {
            if !self.job.is_service {
                self.asked_to_end.get_or_insert((signal, Instant::now() + self.job.term_grace));
            }
            if self.command_is_stopped {
                self.relay.send(libc::SIGCONT);
            }
        }
    }

    /// Only a signal to the whole cgroup reaches the keeper. A second one would cut a drain short.
    fn has_reached_all(&mut self, signal: i32) -> bool {
        let came_at = self.own_signals.remove(&signal);
        came_at.is_some_and(|at| at.elapsed() < REACHES_ALL_WITHIN * 10)
            || SignalSet::of(&[signal]).take_within(REACHES_ALL_WITHIN)
    }

    fn has_lost_parent(&self) -> bool {
        let has_ended =
            |pidfd| signals::poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(Duration::ZERO));
        self.parent.as_ref().is_some_and(has_ended)
    }

    fn collect(&mut self) -> Remaining {
        children::collect(|pid, status| {
            // Once the command is collected, its PID may come back as an orphan's.
            if pid != self.relay.command.pid || self.command_status.is_some() {
                return;
            }
            self.command_status = children::exit_status(status);
            if let Some(signal) = status.terminating_signal() {
                self.link.send(Message::Killed { signal });
            }
            match status.stopping_signal() {
                Some(signal) => {
                    self.command_is_stopped = true;
                    self.link.send(Message::Stopped { signal });
                }
                None => self.resume_front(),
            }
        })
    }

    fn resume_front(&mut self) {
        if std::mem::take(&mut self.command_is_stopped) {
            // The message cancels a stop that is under way, and the signal ends one that is done.
            self.link.send(Message::Resumed);
            let _ = signals::send(&self.front, libc::SIGCONT);
        }
    }

    /// Learns lineage while parents still live. Gives true if only allowed processes remain.
    fn look_if_due(&mut self, deadline: Option<Instant>) -> bool {
        let start = Instant::now();
        if start < self.next_look {
            return false;
        }
        let starvation = Starvation::watch(LONGEST_STARVED_LOOK);
        let must_end = || deadline.is_some_and(|at| Instant::now() >= at) || starvation.has_begun();
        let only_allowed = self.tree.look(must_end, |_| {}) == Look::OnlyAllowed;
        let affordable = (start.elapsed() * PAUSE_PER_LOOK_TIME).min(LONGEST_LOOK_INTERVAL);
        self.look_interval = (self.look_interval * 2).min(LOOK_INTERVAL);
        self.next_look = Instant::now() + self.look_interval.max(affordable);
        only_allowed
    }

    fn wait(&self, remaining: Remaining, deadline: Option<Instant>) {
        if remaining != Remaining::Backlog {
            let until = deadline.map_or(self.next_look, |deadline| deadline.min(self.next_look));
            let parent = self.parent.as_ref().map(AsFd::as_fd);
            self.link.wait(
                &self.queue,
                parent,
                Some(until.saturating_duration_since(Instant::now())),
            );
        }
    }
}

/// One that the caller ignores, as under `nohup`, asks nothing.
fn asks_to_end(signal: i32) -> bool {
    matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP) && !signals::is_ignored(signal)
}
