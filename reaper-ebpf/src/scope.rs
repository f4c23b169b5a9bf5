//! Which tasks are watched: those that the observer's PID namespace can see, below `--cgroup`.

use reaper_common::blank::Setting::*;
use reaper_common::record::{self, Change, UNIFIED, flag, kind};

use crate::blank::setting;
use crate::cgroup::{Cgroup, CgroupSet};
use crate::output::{Output, header};
use crate::pid::{is_nested, observed_number};
use crate::task::{PF_KTHREAD, Task};

/// `--cgroup` is looked for among this many cgroups at each end of a task's path.
const SEARCHED_LEVELS: u64 = 16;

/// Ids of cgroups that were found below `--cgroup`, since the walk up reads cold memory. An id is
/// never reused, and a cgroup never gets another parent. A collision costs a new walk.
static mut KNOWN_WITHIN: [u64; 256] = [0; 256];

#[inline(always)]
pub fn covers<const TYPED: bool>(cgroups: CgroupSet<TYPED>) -> bool {
    let scope = setting(ScopeId);
    if scope == 0 {
        return true;
    }
    let is_unified = setting(ScopeHierarchy) == UNIFIED as u64;
    let cgroup = if is_unified { cgroups.unified() } else { cgroups.pids() };
    // What a helper reads may have been freed, and so must not be remembered.
    if !TYPED {
        return is_within(scope, cgroup);
    }
    let id = cgroup.id();
    if is_known_within(id) {
        return true;
    }
    let is_covered = is_within(scope, cgroup);
    if is_covered {
        // SAFETY: each slot is one word, which is read and written whole.
        unsafe { slot_of(id).write_volatile(id) };
    }
    is_covered
}

#[inline(always)]
fn slot_of(id: u64) -> *mut u64 {
    (&raw mut KNOWN_WITHIN).cast::<u64>().wrapping_add(id as usize & 255)
}

#[inline(always)]
fn is_known_within(id: u64) -> bool {
    // SAFETY: each slot is one word, which is read and written whole.
    id != 0 && unsafe { slot_of(id).read_volatile() } == id
}

/// Describes a task that is plainly watched and needs no introductions, as nearly all are.
///
/// Everything is read before anything is decided. These programs run with cold caches, where a
/// branch between two reads makes the second wait for the first. The price is a wasted description
/// of each task that is not routine. A raw program calls a helper for each read and never gains.
#[inline(always)]
pub fn describe_if_routine<const TYPED: bool>(task: Task<TYPED>) -> Option<record::Task> {
    if !TYPED || is_nested() {
        return None;
    }
    let parent = task.parent();
    let (flags, cgroups) = (task.flags() | parent.flags(), (task.cgroups(), parent.cgroups()));
    let described = task.describe();
    let [unified, pids] = described.cgroups;
    let id = if setting(ScopeHierarchy) == UNIFIED as u64 { unified } else { pids };
    let is_covered = setting(ScopeId) == 0 || is_known_within(id);
    (is_covered && cgroups.0 == cgroups.1 && flags & PF_KTHREAD == 0).then_some(described)
}

#[inline(never)]
fn is_within<const TYPED: bool>(scope: u64, leaf: Cgroup<TYPED>) -> bool {
    let mut cgroup = leaf;
    for _ in 0..SEARCHED_LEVELS {
        if cgroup.id() == scope {
            return true;
        }
        let Some(parent) = cgroup.parent() else { return false };
        cgroup = parent;
    }
    is_near_the_root_above(scope, leaf.untyped())
}

/// For a cgroup that is at least [`SEARCHED_LEVELS`] deep.
#[inline(always)]
fn is_near_the_root_above(scope: u64, deep: Cgroup) -> bool {
    (0..SEARCHED_LEVELS).any(|level| deep.ancestor_id(level) == scope)
}

/// Whether it is a user process with a number in the observer's namespace.
#[inline(always)]
pub fn is_visible<const TYPED: bool>(task: Task<TYPED>) -> bool {
    if is_nested() { observed_number(task.pid()) != 0 } else { task.flags() & PF_KTHREAD == 0 }
}

#[inline(always)]
pub fn is_watched<const TYPED: bool>(task: Task<TYPED>) -> bool {
    covers(task.cgroups()) && is_visible(task)
}

/// Prepares the reader for a record about `task`: its parent, if that is not watched, and its
/// cgroup paths, unless they came with the parent already.
#[inline(always)]
pub fn introduce_surroundings<const TYPED: bool>(task: Task<TYPED>, output: impl Output) {
    let (parent, cgroups) = (task.parent(), task.cgroups());
    if parent.cgroups() != cgroups || !is_visible(parent) {
        task.untyped().cgroups().announce(output);
        introduce(parent.untyped(), output);
    }
}

/// Tells the reader of a process that a record will refer to, unless it is watched anyway.
#[inline(never)]
pub fn introduce(other: Task, output: impl Output) {
    if !is_watched(other) {
        report(kind::OUTSIDER, other, output);
    }
}

#[inline(never)]
pub fn report(kind: u32, task: Task, output: impl Output) {
    let mut change = Change { header: header(kind, 0), task: task.describe() };
    change.task.flags |= task.privilege() | (task.flags() / PF_KTHREAD % 2 * flag::KERNEL_THREAD);
    output.send(&change);
}

/// The same for the parent of a watched task, quicker in the usual case.
#[inline(always)]
pub fn introduce_parent<const TYPED: bool>(task: Task<TYPED>, output: impl Output) {
    let parent = task.parent();
    if setting(ScopeId) != 0 && parent.cgroups() != task.cgroups() {
        introduce(parent.untyped(), output);
    }
}
