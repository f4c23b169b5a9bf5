//! Refused forks, and the limits that only the kernel can show.
//!
//! No tracepoint marks a refusal, and a runtime removes a cgroup as soon as it is empty. So the
//! cgroup's count is read at each exit, while all that filled the limit is still there.

use reaper_common::layout::Fact::*;
use reaper_common::record::{Allowance, Refusals, kind};

use crate::cgroup::{Cgroup, CgroupSet};
use crate::credentials::{CAP_SYS_ADMIN, Credentials};
use crate::memory::{fact, has, load, member, pointer, read};
use crate::output::{Output, Ring, header};
use crate::scope;
use crate::task::Task;

/// How far up the tightest limit is looked for.
const SEARCHED_LEVELS: u32 = 12;
/// What `max` in `pids.max` stands for.
const NO_LIMIT: u64 = (4 << 20) + 1;
const RLIMIT_NPROC: u64 = 6;
const CAP_SYS_ADMIN_OR_RESOURCE: u32 = 1 << CAP_SYS_ADMIN | 1 << 24;

/// The cgroups and counts that were last sent at an exit. A collision or a race costs a repeat.
static mut SENT: [(u64, u64); 256] = [(0, 0); 256];

/// The forks that were refused to the members of this set's pids cgroup.
#[inline(always)]
pub fn refusals<const TYPED: bool>(cgroups: CgroupSet<TYPED>) -> u64 {
    const FORK_FAILURES: u64 = 8;
    if has(PidsLocalEvents) {
        read(cgroups.pids_state() + fact(PidsLocalEvents) + FORK_FAILURES)
    } else if has(PidsRefusals) {
        member(cgroups.pids_state(), PidsRefusals)
    } else {
        0
    }
}

#[inline(never)]
pub fn report_new_refusals(task: Task, count: u64) {
    let cgroup = task.cgroups().pids().id();
    // SAFETY: the index is within the array, and a torn value only makes a record be sent again.
    let sent = unsafe { (&raw mut SENT).cast::<(u64, u64)>().add(cgroup as usize & 255) };
    // SAFETY: as above.
    if unsafe { sent.read_volatile() } != (cgroup, count) && scope::is_watched(task) {
        // SAFETY: as above.
        unsafe { sent.write_volatile((cgroup, count)) };
        report_refusals(task, count, Ring);
    }
}

#[inline(always)]
pub fn report_refusals(task: Task, count: u64, output: impl Output) {
    let mut record = Refusals {
        header: header(kind::REFUSALS, task.signal_member(SignalThreads)),
        process: task.leader().key(),
        cgroup: task.cgroups().pids().id(),
        count,
        ..Refusals::default()
    };
    let (mut state, mut tightest, mut least_room) = (task.cgroups().pids_state(), 0, u64::MAX);
    for _ in 0..SEARCHED_LEVELS {
        let parent = pointer(state, ControllerParent);
        // The root has no limit.
        if parent == 0 {
            break;
        }
        let max: u64 = member(state, PidsMax);
        let room = max.wrapping_sub(member(state, PidsCurrent)).wrapping_add(NO_LIMIT);
        if max < NO_LIMIT && room < least_room {
            (tightest, least_room) = (state, room);
        }
        state = parent;
    }
    record.tightest = Cgroup::<false>::of(tightest).id();
    record.max = member(tightest, PidsMax);
    record.current = member(tightest, PidsCurrent);
    output.send(&record);
}

#[inline(never)]
pub fn report_in_snapshot<const TYPED: bool>(task: Task<TYPED>, output: impl Output) {
    let count = refusals(task.cgroups());
    if count != 0 {
        report_refusals(task.untyped(), count, output);
    }
    let Some(credentials) = task.credentials() else { return };
    let uid = credentials.uid();
    if uid != 0 && !is_above_limits(credentials) {
        let max = load::<TYPED, _>(task.signal() + fact(SignalLimits) + RLIMIT_NPROC * 16);
        report_allowance(kind::USER_LIMIT, uid, task, max, tasks_of_user(credentials.0), output);
    }
    let pid = task.pid();
    if has(PidNamespaceMax) && pid.number(pid.level) == 1 && crate::pid::observed_number(pid) != 1 {
        const IS_OPEN: u32 = 1 << 31;
        let namespace = pid.namespace(pid.level);
        let max = member::<u32>(namespace, PidNamespaceMax).into();
        let used = (member::<u32>(namespace, PidNamespaceUsed) & !IS_OPEN).into();
        let inode = member(namespace, PidNamespaceInode);
        report_allowance(kind::NAMESPACE_LIMIT, inode, task, max, used, output);
    }
}

#[inline(always)]
fn report_allowance<const TYPED: bool>(
    kind: u32,
    id: u32,
    task: Task<TYPED>,
    max: u64,
    current: u64,
    output: impl Output,
) {
    if current * 20 >= max {
        output.send(&Allowance { header: header(kind, id), process: task.key(), max, current });
    }
}

#[inline(always)]
fn is_above_limits<const TYPED: bool>(credentials: Credentials<TYPED>) -> bool {
    credentials.capabilities() & CAP_SYS_ADMIN_OR_RESOURCE != 0 && credentials.level() == 0
}

#[inline(always)]
fn tasks_of_user(credentials: u64) -> u64 {
    if has(CountsOfLimits) {
        member(pointer(credentials, CredentialsCounts), CountsOfLimits)
    } else if has(CountsTasksIndex) {
        let counts = pointer(credentials, CredentialsCounts) + fact(CountsOfAll);
        read(counts + fact(CountsTasksIndex) * 8)
    } else {
        member::<u32>(pointer(credentials, CredentialsUser), UserTasks).into()
    }
}
