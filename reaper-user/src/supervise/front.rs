//! The process that the caller started. It stands in for the command: it takes its signals,
//! stops when it stops, and exits with its status.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags};
use rustix::process::{
    DumpableBehavior, Pid, WaitStatus, getpid, getppid, set_child_subreaper, set_dumpable_behavior,
};

use super::children::{self, Remaining};
use super::inherited::{self, Inherited};
use super::keeper::{self, Handover};
use super::launch::{self, Child};
use super::link::{Link, Message, Source};
use super::notify::Notifications;
use super::output::Output;
use super::process::Identity;
use super::report::{Ending, Report, ReportFile};
use super::signals::{self, Received, STOPS, SignalQueue};
use super::sweep::sweep;
use super::tree::Tree;
use super::{Job, fail, leave_working_directory, status};

pub fn run(job: &Job) -> Result<u8> {
    let identity = Identity::own().context("cannot find this process in /proc; is it mounted?")?;
    let report_file = job.report.as_deref().map(ReportFile::create).transpose()?;
    let output = Output::own();
    let notifications = job.is_service.then(|| Notifications::open(identity)).transpose();
    let (notifications, notify_socket) =
        notifications.context("cannot open a socket for sd_notify")?.flatten().unzip();
    let parent = job.dies_with_parent.then(open_parent).transpose()?;
    let inherited = Inherited::set_aside(job.is_service, notify_socket);
    let queue = SignalQueue::open().context("cannot open a signalfd")?;
    let (link, keepers_link) = Link::pair().context("cannot make a socket pair")?;
    let front = Child::open(getpid()).context("cannot open a pidfd, which needs Linux 5.4")?.pidfd;
    // An init, or a process that had children before its exec, also adopts strangers.
    let can_take_over =
        !getpid().is_init() && !children::exist() && set_child_subreaper(Some(getpid())).is_ok();

    let Some(keeper) = launch::fork().context("cannot fork the keeper")? else {
        drop((link, notifications));
        let handover =
            Handover { inherited, queue, link: keepers_link, front, parent, report_file };
        launch::exit(keeper::run(job, &output, handover).unwrap_or_else(fail));
    };
    drop((keepers_link, front, parent));
    inherited::release_descriptors();
    leave_working_directory();
    let mut front = Front {
        keeper,
        queue,
        link,
        notifications,
        was_told_to_stop: false,
        saw_ctrl_c: false,
        fatal_signal: None,
    };
    if let Some(status) = front.stand_in().exit_status() {
        front.repeat_ctrl_c(status as u8);
        if job.is_service {
            front.end_as_the_command_did(status as u8);
        }
        return Ok(status as u8);
    }
    if !can_take_over {
        bail!("run-keeper was killed, and the command with it; what that started may remain");
    }
    super::errand::begin();
    let mut tree = Tree::new(job, identity, None);
    let leftovers = sweep(&mut tree, &output, job.term_grace, |_, _| {});
    let (command, ending) = (tree.command_name(), Ending::KeeperKilled);
    Ok(Report { command, ending, command_status: None, leftovers }.deliver(job, report_file))
}

struct Front {
    keeper: Pid,
    queue: SignalQueue,
    link: Link,
    notifications: Option<Notifications>,
    /// The one that ended the command.
    fatal_signal: Option<i32>,
    was_told_to_stop: bool,
    saw_ctrl_c: bool,
}

impl Front {
    /// Returns when the keeper has ended, and collects whatever else is adopted until then.
    fn stand_in(&mut self) -> WaitStatus {
        loop {
            while let Some(received) = self.queue.take() {
                self.pass_on(received);
            }
            let mut ended = None;
            let remaining = children::collect(|pid, status| {
                if pid == self.keeper && children::exit_status(status).is_some() {
                    ended.get_or_insert(status);
                }
            });
            self.notifications.iter().for_each(Notifications::forward_waiting);
            if let Some(status) = ended {
                while let Some(received) = self.queue.take() {
                    self.pass_on(received);
                }
                return status;
            }
            match self.link.receive() {
                Some(Message::Stopped { signal }) => self.stop_too(signal),
                Some(Message::Killed { signal }) => self.fatal_signal = Some(signal),
                None if remaining != Remaining::Backlog => {
                    self.link.wait(&self.queue, self.notifications.as_ref().map(AsFd::as_fd), None);
                }
                _ => {}
            }
        }
    }

    fn pass_on(&mut self, Received { signal, sender, typed }: Received) {
        if signal != libc::SIGCHLD && sender != self.keeper.as_raw_pid() {
            self.was_told_to_stop |= STOPS.contains(&signal);
            self.saw_ctrl_c |= typed && signal == libc::SIGINT;
            let source = match getppid() {
                _ if typed => Source::Terminal,
                Some(parent) if parent.as_raw_pid() == sender => Source::Parent,
                _ => Source::Other,
            };
            self.link.send(Message::Signalled { signal, source });
        }
    }

    /// Following the command, not the signal, gives a full-screen program time to restore the
    /// terminal before the shell takes it back.
    fn stop_too(&mut self, signal: i32) {
        // Where nobody does job control, a stopped front would only be deaf to SIGTERM.
        if std::mem::take(&mut self.was_told_to_stop) || has_terminal() {
            // Unlike SIGSTOP, the kernel drops these where no shell could continue us.
            let signal = if STOPS.contains(&signal) { signal } else { libc::SIGTSTP };
            signals::suffer(signal, || !self.link.has_news());
        }
    }

    /// To systemd, death by SIGTERM is an orderly stop, and exit status 143 a failure.
    fn end_as_the_command_did(&mut self, status: u8) {
        while let Some(message) = self.link.receive() {
            if let Message::Killed { signal } = message {
                self.fatal_signal = Some(signal);
            }
        }
        if let Some(signal) = self.fatal_signal.filter(|&one| status::of_signal(one) == status) {
            // The command's core dump is the one that matters.
            let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
            signals::suffer(signal, || true);
        }
    }

    /// bash leaves a loop or script at Ctrl-C only if its child died of the signal. A shell
    /// reads that as 130 too; a session leader has no shell above it, and exits plainly.
    fn repeat_ctrl_c(&self, status: u8) {
        // SAFETY: the call touches no memory. rustix cannot represent a session made outside
        // this PID namespace.
        let leads_session = || unsafe { libc::getsid(0) } == getpid().as_raw_pid();
        if self.saw_ctrl_c && status == status::of_signal(libc::SIGINT) && !leads_session() {
            signals::suffer(libc::SIGINT, || true);
        }
    }
}

/// A pidfd. A parent-death signal would also come when only the forking thread ends.
fn open_parent() -> Result<OwnedFd> {
    let parent = getppid().context("--die-with-parent needs a parent in this PID namespace")?;
    let pidfd = Child::open(parent).ok().filter(|_| getppid() == Some(parent));
    Ok(pidfd.context("the caller has ended already")?.pidfd)
}

fn has_terminal() -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/tty", flags, Mode::empty()).is_ok()
}
