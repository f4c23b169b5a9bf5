//! The task iterators. The kernel may run one twice for a task, so none keeps a count.

use aya_ebpf::bindings::seq_file;
use reaper_common::layout::Fact::*;
use reaper_common::record::{Observer, Sighting, flag, kind};

use crate::cgroup::CgroupSet;
use crate::memory::{fact, has, is_set, load, member, plain_number, pointer};
use crate::output::{IteratorFile, Output, header};
use crate::pid::{Pid, set_observer};
use crate::task::{SIGCHLD, Task, flag_if_zero};
use crate::{limits, scope};

const EXIT_DEAD: u32 = 0x10;
const EXIT_ZOMBIE: u32 = 0x20;
/// With the v1 freezer's own state from Linux 6.1 on, which `ps` shows as D too.
const TASK_UNINTERRUPTIBLE_OR_FROZEN: u32 = 0x2 | 0x8000;
const TASK_NOLOAD: u32 = 0x400;
const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
const PF_FORKNOEXEC: u32 = 0x40;
const PIDTYPE_PGID: u64 = 2;
const PIDTYPE_SID: u64 = 3;
const SIGHUP: u32 = 1;
const SIG_IGN: u64 = 1;

/// The start of the context of both the `task` and the `task_file` iterator.
#[repr(C)]
pub struct TaskContext {
    meta: *const *mut seq_file,
    task: u64,
}

impl TaskContext {
    /// Nothing in the last call of a pass.
    #[inline(always)]
    pub fn open<const TYPED: bool>(&self) -> Option<(Task<TYPED>, IteratorFile)> {
        // SAFETY: the kernel always passes a meta record, whose first member is the file.
        let file = IteratorFile(unsafe { *self.meta });
        let task = if TYPED { self.task } else { plain_number(self.task) };
        (task != 0).then_some((Task(task), file))
    }
}

/// Finds the observer's namespaces. Paths are those that its PID 1 sees, so that a pod with
/// the host's PIDs and a cgroup namespace of its own still reports the node's.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn locate(context: &TaskContext) -> i32 {
    let Some((task, file)) = context.open::<false>() else { return 0 };
    let observer = Task::current();
    if task == observer {
        let pid = observer.pid();
        set_observer(pid);
        let init = pointer(pid.namespace(pid.level), PidNamespaceInit);
        let namespace = pointer(pointer(init, TaskNamespaces), NamespacesCgroup);
        let roots = CgroupSet(pointer(namespace, CgroupNamespaceRoot));
        roots.announce(file);
        Task::<false>(init).cgroups().announce(file);
        let header = header(kind::OBSERVER, 0);
        file.send(&Observer { header, own: observer.leader().key(), cgroup_roots: roots.ids() });
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn typed_snapshot(context: &TaskContext) -> i32 {
    report_task::<true>(context)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn snapshot(context: &TaskContext) -> i32 {
    report_task::<false>(context)
}

#[inline(always)]
fn report_task<const TYPED: bool>(context: &TaskContext) -> i32 {
    let Some((task, file)) = context.open::<TYPED>() else { return 0 };
    if !task.is_leader() || task.exit_state() == EXIT_DEAD || !scope::is_watched(task) {
        return 0;
    }
    scope::introduce_surroundings(task, file);
    if let Some(tracer) = task.tracer() {
        scope::introduce(tracer, file);
    }
    report_sighting(task, file);
    if task.exit_state() == 0 {
        limits::report_in_snapshot(task, file);
    }
    0
}

#[inline(never)]
fn report_sighting<const TYPED: bool>(task: Task<TYPED>, file: IteratorFile) {
    let mut sighting = Sighting::default();
    if let Some(tracer) = task.tracer() {
        sighting.tracer = tracer.leader().key();
    }
    sighting.header = header(kind::SIGHTING, 0);
    sighting.task = task.describe();
    let level = sighting.task.level.into();
    sighting.threads = task.signal_member(SignalThreads);
    sighting.session = Pid::at::<TYPED>(pid_of_type(task, PIDTYPE_SID)).number(level);
    sighting.pid_namespace = member(task.pid().namespace(level), PidNamespaceInode);
    sighting.uid = task.uid();
    sighting.task.flags |= if task.is_group_exiting() {
        let (status, flags) = task.ending(&sighting.task);
        sighting.header.value = status;
        let is_zombie = task.exit_state() == EXIT_ZOMBIE && sighting.threads <= 1;
        flags | if is_zombie { flag::ZOMBIE } else { flag::EXITING | core_dump_flag(task) }
    } else {
        habit_flags(task) | task.untyped().naming() | freezer_flag(task.untyped())
    };
    sighting.task.flags |= state_flags(task) | birth_flags(task) | task.privilege();
    file.send(&sighting);
}

#[inline(never)]
fn freezer_flag(task: Task) -> u32 {
    flag_if_zero(task.cgroups().freezing(), flag::FROZEN) ^ flag::FROZEN
}

#[inline(always)]
fn core_dump_flag<const TYPED: bool>(task: Task<TYPED>) -> u32 {
    if !has(SignalCoreDump) {
        return 0;
    }
    is_set::<false>(pointer(task.signal(), SignalCoreDump)) * flag::DUMPS_CORE
}

#[inline(always)]
fn pid_of_type<const TYPED: bool>(task: Task<TYPED>, index: u64) -> u64 {
    load::<TYPED, _>(task.signal() + fact(SignalPids) + index * 8)
}

/// By arithmetic alone, because each branch here would double the verifier's work. Subtraction is
/// the only kind that it allows between typed pointers.
#[inline(always)]
fn habit_flags<const TYPED: bool>(task: Task<TYPED>) -> u32 {
    let (group, session) = (pid_of_type(task, PIDTYPE_PGID), pid_of_type(task, PIDTYPE_SID));
    let folders: u64 = task.member(TaskFolders);
    let folder = |which| load::<TYPED, u64>(folders + fact(which));
    flag_if_zero(task.handler(SIGHUP) ^ SIG_IGN, flag::IGNORES_HANGUP)
        | (flag_if_zero(task.handler(SIGCHLD) >> 1, flag::HANDLES_SIGCHLD) ^ flag::HANDLES_SIGCHLD)
        | task.sigchld_mask()
        | flag_if_zero(group.wrapping_sub(task.member(TaskPid)), flag::GROUP_LEADER)
        | flag_if_zero(pointer(group, PidTasks), flag::GROUP_LOST_LEADER)
        | flag_if_zero(group.wrapping_sub(session), flag::GROUP_IS_SESSION)
        | flag_if_zero((!task.flags() & PF_FORKNOEXEC).into(), flag::ONLY_FORKED)
        | flag_if_zero(
            folder(FoldersRoot).wrapping_sub(folder(FoldersCurrent)),
            flag::WORKS_IN_ROOT_FOLDER,
        )
}

#[inline(always)]
pub fn state_flags<const TYPED: bool>(task: Task<TYPED>) -> u32 {
    match task.member::<u32>(TaskState) {
        state if state & TASK_STOPPED_OR_TRACED != 0 => flag::STOPPED,
        state if state & TASK_NOLOAD != 0 => 0,
        state if state & TASK_UNINTERRUPTIBLE_OR_FROZEN != 0 => flag::BLOCKED,
        _ => 0,
    }
}

#[inline(always)]
fn birth_flags<const TYPED: bool>(task: Task<TYPED>) -> u32 {
    let at_birth: u64 = task.member(TaskParentExecId);
    let of_parent: u64 = task.parent().member(TaskSelfExecId);
    match at_birth {
        _ if at_birth > of_parent => flag::FOREIGN_BIRTH,
        _ if at_birth < of_parent => flag::PREDATES_PARENT_EXEC,
        _ => 0,
    }
}
