//! File locks that a process waits for. `/proc/locks` names only who took one, not who holds it now.

use reaper_common::layout::Fact::{self, *};
use reaper_common::record::class;

use crate::memory::{fact, has, member, pointer, read};

/// How many of a file's locks of each kind are looked at.
const MAX_LOCKS: u32 = 8;

/// The class and the peer of a descriptor, if its file has such a lock.
#[inline(always)]
pub fn classify(file: u64, inode: u64) -> Option<(u16, u64)> {
    let locks = if has(InodeLocks) { pointer(inode, InodeLocks) } else { 0 };
    if locks == 0 {
        return None;
    }
    let lock = match first_with_a_waiter(locks, LocksOfFlock) {
        0 => first_with_a_waiter(locks, LocksOfFcntl),
        lock => lock,
    };
    if lock == 0 {
        return None;
    }
    if pointer(lock, LockFile) != file {
        return Some((class::LOCKED_FILE, 0));
    }
    let waiter = pointer(lock, LockWaiters) - fact(LockWaiterLink);
    let pid = |lock| u64::from(member::<u32>(lock, LockTaker));
    Some((class::LOCK_HOLDER, pid(lock) << 32 | pid(waiter)))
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
        if pointer(lock, LockWaiters) != lock + fact(LockWaiters) {
            return lock;
        }
        link = read(link);
    }
    0
}
