//! What the kernel programs report. Every record starts with a [`Header`], and none has padding.

macro_rules! plain_data {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}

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

/// Values of [`Header::kind`].
pub mod kind {
    /// A [`Change`](super::Change). Two or more PID namespaces down, its value is the child's PID
    /// in its parent's namespace.
    pub const FORK: u32 = 1;
    /// A [`Change`](super::Change), followed by as many bytes of arguments as its value says.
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
}

/// Values of [`Descriptor::class`].
pub mod class {
    pub const PIPE_READ: u32 = 1;
    pub const PIPE_WRITE: u32 = 2;
    /// One end of a Unix socket pair, neither end of which has an address.
    pub const SOCKET_PAIR: u32 = 3;
    /// A socket that waits for clients.
    pub const LISTENER: u32 = 4;
    /// A regular file or `/dev/null`, as stdout or stderr.
    pub const FILE: u32 = 5;
    /// Any other stdout or stderr.
    pub const OTHER: u32 = 6;
    /// From `/proc`: a socket, or descriptors that this user may not list. It may be a listener.
    pub const UNKNOWN: u32 = 7;
}

plain_data! {
    /// A process's identity. It survives exec and is never reused. Keys sort by age.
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

    pub struct Link {
        pub header: Header,
        pub from: Key,
        /// Zero if it could not be read.
        pub to: Key,
    }

    /// A signal that may end its target. The header's value is its number.
    pub struct Signal {
        pub header: Header,
        pub target: Key,
        /// Zero if the kernel sent it.
        pub sender: Task,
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
        pub pid_namespace: u64,
    }

    /// An open pipe, socket, stdout or stderr. The header's value is its number.
    #[derive(Default)]
    pub struct Descriptor {
        pub header: Header,
        pub holder: Key,
        pub inode: u64,
        /// The inode of a socket pair's other end, or 0.
        pub peer: u64,
        pub class: u32,
        pub reserved: u32,
    }

    /// The root cgroups in the view of the observer's PID 1.
    pub struct Observer {
        pub header: Header,
        pub own: Key,
        pub cgroup_roots: [u64; 2],
    }
}
