//! What really is and was, whether or not a record says so.

use reaper_common::record::Key;

use crate::program::known::is_bare_shell;

/// An index into all processes that ever were.
pub type Id = usize;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;
pub const MINUTE: u64 = 60 * SECOND;

pub const RUNTIMES: [&str; 2] = ["containerd-shim", "runc"];
pub const INITS: [&str; 2] = ["systemd", "tini"];
/// Only the part that the kernel cuts off matches the pattern.
pub const IGNORED: &str = "payment-ledger-reconciler";
pub const IGNORED_PATTERN: &str = "*-reconciler";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    Running,
    /// A fatal signal is pending, and the exit tracepoint is yet to come.
    Doomed,
    /// Past the tracepoint, with its children still its own.
    Exiting,
    Zombie,
    Reaped,
    Freed,
}

/// What a process does about its dead children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    WaitsForAll,
    WaitsForItsOwn,
    NeverWaits,
    IgnoresSigchld,
}

/// Each is a workload. All but the first are below `/lab`, which is `--cgroup` if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Elsewhere,
    Runtime,
    Service,
    Jobs,
    Container(u8),
    /// `/lab` itself. It has no process, and its limit is shared, as a pod's is.
    Lab,
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: Id,
    pub to: Id,
    pub at: u64,
    /// Its own exit record had been sent, so no record of its own shows the new parent.
    pub was_dead: bool,
    /// The adopter got a SIGCHLD for it from a watched parent.
    pub was_announced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct File {
    pub number: u32,
    pub class: u8,
    pub inode: u64,
    pub peer: u64,
    pub port: u16,
}

pub struct Namespace {
    /// Its ancestors from the root down, then itself.
    pub path: Vec<usize>,
    pub init: Id,
    pub last_number: u32,
    /// Its init has killed all in it, and no PID is given out.
    pub is_closed: bool,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub key: Key,
    /// Of the file that it runs.
    pub name: &'static str,
    /// Its command line, the program included, as of its next exec. It may be left empty.
    pub arguments: &'static [u8],
    /// It has written this over both.
    pub title: Option<&'static str>,
    pub life: Life,
    pub habit: Habit,
    pub creator: Id,
    pub parent: Id,
    /// Which of the parent's threads has it. The leader is 0.
    pub parent_thread: u32,
    /// The live ones.
    pub threads: Vec<u32>,
    pub moves: Vec<Move>,
    pub namespace: usize,
    /// Its PID in each namespace from the root down.
    pub numbers: Vec<u32>,
    /// It was forked into a namespace that was already there, and is not its parent's.
    pub entered: bool,
    pub group: Group,
    /// When it last changed its cgroup, or 0.
    pub migrated_at: u64,
    pub session: Id,
    pub setsid_at: Option<u64>,
    /// Its leader.
    pub process_group: Id,
    pub is_subreaper: bool,
    /// Although it has a handler.
    pub blocks_sigchld: bool,
    pub ignores_hangup: bool,
    /// It was `nohup` before its last exec.
    pub ran_nohup: bool,
    pub has_client: bool,
    /// When it was first asked as an orphan, in a way that no daemon may miss and then end it.
    pub asked_at: Option<u64>,
    pub effort: super::traffic::Effort,
    /// Its handler for a SIGTERM from reaper. With none it dies.
    pub on_sigterm: Option<fn(&mut super::kernel::Kernel, Id)>,
    /// It takes no signal but SIGKILL.
    pub is_stuck: bool,
    pub is_privileged: bool,
    pub files: Vec<File>,
    pub exec_id: u64,
    pub parent_exec_id: u64,
    /// When a thread other than the leader last called exec.
    pub displaced_at: u64,
    pub status: u32,
    pub killer: Option<Id>,
    pub doomed_at: u64,
    pub exited_at: u64,
    pub reaped_at: u64,
    pub went_with_namespace: bool,
    /// Which of its records reached the ring.
    pub fork_was_sent: bool,
    pub exit_was_sent: bool,
    pub fork_was_lost: bool,
    pub free_named_parent: bool,
}

impl Task {
    pub fn level(&self) -> usize {
        self.numbers.len() - 1
    }

    pub fn is_init(&self) -> bool {
        self.numbers.last() == Some(&1)
    }

    pub fn is_runtime(&self) -> bool {
        RUNTIMES.contains(&self.name)
    }

    /// Up to its exit tracepoint.
    pub fn is_alive(&self) -> bool {
        self.life <= Life::Doomed
    }

    pub fn command_line(&self) -> &'static [u8] {
        match self.arguments {
            [] if is_bare_shell(self.name) => b"sh\0-c\0",
            [] => b"program\0-\0",
            arguments => arguments,
        }
    }

    pub fn holds(&self, class: u8) -> bool {
        self.files.iter().any(|file| file.class == class)
    }
}

impl Group {
    pub const ALL: [Self; 7] = [
        Self::Elsewhere,
        Self::Runtime,
        Self::Service,
        Self::Jobs,
        Self::Container(0),
        Self::Container(1),
        Self::Container(2),
    ];
    pub const ROOT_ID: u64 = 1;
    pub const LAB_ID: u64 = 2;

    pub fn id(self) -> u64 {
        Self::ALL.iter().position(|&one| one == self).map_or(Self::LAB_ID, |at| 3 + at as u64)
    }

    pub fn is_within(self, other: Self) -> bool {
        self == other || (other == Self::Lab && self != Self::Elsewhere)
    }

    pub fn leaf(self) -> String {
        match self {
            Self::Elsewhere => "init.scope".into(),
            Self::Runtime => "containerd.service".into(),
            Self::Service => "app.service".into(),
            Self::Jobs => "jobs".into(),
            Self::Lab => "lab".into(),
            Self::Container(number) => format!("c{number}").repeat(32),
        }
    }

    pub fn path(self) -> String {
        format!(
            "{}/{}",
            if matches!(self, Self::Elsewhere | Self::Lab) { "" } else { "/lab" },
            self.leaf()
        )
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::Container(_))
    }
}
