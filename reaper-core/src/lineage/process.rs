//! What is known of one process.

use std::num::NonZeroU64;
use std::sync::Arc;

use crate::record::{Flags, HasFlags};
use reaper_common::record::{Key, Task};

use super::children::Children;
use super::ending::Ending;
use super::seen::Seen;
use super::signals::{Received, SignalLog};
use super::{Adoption, Cause, KeptWatch, Place, WorkloadId, WorkloadKind};
use crate::ids::ProcessRef;
use crate::labelled::labelled;
use crate::program::{Certainty, Names, Program, Prompt, Role};
use crate::time::Moment;
use serde::{Deserialize, Serialize};

pub(super) const PRIVILEGE: Flags = Flags::ADMIN.union(Flags::HOST_ADMIN);

bitflags::bitflags! {
    /// Small things that were witnessed, and that advice and guards follow.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        /// It ran `nohup` itself, and did not just inherit an ignored SIGHUP.
        const RAN_NOHUP = 1 << 0;
        /// SIGCHLD was blocked when its program started.
        const INHERITED_BLOCKED_SIGCHLD = 1 << 1;
        /// It had more than one live child when it ended.
        const LEFT_SEVERAL = 1 << 2;
        /// It has called exec, and there is no record of that.
        const MISSED_EXEC = 1 << 3;
        /// It had a title when the checkpoint was written, which does not keep it.
        const HAD_TITLE = 1 << 4;
        /// Since the latest look at its use.
        const HAS_FORKED = 1 << 5;
        /// An action of reaper's has set out to end it.
        const WAS_ACTED_ON = 1 << 6;
        /// Since its last exec, it has let a zombie that it adopted outlast the grace.
        const LEFT_ADOPTED_ZOMBIE = 1 << 7;
    }
}

#[derive(Debug)]
pub struct Process {
    pub key: Key,
    pub pid: u32,
    pub ns_pid: u32,
    pub level: u16,
    /// In its parent's PID namespace, if the record of its fork said so. Otherwise 0.
    pub(super) pid_for_parent: u32,
    pub program: Program,
    /// `None` outside `--cgroup`, and while its cgroup's path is unknown.
    pub place: Option<Place>,
    /// The ids of its own cgroups, which can be below its workload's.
    pub cgroups: [u64; 2],
    /// Who would get its exit status now.
    pub parent: Key,
    /// Zero if it is unknown.
    pub(super) birth_parent: Key,
    /// What its birth parent was called at the fork. That one may have called exec since.
    pub(super) forked_by: Option<Arc<str>>,
    /// Dead ancestors between it and `birth_parent` were dropped.
    pub ancestors_omitted: bool,
    /// The first time that it lost its parent.
    pub adoption: Option<Box<Adoption>>,
    pub ending: Option<Ending>,
    /// From the latest snapshot, if it was in that.
    pub seen: Option<Seen>,
    /// Boxed, since few processes have one.
    pub(super) tracer: Option<Box<Key>>,
    pub(super) exiting_since: Option<NonZeroU64>,
    /// Part of its history fell into lost records.
    pub has_gap: bool,
    /// Since its last exec, it has reaped a process that it adopted.
    pub collects_adopted: bool,
    /// Since its last exec, it has let a child of its own wait as a zombie, and then reaped it.
    pub collects_late: bool,
    /// It comes from a checkpoint, so reaper has not watched it all the time.
    pub is_restored: bool,
    pub marks: Marks,
    pub(super) watch: Option<Box<KeptWatch>>,
    /// The last signal that asked it to end, even if it ignores that. Otherwise 0.
    pub last_request_to_end: u8,
    pub(super) standing: Standing,
    pub(super) birth: Birth,
    pub(super) flags: Flags,
    pub(super) had_terminal: bool,
    /// What `ps` shows. It can be a title, so it is never published or stored.
    pub(super) comm: [u8; 16],
    /// The kernel's count of its execs, when it got its name.
    pub(super) execs: u16,
    /// The flags of privilege that it has shown since its last exec.
    pub(super) privilege: Flags,
    pub(super) read_at: Moment,
    pub(super) exec_at: Moment,
    pub(super) was_missed: bool,
    /// reaper has its parent wait for it, which is then no habit of that parent's.
    pub(super) reaped_on_request: bool,
    pub(super) signals: Option<Box<SignalLog>>,
    pub(super) children: Children,
    /// How many others refer to it, apart from its children.
    pub(super) references: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Standing {
    /// Alive or a zombie.
    Watched,
    /// Beyond `--cgroup`: there is no record of its fate.
    Outside,
    /// Reaped, and kept for its descendants' sake.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Birth {
    Witnessed,
    /// Before we looked, and no snapshot has judged it yet.
    Unexamined,
    /// Before we looked, under a parent that cannot adopt.
    Own,
    Doubtful,
}

labelled!(
    /// Whether its present parent forked it.
    Parentage {
        Adopted = "adopted",
        Own = "own",
        Unknown = "unknown",
    }
);

/// What to call it until its command line is read.
pub(super) fn stand_in(task: &Task) -> Program {
    if task.pid == 0 || task.flags().intersects(Flags::ZOMBIE | Flags::EXITING) {
        return Program::unreadable(&task.comm);
    }
    Program::unread(&task.comm, task.flags().contains(Flags::NAMED_AFTER_FILE))
}

impl From<&Process> for ProcessRef {
    fn from(process: &Process) -> Self {
        Self { pid: process.pid, ns_pid: process.ns_pid, name: process.program.name.clone() }
    }
}

impl Process {
    #[inline(always)]
    pub(super) fn new(task: &Task, program: Program) -> Self {
        Self {
            key: task.key,
            pid: task.pid,
            ns_pid: task.ns_pid,
            level: task.level,
            pid_for_parent: 0,
            program,
            place: None,
            parent: task.parent,
            birth_parent: Key::default(),
            forked_by: None,
            ancestors_omitted: false,
            adoption: None,
            ending: None,
            seen: None,
            tracer: None,
            exiting_since: None,
            has_gap: false,
            collects_adopted: false,
            collects_late: false,
            is_restored: false,
            marks: Marks::empty(),
            watch: None,
            last_request_to_end: 0,
            standing: Standing::Watched,
            birth: Birth::Unexamined,
            flags: task.flags(),
            had_terminal: task.flags().contains(Flags::TERMINAL),
            comm: task.comm,
            execs: task.execs,
            privilege: task.flags() & PRIVILEGE,
            cgroups: task.cgroups,
            read_at: Moment(0),
            exec_at: Moment(0),
            was_missed: false,
            reaped_on_request: false,
            signals: None,
            children: Children::default(),
            references: 0,
        }
    }

    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// An ignore entry may give any of them.
    pub fn names(&self) -> Names<'_> {
        let names = self.program.names(&self.comm);
        let has_lost_title = self.comm[0] == 0 && self.marks.contains(Marks::HAD_TITLE);
        names.assuming(names.are_all && !has_lost_title)
    }

    pub fn has_comm(&self, comm: &std::ffi::CStr) -> bool {
        self.comm.starts_with(comm.to_bytes_with_nul())
    }

    pub fn has_runtimes_name(&self) -> bool {
        self.names().any(|name| Role::of(name).is_runtime()) && !self.program.is_module
    }

    /// Whether its command line is yet to be read.
    pub fn is_unread(&self) -> bool {
        self.program.certainty == Certainty::Unread
    }

    /// Takes in an exec of which there was no record, if there was one, and says so.
    #[inline]
    pub(super) fn notice_missed_exec(&mut self, task: &Task) -> bool {
        let is_missed = self.execs != task.execs;
        if is_missed {
            self.take_missed_exec(task);
        } else if self.comm[0] == 0 {
            // A checkpoint has no comm.
            self.comm = task.comm;
        }
        is_missed
    }

    #[cold]
    fn take_missed_exec(&mut self, task: &Task) {
        if self.comm != task.comm {
            self.program = stand_in(task);
        }
        self.marks |= Marks::MISSED_EXEC;
        self.marks -= Marks::LEFT_ADOPTED_ZOMBIE;
        self.program.certainty = Certainty::Unread;
        self.take_exec(task);
    }

    pub(super) fn take_exec(&mut self, task: &Task) {
        self.comm = task.comm;
        self.execs = task.execs;
        self.privilege = task.flags() & PRIVILEGE;
    }

    pub(super) fn note_privilege(&mut self, task: &Task) {
        if self.execs == task.execs {
            self.privilege |= task.flags() & PRIVILEGE;
        }
    }

    /// By its name alone, which the process chooses.
    pub fn role(&self) -> Role {
        // A module that is called `init` is none.
        if self.program.is_module { Role::Application } else { Role::of(self.name()) }
    }

    /// Whether it may make containers. Inside one, only the host can give that right: anybody can
    /// have it in a user namespace of their own, which is enough for a rootless runtime.
    pub fn is_privileged(&self) -> bool {
        let is_contained = self.is_in(WorkloadKind::Container) || self.pid != self.ns_pid;
        self.privilege.contains(if is_contained { Flags::HOST_ADMIN } else { Flags::ADMIN })
    }

    /// It has a runtime's name, and a runtime's privilege too.
    pub fn is_proven_runtime(&self) -> bool {
        self.role().is_runtime() && self.is_privileged()
    }

    pub fn started(&self) -> Moment {
        Moment(self.key.started)
    }

    pub fn workload(&self) -> Option<WorkloadId> {
        self.place.map(|place| place.workload)
    }

    pub fn is_in(&self, kind: WorkloadKind) -> bool {
        self.place.is_some_and(|place| place.kind == kind)
    }

    /// Alive or a zombie, below `--cgroup`.
    pub fn is_watched(&self) -> bool {
        self.standing == Standing::Watched
    }

    pub fn is_outside(&self) -> bool {
        self.standing == Standing::Outside
    }

    pub fn is_alive(&self) -> bool {
        self.is_watched() && self.ending.is_none()
    }

    /// The latest snapshot did not show it. If it seems alive, the record of its exit or of its
    /// leaving `--cgroup` was lost.
    pub fn is_missing(&self) -> bool {
        self.was_missed
    }

    pub fn is_surely_alive(&self) -> bool {
        self.is_alive() && !self.is_missing()
    }

    /// PID 1 of the host or of a namespace.
    pub fn is_init(&self) -> bool {
        self.ns_pid == 1
    }

    pub fn can_adopt(&self) -> bool {
        // /proc does not show the subreaper flag, so the usual ones go by name too.
        self.is_init_or_subreaper() || self.role().is_known_adopter()
    }

    pub fn is_init_or_subreaper(&self) -> bool {
        self.is_init() || self.flags.contains(Flags::SUBREAPER)
    }

    /// Then it takes no notice of how an adopted process ends.
    pub fn leaves_adopted_zombies(&self) -> bool {
        self.marks.contains(Marks::LEFT_ADOPTED_ZOMBIE) && !self.collects_adopted
    }

    pub fn leads_session(&self) -> bool {
        self.flags.contains(Flags::SESSION_LEADER)
    }

    pub fn is_interactive_shell(&self) -> bool {
        match self.program.prompt {
            Prompt::Never => false,
            Prompt::OnTerminal => self.had_terminal,
            Prompt::Always => true,
        }
    }

    /// Only its command line would tell.
    pub fn may_be_interactive_shell(&self) -> bool {
        self.is_unread() && self.program.is_shell()
    }

    /// Its end. An init that adopts it later has had no time to collect it, so the wait starts again.
    pub fn awaits_reap_since(&self) -> Option<Moment> {
        let ended = self.ending.as_ref()?.at;
        Some(self.adoption.as_ref().map_or(ended, |adoption| adoption.by_init_at.max(ended)))
    }

    /// The oldest first.
    pub fn signals(&self) -> &[Received] {
        self.signals.as_ref().map_or(&[], |log| &log.entries)
    }

    /// Whether it had more signals before those.
    pub fn had_older_signals(&self) -> bool {
        self.signals.as_ref().is_some_and(|log| log.has_lost_older)
    }

    pub fn child_count(&self) -> usize {
        self.children.len()
    }

    /// Who forked it, as far as is known. That one stays in the table for as long as this one does.
    pub fn birth_parent(&self) -> Option<Key> {
        (self.birth_parent != Key::default()).then_some(self.birth_parent)
    }

    /// What its birth parent was called at the fork, if that is known.
    pub fn forked_by(&self) -> Option<&Arc<str>> {
        self.forked_by.as_ref()
    }

    pub fn has_terminal(&self) -> bool {
        self.flags.contains(Flags::TERMINAL)
    }

    /// It has ended, and no snapshot since has shown it to be gone or still exiting.
    pub fn may_be_zombie(&self) -> bool {
        self.ending.is_some() && !self.was_missed && !self.was_seen(Flags::EXITING)
    }

    /// Its adoption, unless that was a hand-over.
    pub fn orphaning(&self) -> Option<&Adoption> {
        self.adoption.as_deref().filter(|adoption| adoption.cause != Cause::Handover)
    }

    /// Whether it is an orphan whose parent was killed or exited non-zero.
    pub fn has_failed_parent(&self) -> bool {
        self.orphaning()
            .is_some_and(|one| matches!(one.cause, Cause::ParentKilled | Cause::ParentFailed))
    }

    pub fn parentage(&self) -> Parentage {
        match self.birth {
            _ if self.adoption.is_some() => Parentage::Adopted,
            Birth::Witnessed | Birth::Own => Parentage::Own,
            Birth::Unexamined | Birth::Doubtful => Parentage::Unknown,
        }
    }

    pub fn birth_was_witnessed(&self) -> bool {
        self.birth == Birth::Witnessed
    }

    /// Whether its birth_parent forked it, and cannot just have adopted it before we looked.
    pub fn birth_parent_is_certain(&self) -> bool {
        matches!(self.birth, Birth::Witnessed | Birth::Own)
    }

    /// Whether it was put into its namespace or container by `starter`, who is not in there.
    pub fn came_from_outside(&self, starter: &Process) -> bool {
        self.level > starter.level
            || (self.is_in(WorkloadKind::Container) && self.place != starter.place)
    }

    /// Whether the two are in one workload, or in cgroups below one container.
    pub fn has_same_owner(&self, other: &Process) -> bool {
        let container = |process: &Process| process.place?.container;
        self.place == other.place || container(self).is_some_and(|id| Some(id) == container(other))
    }
}
