//! What a process has begun to run.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use reaper_common::layout::Fact::*;
use reaper_common::record::{Change, ExecFiles, MAX_ARGUMENT_BYTES, flag, kind};

use crate::claim::{Event, claim};
use crate::memory::pointer;
use crate::output::{RECORDS, Ring, header};
use crate::scope;
use crate::task::Task;

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> i32 {
    claim::<false>(Event::Exec, Task(context.arg(0)));
    report(&context);
    0
}

#[inline(never)]
pub fn report(context: &RawTracePointContext) {
    let task: Task = Task(context.arg(0));
    if !scope::is_watched(task) {
        return;
    }
    scope::introduce_parent(task, Ring);
    report_watched(context, task);
}

/// In its own frame: with the introduction's, it would pass the 512 bytes of stack that Linux 5.10 allows.
#[inline(never)]
fn report_watched(context: &RawTracePointContext, task: Task) {
    let memory = pointer(task.0, TaskMemory);
    let start = pointer(memory, MemoryArgumentsStart);
    // The environment follows the arguments, and is never read.
    let length = pointer(memory, MemoryArgumentsEnd).wrapping_sub(start);
    let mut change = Change { header: header(kind::EXEC, 0), task: task.describe() };
    change.task.flags |= task.privilege() | task.sigchld_mask();
    let request: u64 = context.arg(2);
    let path = pointer(request, ExecPath);
    if path != pointer(request, ExecInterpreter) {
        change.task.flags |= flag::SCRIPT;
    }
    let was_read = if may_lack_name(&change.task.comm) {
        change.task.flags |= flag::WITH_FILES;
        send::<ExecFiles, MAX_ARGUMENT_BYTES>(&change, start, length, |exec| {
            read_files(exec, path, task.executable_name())
        })
    } else if length <= 128 {
        send::<(), 128>(&change, start, length, |_| ())
    } else {
        send::<(), MAX_ARGUMENT_BYTES>(&change, start, length, |_| ())
    };
    if !was_read {
        debug!(context, "cannot read the arguments of PID {}", change.task.pid);
    }
}

/// It is as long as it can be, or is from `/proc/self/exe` or a descriptor's number.
#[inline(always)]
fn may_lack_name(comm: &[u8; 16]) -> bool {
    comm[14] != 0 || comm[0].is_ascii_digit() || matches!(comm, [b'e', b'x', b'e', 0, ..])
}

#[repr(C)]
struct Exec<Files, const ROOM: usize> {
    change: Change,
    files: Files,
    arguments: [u8; ROOM],
}

#[inline(always)]
fn read_files(exec: *mut Exec<ExecFiles, MAX_ARGUMENT_BYTES>, path: u64, executable: u64) {
    // SAFETY: each helper checks its address, and writes no more than the array holds.
    unsafe {
        // Only to learn its length, before the arguments take that room.
        let room = MAX_ARGUMENT_BYTES as u32;
        let length =
            bpf_probe_read_kernel_str((&raw mut (*exec).arguments).cast(), room, path as _);
        let end = path + (length as u64).saturating_sub(256);
        let end = if length < room.into() { end } else { 0 };
        bpf_probe_read_kernel_str((&raw mut (*exec).files.path).cast(), 256, end as _);
        bpf_probe_read_kernel_str((&raw mut (*exec).files.executable).cast(), 256, executable as _);
    }
}

#[inline(always)]
fn send<Files: 'static, const ROOM: usize>(
    change: &Change,
    start: u64,
    length: u64,
    add_files: impl FnOnce(*mut Exec<Files, ROOM>),
) -> bool {
    let flags = Ring::wake_flags();
    let Some(mut entry) = RECORDS.reserve::<Exec<Files, ROOM>>(0) else {
        Ring::count_loss();
        return true;
    };
    let exec = entry.as_mut_ptr();
    add_files(exec);
    // Hidden from the compiler, which would otherwise drop the bound that the verifier needs.
    let length = core::hint::black_box(length).min(ROOM as u64) as u32;
    // SAFETY: the entry has room for all parts, and the reader takes only `length` bytes.
    let was_read = unsafe {
        (*exec).change = *change;
        (*exec).change.header.value = length;
        bpf_probe_read_user((&raw mut (*exec).arguments).cast(), length, start as _) == 0
    };
    entry.submit(flags);
    was_read
}
