//! Who holds which pipe and socket. `/proc` cannot name the other end of a Unix socket.

use reaper_common::layout::Fact::*;
use reaper_common::record::{Descriptor, Header, class, kind};

use crate::memory::{has, member, plain_number, pointer};
use crate::output::Output;
use crate::snapshot::TaskContext;
use crate::task::Task;

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const SOCKFS_MAGIC: u64 = 0x534f_434b;
const FMODE_WRITE: u32 = 0x2;
const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const DEV_NULL: u32 = 1 << 20 | 3;
const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_DGRAM: u16 = 2;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;

/// The table of descriptors that was reported last, with its process and the thread it came from.
static mut REPORTED: (u64, u32, u32) = (0, 0, 0);

#[repr(C)]
pub struct FileContext {
    task: TaskContext,
    number: u32,
    file: u64,
}

/// Looks beyond `--cgroup` too: a holder out there means that a pipe is not an orphan's alone.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
fn descriptors(context: &FileContext) -> i32 {
    let Some((task, output)) = context.task.open() else { return 0 };
    if is_reported_by_another_thread(task) {
        return 0;
    }
    let (number, file) = (context.number, plain_number(context.file));
    let inode = pointer(file, FileInode);
    let (mut class, peer) = match member(pointer(inode, InodeSuperblock), SuperblockMagic) {
        PIPEFS_MAGIC if member::<u32>(file, FileMode) & FMODE_WRITE != 0 => (class::PIPE_WRITE, 0),
        PIPEFS_MAGIC => (class::PIPE_READ, 0),
        SOCKFS_MAGIC => classify_socket(pointer(file, FilePrivate)),
        _ => (class::OTHER, 0),
    };
    if class == class::OTHER {
        if !matches!(number, 1 | 2) {
            return 0;
        }
        let is_regular = member::<u16>(inode, InodeMode) & S_IFMT == S_IFREG;
        if is_regular || member::<u32>(inode, InodeDevice) == DEV_NULL {
            class = class::FILE;
        }
    }
    output.send(&Descriptor {
        header: Header { kind: kind::DESCRIPTOR, value: number, time: 0 },
        holder: task.leader().key(),
        inode: member(inode, InodeNumber),
        peer,
        class,
        reserved: 0,
    });
    0
}

/// The kernel skips a thread that shares its leader's descriptors, but not once the leader has
/// exited. This only saves work: the reader drops the repeats that get past it.
#[inline(always)]
fn is_reported_by_another_thread(task: Task) -> bool {
    if task.is_leader() {
        // SAFETY: the daemon reads one pass at a time, and no other program uses this.
        unsafe { REPORTED.0 = 0 };
        return false;
    }
    let own = (pointer(task.0, TaskFiles), member(task.0, TaskTgid), member(task.0, TaskTid));
    // SAFETY: as above.
    unsafe {
        if (REPORTED.0, REPORTED.1) == (own.0, own.1) {
            return REPORTED.2 != own.2;
        }
        REPORTED = own;
    }
    false
}

#[inline(always)]
fn classify_socket(socket: u64) -> (u32, u64) {
    let sock = pointer(socket, SocketSock);
    match (member(sock, SockFamily), member(sock, SockState)) {
        (_, TCP_LISTEN) => (class::LISTENER, 0),
        // Bound and not connected, as a UDP server is.
        (AF_INET | AF_INET6, TCP_CLOSE) if member::<u16>(sock, SockPort) != 0 => {
            (class::LISTENER, 0)
        }
        // Where its address cannot be read, it may have one.
        (AF_UNIX, _)
            if member::<u16>(socket, SocketType) == SOCK_DGRAM
                && (!has(UnixAddress) || pointer(sock, UnixAddress) != 0) =>
        {
            (class::LISTENER, 0)
        }
        (AF_UNIX, _) if has(UnixPeer) => {
            let peer = pointer(sock, UnixPeer);
            if peer == 0 || pointer(sock, UnixAddress) | pointer(peer, UnixAddress) != 0 {
                return (class::OTHER, 0);
            }
            let file = pointer(pointer(peer, SockSocket), SocketFile);
            (class::SOCKET_PAIR, member(pointer(file, FileInode), InodeNumber))
        }
        _ => (class::OTHER, 0),
    }
}
