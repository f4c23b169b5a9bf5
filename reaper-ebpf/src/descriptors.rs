//! Who holds what. `/proc` cannot name the other end of a Unix socket, or count what passes.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use reaper_common::layout::Fact::*;
use reaper_common::record::{Descriptor, Header, class, kind};
use reaper_common::usage::descriptor_flag::{AWAITED, COUNTED, LOCKED};

use crate::memory::{fact, is_empty_list, member, plain_number, pointer};
use crate::output::Output;
use crate::snapshot::TaskContext;
use crate::task::Task;
use crate::{locks, sockets, traffic};

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const SOCKFS_MAGIC: u64 = 0x534f_434b;
const ANONYMOUS_MAGIC: u64 = 0x0904_1934;
/// Their inodes pass for regular files: message queues, and pidfds.
const MQUEUE_MAGIC: u64 = 0x1980_0202;
const PIDFS_MAGIC: u64 = 0x5049_4446;
const FMODE_READ: u32 = 0x1;
const FMODE_WRITE: u32 = 0x2;
const FMODE_PATH: u32 = 0x4000;
const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const S_IFDIR: u16 = 0o040_000;
const S_IFCHR: u16 = 0o020_000;
const S_IFIFO: u16 = 0o010_000;
const MEMORY_DEVICES: u32 = 1 << 20;
/// The minors of null, zero, full, random and urandom.
const HARMLESS_MINORS: u32 = 1 << 3 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 9;
const DEV_TUN: u32 = 10 << 20 | 200;
const DEV_FUSE: u32 = 10 << 20 | 229;
/// The first eight bytes of the names of epoll, eventfd and timerfd.
const HARMLESS_NAMES: [u64; 3] = [
    u64::from_ne_bytes(*b"[eventpo"),
    u64::from_ne_bytes(*b"[eventfd"),
    u64::from_ne_bytes(*b"[timerfd"),
];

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
        PIPEFS_MAGIC => classify_pipe(file, &mut found),
        SOCKFS_MAGIC => {
            sockets::classify(pointer(file, FilePrivate), &mut found);
            traffic::add_counts(&mut found);
        }
        ANONYMOUS_MAGIC if has_harmless_name(file) => found.class = class::NOWHERE,
        ANONYMOUS_MAGIC | MQUEUE_MAGIC | PIDFS_MAGIC => {}
        _ => {
            classify_by_type(file, inode, &mut found);
            if found.class == class::FILE {
                locks::classify(file, inode, is_output, &mut found);
            }
            // Two file systems can have the same inode number.
            found.inode ^= u64::from(member::<u32>(superblock, SuperblockDevice)) << 32;
        }
    }
    let is_harmless = matches!(found.class, class::FILE | class::NOWHERE) && found.flags != LOCKED;
    // Where stdout leads shows whether a process was meant to stay.
    if number == 1 || !is_harmless {
        found.holder = task.leader().key();
        output.send(&found);
    }
    0
}

#[inline(always)]
fn classify_pipe(file: u64, found: &mut Descriptor) {
    let pipe = pointer(file, FilePrivate);
    // A write starts a new buffer, unless the last one is still unread.
    (found.received, found.flags) = (member(pipe, PipeHead), COUNTED);
    found.exchanged = found.received;
    if member::<u32>(file, FileMode) & FMODE_WRITE != 0 {
        found.class = class::PIPE_WRITE;
        return;
    }
    found.class = class::PIPE_READ;
    if !is_empty_list(pipe + fact(PipeReaders)) {
        found.flags |= AWAITED;
    }
}

#[inline(always)]
fn classify_by_type(file: u64, inode: u64, found: &mut Descriptor) {
    let mode: u32 = member(file, FileMode);
    match member::<u16>(inode, InodeMode) & S_IFMT {
        S_IFREG | S_IFDIR => found.class = class::FILE,
        // It only names a place, and gives no access.
        _ if mode & FMODE_PATH != 0 => found.class = class::FILE,
        S_IFCHR => match member::<u32>(inode, InodeDevice) {
            DEV_TUN | DEV_FUSE => found.class = class::SERVED_DEVICE,
            device
                if device & !31 == MEMORY_DEVICES && HARMLESS_MINORS >> (device & 31) & 1 != 0 =>
            {
                found.class = class::NOWHERE
            }
            _ => {}
        },
        S_IFIFO if mode & FMODE_READ != 0 => {
            classify_pipe(file, found);
            found.class = class::FIFO;
        }
        _ => {}
    }
}

#[inline(always)]
fn has_harmless_name(file: u64) -> bool {
    let mut start = [0u64; 2];
    let name = pointer(pointer(file, FileEntry), EntryName);
    // SAFETY: the helper checks the address, and writes no more than the array holds.
    unsafe { bpf_probe_read_kernel_str(start.as_mut_ptr().cast(), 16, name as _) };
    HARMLESS_NAMES.iter().any(|&harmless| harmless == start[0])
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
