//! What the kernel programs report of a process's use: what it holds, and what it has done.

use crate::record::{Header, Key};

/// The most entries in each of the two tables that the hooks read.
pub const MAX_WATCHED: u32 = 16_384;

/// Values of [`Descriptor::class`].
pub mod class {
    pub const PIPE_READ: u8 = 1;
    pub const PIPE_WRITE: u8 = 2;
    /// One end of a Unix socket pair. Its maker made the pair.
    pub const SOCKET_PAIR: u8 = 3;
    /// A socket that waits for connections or datagrams. For TCP, `peer` stands for its address.
    pub const LISTENER: u8 = 4;
    /// A regular file or a folder: as stdout, or one that is locked.
    pub const FILE: u8 = 5;
    /// Whatever has no other class, and is not known to be harmless.
    pub const OTHER: u8 = 6;
    /// From `/proc`: a socket, or descriptors that this user may not list. It may be a listener.
    pub const UNKNOWN: u8 = 7;
    /// Established, and not known to be accepted. Both ends have the same `peer`.
    pub const TCP_CONNECTED: u8 = 8;
    /// The server's end of a Unix connection whose client is still there.
    pub const UNIX_ACCEPTED: u8 = 9;
    /// The client's end of one. Its maker called `connect`.
    pub const UNIX_CONNECTED: u8 = 10;
    /// It holds a file lock that a process waits for. The upper half of `peer` is the PID of who
    /// took the lock, and the lower half that of the first who waits, both in the root namespace.
    pub const LOCK_HOLDER: u8 = 11;
    /// Any other descriptor of a file with such a lock.
    pub const LOCKED_FILE: u8 = 12;
    /// `/dev/null` or its like, as stdout.
    pub const NOWHERE: u8 = 13;
    /// The server's end of an established TCP connection.
    pub const TCP_ACCEPTED: u8 = 14;
    /// A named pipe that is open for reading. Writers come and go, as a listener's clients do.
    pub const FIFO: u8 = 15;
    /// FUSE or tun: the kernel itself is the holder's client.
    pub const SERVED_DEVICE: u8 = 16;
}

/// Bits of [`Descriptor::flags`], of which there can be four.
pub mod descriptor_flag {
    /// Its `received` and `exchanged` are true.
    pub const COUNTED: u8 = 1 << 0;
    /// Some holder of this end is blocked on it, or polls it.
    pub const AWAITED: u8 = 1 << 1;
    pub const LOCKED: u8 = 1 << 2;
}

/// Places in the kernel where traffic is counted that leaves no counter of its own.
pub mod hook {
    pub const NONE: u8 = 0;
    pub const TCP_LISTENER: u8 = 1;
    pub const UDP: u8 = 2;
    pub const UNIX_LISTENER: u8 = 3;
    pub const UNIX_DATAGRAMS: u8 = 4;
    pub const UNIX_STREAM: u8 = 5;
    pub const UNIX_PACKETS: u8 = 6;
    /// A process makes a socket or sends on one, as it does for each brief connection of its own.
    pub const OWN_SOCKETS: u8 = 7;
    /// The same, but where that would take a hook on all traffic, only its TCP connections.
    pub const OWN_CONNECTIONS: u8 = 8;
    pub const COUNT: usize = 9;
}

/// Bits of an [`Activity`]'s value.
pub mod activity_flag {
    /// In uninterruptible sleep.
    pub const BLOCKED: u32 = 1 << 0;
    /// Only of a leader: it is in the table of processes.
    pub const LISTED: u32 = 1 << 1;
    /// This kernel does not count what is written.
    pub const HIDES_WRITES: u32 = 1 << 2;
}

/// Where no hook is given the listener itself, a connection still shows its address.
#[inline(always)]
pub fn socket_key(hook: u8, inode: u64, peer: u64) -> u64 {
    if hook == hook::TCP_LISTENER { peer } else { inode }
}

plain_data! {
    /// An open descriptor, unless it is known to be harmless and is no pipe and no stdout.
    /// The header's value is its number.
    #[derive(Default)]
    pub struct Descriptor {
        pub header: Header,
        pub holder: Key,
        pub inode: u64,
        /// Of a Unix socket: the inode of its other end, or 0. In the upper half is its maker's PID
        /// in the root namespace. Other classes say what it is for them.
        pub peer: u64,
        /// It changes when something arrives. If a hook counts, only from outside the family.
        pub received: u32,
        /// It changes with that, with what the family sends there, and with what TCP sends.
        pub exchanged: u32,
        /// The local port of an internet socket, or 0.
        pub port: u16,
        pub class: u8,
        pub flags: u8,
        /// The one that can count what arrives here.
        pub hook: u8,
        pub unused: [u8; 3],
    }

    /// One thread's totals. A leader's include those of the threads that have ended.
    #[derive(Default)]
    pub struct Activity {
        pub header: Header,
        pub process: Key,
        /// In nanoseconds.
        pub runtime: u64,
        /// Bytes given to `write` and its like, or dirtied through a mapping.
        pub written: u64,
        /// It rises when the process uses a socket of its own.
        pub sockets: u64,
    }

    /// In the hooks' table of processes, by PID in the root namespace. Talk within a family is no use.
    #[derive(Default)]
    pub struct WatchedProcess {
        pub started: u64,
        pub family: u64,
        pub sockets: u64,
    }

    /// In their table of sockets, by [`socket_key`]. The counts are those of a [`Descriptor`].
    #[derive(Default)]
    pub struct WatchedSocket {
        pub family: u64,
        pub received: u32,
        pub exchanged: u32,
    }
}
