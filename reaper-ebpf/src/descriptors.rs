//! Who holds which pipe, socket and lock. `/proc` cannot name the other end of a Unix socket.

use reaper_common::layout::Fact::*;
use reaper_common::record::{Descriptor, Header, class, kind};

use crate::locks;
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
/// A datagram socket with a higher port was most likely given it for sending.
const LAST_CHOSEN_PORT: u16 = 32767;
const SOCK_STREAM: u16 = 1;
const TCP_ESTABLISHED: u8 = 1;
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
    let Some((task, output)) = context.task.open::<false>() else { return 0 };
    if is_reported_by_another_thread(task) {
        return 0;
    }
    let (number, file) = (context.number, plain_number(context.file));
    let inode = pointer(file, FileInode);
    let superblock = pointer(inode, InodeSuperblock);
    let mut found = Descriptor {
        header: Header { kind: kind::DESCRIPTOR, value: number, time: 0 },
        inode: member(inode, InodeNumber),
        class: class::OTHER,
        ..Descriptor::default()
    };
    let is_output = matches!(number, 1 | 2);
    match member(superblock, SuperblockMagic) {
        PIPEFS_MAGIC if member::<u32>(file, FileMode) & FMODE_WRITE != 0 => {
            found.class = class::PIPE_WRITE
        }
        PIPEFS_MAGIC => found.class = class::PIPE_READ,
        SOCKFS_MAGIC => classify_socket(pointer(file, FilePrivate), &mut found),
        _ if is_output => {
            if member::<u16>(inode, InodeMode) & S_IFMT == S_IFREG {
                found.class = class::FILE;
            } else if member::<u32>(inode, InodeDevice) == DEV_NULL {
                found.class = class::NOWHERE;
            }
        }
        _ => {
            let Some(lock) = locks::classify(file, inode) else { return 0 };
            (found.class, found.peer) = lock;
            // Two file systems can have the same inode number.
            found.inode ^= u64::from(member::<u32>(superblock, SuperblockDevice)) << 32;
        }
    }
    if found.class != class::OTHER || is_output {
        found.holder = task.leader().key();
        output.send(&found);
    }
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
fn classify_socket(socket: u64, found: &mut Descriptor) {
    let sock = pointer(socket, SocketSock);
    let (state, form): (u8, u16) = (member(sock, SockState), member(socket, SocketType));
    match member(sock, SockFamily) {
        AF_INET | AF_INET6 => classify_internet_socket(sock, state, form, found),
        _ if state == TCP_LISTEN => found.class = class::LISTENER,
        // Where its address cannot be read, it may have one.
        AF_UNIX if form == SOCK_DGRAM && (!has(UnixAddress) || pointer(sock, UnixAddress) != 0) => {
            (found.class, found.hides_clients) = (class::LISTENER, 1)
        }
        AF_UNIX if has(UnixPeer) => classify_unix_socket(sock, found),
        _ => {}
    }
}

#[inline(always)]
fn classify_internet_socket(sock: u64, state: u8, form: u16, found: &mut Descriptor) {
    let port: u16 = member(sock, SockPort);
    match state {
        TCP_LISTEN => (found.class, found.port) = (class::LISTENER, port),
        // Bound and not connected, as a UDP server is.
        TCP_CLOSE if port != 0 => {
            (found.class, found.hides_clients) = (class::LISTENER, u32::from(form != SOCK_STREAM));
            found.port = if form == SOCK_DGRAM && port <= LAST_CHOSEN_PORT { port } else { 0 };
        }
        TCP_ESTABLISHED if form == SOCK_STREAM => {
            let other = u16::from_be(member(sock, SockPeerPort));
            let addresses: u64 = member(sock, SockAddresses);
            let ports = u64::from(port.min(other)) << 16 | u64::from(port.max(other));
            (found.class, found.port) = (class::TCP_CONNECTION, port);
            found.peer = (addresses ^ addresses >> 32) << 32 | ports;
        }
        _ => {}
    }
}

#[inline(always)]
fn classify_unix_socket(sock: u64, found: &mut Descriptor) {
    let peer = pointer(sock, UnixPeer);
    if peer == 0 {
        return;
    }
    // 0 once the other end is closed.
    let file = pointer(pointer(peer, SockSocket), SocketFile);
    found.peer = member(pointer(file, FileInode), InodeNumber);
    found.class = match (pointer(sock, UnixAddress), pointer(peer, UnixAddress)) {
        (0, 0) => class::SOCKET_PAIR,
        _ if found.peer == 0 => class::OTHER,
        (_, 0) => class::UNIX_ACCEPTED,
        (0, _) => class::UNIX_CONNECTED,
        // A client can have an address too, and then the two ends look alike.
        _ => {
            found.hides_clients = 1;
            class::UNIX_CONNECTED
        }
    };
}
