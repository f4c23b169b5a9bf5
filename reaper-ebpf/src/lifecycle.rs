//! Fork, exit, free and cgroup moves.

use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use reaper_common::record::{self, Change, Header, Key, Link, kind};

use crate::cgroup::Cgroup;
use crate::claim::{Event, claim};
use crate::output::{Ring, header};
use crate::task::Task;
use crate::{limits, scope};

/// What runs for every process comes twice. The loader takes the typed program, which costs far
/// less, and the raw one on a kernel whose verifier refuses that.
macro_rules! typed_and_raw {
    ($typed:ident, $raw:ident, $report:ident(argument $task:literal) $(, $event:path)?) => {
        #[btf_tracepoint]
        fn $typed(context: BtfTracePointContext) -> i32 {
            $(claim($event, Task::<true>(context.arg($task)));)?
            $report(Task::<true>(context.arg($task)));
            0
        }

        #[raw_tracepoint]
        fn $raw(context: RawTracePointContext) -> i32 {
            $(claim($event, Task::<false>(context.arg($task)));)?
            $report(Task::<false>(context.arg($task)));
            0
        }
    };
}

typed_and_raw!(typed_sched_process_fork, sched_process_fork, report_fork(argument 1), Event::Fork);
typed_and_raw!(typed_sched_process_exit, sched_process_exit, report_end_of_thread(argument 0), Event::Exit);
typed_and_raw!(typed_sched_process_free, sched_process_free, report_free(argument 0));

/// Keeps a record off the stack of the caller, whose other calls need that room.
#[inline(never)]
fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[inline(always)]
pub fn report_fork<const TYPED: bool>(child: Task<TYPED>) {
    if !child.is_leader() {
        return;
    }
    let send_if_routine = move || scope::describe_if_routine(child).map(|it| send_fork(child, it));
    if in_own_frame(send_if_routine).is_none() && scope::is_watched(child) {
        scope::introduce_surroundings(child, Ring);
        in_own_frame(move || send_fork(child, child.describe()));
    }
}

#[inline(always)]
fn send_fork<const TYPED: bool>(child: Task<TYPED>, task: record::Task) {
    // Higher up, the parent's namespace is the root or the child's own.
    let for_parent =
        if task.level > 1 { child.pid().number(child.parent().pid().level) } else { 0 };
    // The kernel has only just read the clock for it. A snapshot that runs between then and now
    // can take the child for missing until the next one, which only makes reaper more careful.
    let header = Header { kind: kind::FORK, value: for_parent, time: task.key.started };
    Ring::send_routine(&Change { header, task }, header.time);
}

#[inline(always)]
pub fn report_end_of_thread<const TYPED: bool>(task: Task<TYPED>) {
    let routine = if task.is_last_thread() { scope::describe_if_routine(task) } else { None };
    let refusals = limits::refusals(task.cgroups());
    if refusals != 0 {
        limits::report_new_refusals(task.untyped(), refusals);
    }
    match routine {
        Some(described) => send_exit(task, described),
        None => report_exit(task),
    }
}

#[inline(always)]
pub fn report_exit<const TYPED: bool>(task: Task<TYPED>) {
    if task.is_last_thread() && scope::is_watched(task) {
        scope::introduce_parent(task, Ring);
        in_own_frame(move || send_exit(task, task.describe()));
    }
}

#[inline(always)]
fn send_exit<const TYPED: bool>(task: Task<TYPED>, described: record::Task) {
    let mut change = Change { header: header(kind::EXIT, 0), task: described };
    let (status, flags) = task.ending(&change.task);
    change.header.value = status;
    change.task.flags |= flags;
    Ring::send_routine(&change, change.header.time);
}

/// Runs a grace period after the reap, when the task has no PID any more.
#[inline(always)]
fn report_free<const TYPED: bool>(task: Task<TYPED>) {
    // The task has left the cache by now. Read together, its members are waited for only once.
    let (key, cgroups) = (task.key(), task.cgroups());
    if !task.is_leader() || !scope::covers(cgroups) {
        return;
    }
    // The parent may have been freed, and only the helper may read such memory.
    let is_with_adopter = Task::<false>(task.parent().0).can_adopt();
    let last_parent = if is_with_adopter { last_adopter(task) } else { Key::default() };
    let header = header(kind::FREE, 0);
    Ring::send_routine(&Link { header, from: key, to: last_parent }, header.time);
}

/// The parent's memory can be given to a new task even as we read. That starts as a copy of whoever
/// forked it, which the second look at the leader exposes. The reader rejects a finished new
/// process, since it is younger than the last parent.
#[inline(always)]
fn last_adopter<const TYPED: bool>(task: Task<TYPED>) -> Key {
    let parent = task.parent().untyped();
    if parent.leader() != parent {
        return Key::default();
    }
    let key = parent.key();
    if parent.leader() != parent || !parent.can_adopt() {
        return Key::default();
    }
    if parent.exit_state() == 0 {
        scope::introduce_parent(task, Ring);
    }
    key
}

#[raw_tracepoint]
fn cgroup_attach_task(context: RawTracePointContext) -> i32 {
    let (destination, task): (Cgroup, Task) = (Cgroup(context.arg(0)), Task(context.arg(2)));
    let cgroups = task.cgroups();
    let hierarchy = destination.hierarchy();
    let matters =
        hierarchy == cgroups.unified().hierarchy() || hierarchy == cgroups.pids().hierarchy();
    if !matters || !task.is_leader() || !scope::is_visible(task) {
        return 0;
    }
    if scope::covers(cgroups) {
        cgroups.announce(Ring);
        scope::introduce(task.parent(), Ring);
        scope::report(kind::MOVE, task, Ring);
    } else {
        scope::report(kind::LEAVE, task, Ring);
    }
    0
}
