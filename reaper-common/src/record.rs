//! What the kernel programs report. Every record starts with a [`Header`], and none has padding.

pub use crate::usage::{Activity, Descriptor, class};

/// Indexes of [`Task::cgroups`].
pub const UNIFIED: usize = 0;
/// The pids controller's own hierarchy, on v1 and hybrid hosts.
pub const PIDS_V1: usize = 1;

/// The most components in a cgroup's path, the root included. A longer path keeps its upper
/// components, and [`DEEPER_CGROUPS`] stands for the rest.
/// Two such paths must fit in the 32 KiB that an iterator may write for one task.
pub const MAX_CGROUP_DEPTH: usize = 48;
pub const DEEPER_CGROUPS: &str = "...";
/// How much of a command line an exec record carries.
pub const MAX_ARGUMENT_BYTES: usize = 1024;

/// The `si_code` of the signal to a zombie by which `collect` tells every daemon of its work.
pub const COLLECTING_CODE: i32 = -0x7ea9;

/// Values of [`Header::kind`].
pub mod kind {
    /// A [`Change`](super::Change). Its time is the child's start. Two or more PID namespaces
    /// down, its value is the child's PID in its parent's namespace.
    pub const FORK: u32 = 1;
    /// A [`Change`](super::Change), followed by as many bytes of arguments as its value says.
    /// With [`WITH_FILES`](super::flag::WITH_FILES), [`ExecFiles`](super::ExecFiles) come between.
    pub const EXEC: u32 = 2;
    /// A [`Change`](super::Change) whose value is the wait status. It can come more than once.
    pub const EXIT: u32 = 3;
    /// A [`Change`](super::Change): the process has a new cgroup, which is watched.
    pub const MOVE: u32 = 4;
    /// A [`Change`](super::Change): the process has a new cgroup, which is not watched.
    pub const LEAVE: u32 = 5;
    /// A [`Change`](super::Change) that introduces an unwatched process which a record refers to.
    pub const OUTSIDER: u32 = 6;
    /// A [`Link`](super::Link) from a reaped process to its last parent, if that can adopt.
    pub const FREE: u32 = 7;
    /// A [`Link`](super::Link) from a dying parent to the adopter of one of its zombies.
    /// The value is the zombie's PID in the adopter's namespace.
    pub const ZOMBIE_ADOPTED: u32 = 8;
    pub const SIGNAL: u32 = 9;
    pub const CGROUP: u32 = 10;
    pub const SIGHTING: u32 = 11;
    pub const DESCRIPTOR: u32 = 12;
    pub const OBSERVER: u32 = 13;
    pub const REFUSALS: u32 = 14;
    /// An [`Allowance`](super::Allowance) by `RLIMIT_NPROC`. The value is the uid.
    pub const USER_LIMIT: u32 = 15;
    /// An [`Allowance`](super::Allowance) by `pid_max`. The value is the PID namespace's inode.
    pub const NAMESPACE_LIMIT: u32 = 16;
    /// A [`Link`](super::Link) from a zombie that some reaper is about to have collected.
    pub const COLLECTING: u32 = 17;
    pub const ACTIVITY: u32 = 18;
}

/// Bits of [`Task::flags`].
pub mod flag {
    pub const SESSION_LEADER: u32 = 1 << 0;
    pub const SUBREAPER: u32 = 1 << 1;
    pub const TERMINAL: u32 = 1 << 2;

    // Only at exit and in sightings.
    pub const OOM_VICTIM: u32 = 1 << 3;
    /// The process ended together with its PID namespace.
    pub const TEARDOWN: u32 = 1 << 4;

    // Only in sightings.
    /// Every thread is gone, and only a wait is missing.
    pub const ZOMBIE: u32 = 1 << 5;
    /// On its way out, but no zombie yet.
    pub const EXITING: u32 = 1 << 6;
    pub const STOPPED: u32 = 1 << 7;
    /// In uninterruptible sleep.
    pub const BLOCKED: u32 = 1 << 8;
    pub const IGNORES_HANGUP: u32 = 1 << 9;
    /// Its exec count at birth is above its parent's, which therefore never forked it.
    pub const FOREIGN_BIRTH: u32 = 1 << 10;
    /// Its parent has called exec since its birth, if that parent forked it.
    pub const PREDATES_PARENT_EXEC: u32 = 1 << 11;

    // Not at fork or exit, which must stay cheap.
    /// It has `CAP_SYS_ADMIN` in its own user namespace.
    pub const ADMIN: u32 = 1 << 12;
    /// It has `CAP_SYS_ADMIN` in the host's user namespace.
    pub const HOST_ADMIN: u32 = 1 << 13;
    /// In an exec record, it has inherited that mask.
    pub const BLOCKS_SIGCHLD: u32 = 1 << 14;

    // Only in sightings of live processes.
    pub const HANDLES_SIGCHLD: u32 = 1 << 15;
    pub const GROUP_LEADER: u32 = 1 << 16;
    /// The leader of its process group has been reaped.
    pub const GROUP_LOST_LEADER: u32 = 1 << 17;
    /// Its process group is the first of its session.
    pub const GROUP_IS_SESSION: u32 = 1 << 18;
    /// It has not called exec since its birth.
    pub const ONLY_FORKED: u32 = 1 << 19;
    pub const WORKS_IN_ROOT_FOLDER: u32 = 1 << 20;

    /// Only in sightings. The kernel writes its core dump, and begins the exit after that.
    pub const DUMPS_CORE: u32 = 1 << 21;
    /// Only of an outsider.
    pub const KERNEL_THREAD: u32 = 1 << 22;

    /// In sightings of live processes: `comm` is the start of its executable's name, and so no title.
    pub const NAMED_AFTER_FILE: u32 = 1 << 23;

    /// Likewise: its cgroup is frozen, or is about to be.
    pub const FROZEN: u32 = 1 << 26;
    /// From `/proc`: its cgroup's freezer could not be read.
    pub const MAY_BE_FROZEN: u32 = 1 << 27;

    // Only at exec.
    /// The kernel has started an interpreter for the file, as a `#!` line asks.
    pub const SCRIPT: u32 = 1 << 24;
    pub const WITH_FILES: u32 = 1 << 25;
}

/// Bits of [`Signal::flags`].
pub mod signal_flag {
    /// The target ignores it, or is an init with no handler for it.
    pub const DROPPED: u32 = 1 << 0;
    pub const HAS_HANDLER: u32 = 1 << 1;
    /// The target's action for it is `SIG_IGN`.
    pub const SET_TO_IGNORE: u32 = 1 << 2;
    /// The sender is the target's exiting parent, and the target had asked to be told of that.
    pub const PARENT_DEATH: u32 = 1 << 3;
    /// Only the thread that forked the target has ended, and the rest of the parent lives on.
    pub const ONLY_THREAD: u32 = 1 << 4;
}

plain_data! {
    /// A process's identity. It survives exec and is never reused. Keys sort by age.
    /// Zero means no process. It is also the key of the idle task, which is none.
    #[derive(Default, Hash, PartialOrd, Ord)]
    pub struct Key {
        /// Nanoseconds since boot.
        pub started: u64,
        /// In the root PID namespace.
        pub tgid: u64,
    }

    #[derive(Default)]
    pub struct Header {
        pub kind: u32,
        pub value: u32,
        /// Nanoseconds since boot.
        pub time: u64,
    }

    #[derive(Default)]
    pub struct Task {
        pub key: Key,
        pub parent: Key,
        /// Cgroup ids, 0 for a hierarchy that does not exist.
        pub cgroups: [u64; 2],
        /// In the observer's PID namespace; 0 if it has no number there.
        pub pid: u32,
        /// In its own PID namespace.
        pub ns_pid: u32,
        /// How deeply that namespace is nested.
        pub level: u16,
        /// Rises with each exec, and wraps. A child starts with its parent's count.
        pub execs: u16,
        pub flags: u32,
        pub comm: [u8; 16],
    }

    pub struct Change {
        pub header: Header,
        pub task: Task,
    }

    /// For an exec after which `comm` may be cut, or names nothing. Both end in a NUL.
    pub struct ExecFiles {
        /// The end of the path that was run. Empty if the path is too long to find that.
        pub path: [u8; 256],
        /// The name of the file that now runs, with links followed.
        pub executable: [u8; 256],
    }

    pub struct Link {
        pub header: Header,
        pub from: Key,
        /// Zero if it could not be read, or is left out.
        pub to: Key,
    }

    /// A signal that may end its target, or stop a container. The header's value is its number.
    pub struct Signal {
        pub header: Header,
        pub target: Key,
        /// Zero if the kernel sent it.
        pub sender: Task,
        pub sender_uid: u32,
        pub flags: u32,
        /// The signals that the target has yet to take. Signal 1 is the lowest bit.
        pub pending: u64,
    }

    /// A process's cgroup has had forks refused. It comes before the first exit of a thread there
    /// after each refusal, and in snapshots. The header's value is the process's count of threads.
    #[derive(Default)]
    pub struct Refusals {
        pub header: Header,
        pub process: Key,
        /// In the pids controller's hierarchy.
        pub cgroup: u64,
        /// Since that cgroup was made, by whichever limit.
        pub count: u64,
        /// The cgroup at or above it whose limit has the least room, or 0 if none has a limit.
        pub tightest: u64,
        pub max: u64,
        pub current: u64,
    }

    /// A limit on a process that no cgroup sets. A snapshot has it once a twentieth is used.
    #[derive(Default)]
    pub struct Allowance {
        pub header: Header,
        pub process: Key,
        pub max: u64,
        pub current: u64,
    }

    /// One component of a cgroup's path. The header's value is its hierarchy.
    pub struct Cgroup {
        pub header: Header,
        pub id: u64,
        /// 0 for the root.
        pub parent: u64,
        pub name: [u8; 256],
    }

    /// A process in a snapshot. The header's value is its wait status, if it has one.
    #[derive(Default)]
    pub struct Sighting {
        pub header: Header,
        pub task: Task,
        /// Zero if it is not traced.
        pub tracer: Key,
        pub threads: u32,
        /// In its own PID namespace; 0 if the session began outside.
        pub session: u32,
        pub pid_namespace: u32,
        /// The real one, in the root user namespace.
        pub uid: u32,
    }

    /// The root cgroups in the view of the observer's PID 1.
    pub struct Observer {
        pub header: Header,
        pub own: Key,
        pub cgroup_roots: [u64; 2],
    }
}
