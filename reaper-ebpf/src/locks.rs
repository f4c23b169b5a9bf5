//! File locks. `/proc/locks` names only who took one, not who holds it now.

use reaper_common::layout::Fact::{self, *};
use reaper_common::record::{Descriptor, class};
use reaper_common::usage::descriptor_flag::LOCKED;

use crate::memory::{fact, has, is_empty_list, member, pointer, read};

/// How many of a file's locks of each kind are looked at.
const MAX_LOCKS: u32 = 8;

/// Of a regular file or a folder. As an output it keeps its class.
#[inline(always)]
pub fn classify(file: u64, inode: u64, is_output: bool, found: &mut Descriptor) {
    let locks = if has(InodeLocks) { pointer(inode, InodeLocks) } else { 0 };
    if locks == 0 {
        return;
    }
    let (of_flock, of_fcntl) = (locks + fact(LocksOfFlock), locks + fact(LocksOfFcntl));
    if may_have_one_of(file, of_flock) || may_have_one_of(file, of_fcntl) {
        found.flags = LOCKED;
    }
    let lock = match first_with_a_waiter(locks, LocksOfFlock) {
        0 => first_with_a_waiter(locks, LocksOfFcntl),
        lock => lock,
    };
    if lock == 0 || is_output {
        return;
    }
    found.class = class::LOCKED_FILE;
    if pointer(lock, LockFile) == file {
        let waiter = pointer(lock, LockWaiters) - fact(LockWaiterLink);
        let pid = |lock| u64::from(member::<u32>(lock, LockTaker));
        (found.class, found.peer) = (class::LOCK_HOLDER, pid(lock) << 32 | pid(waiter));
    }
}

/// True too if the list is longer than what is looked at.
#[inline(never)]
fn may_have_one_of(file: u64, head: u64) -> bool {
    let mut link: u64 = read(head);
    for _ in 0..MAX_LOCKS {
        if link == head || link == 0 {
            return false;
        }
        if pointer(link - fact(LockLink), LockFile) == file {
            return true;
        }
        link = read(link);
    }
    link != head
}

/// Or 0. The lists are read with no lock, so a wrong answer lasts until the next scan.
#[inline(always)]
fn first_with_a_waiter(locks: u64, list: Fact) -> u64 {
    let head = locks + fact(list);
    let mut link: u64 = read(head);
    for _ in 0..MAX_LOCKS {
        if link == head || link == 0 {
            break;
        }
        let lock = link - fact(LockLink);
        if !is_empty_list(lock + fact(LockWaiters)) {
            return lock;
        }
        link = read(link);
    }
    0
}
