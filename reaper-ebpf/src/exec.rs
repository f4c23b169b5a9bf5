//! What a process has begun to run.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use reaper_common::layout::Fact::*;
use reaper_common::record::{Change, MAX_ARGUMENT_BYTES, kind};

use crate::memory::pointer;
use crate::output::{RECORDS, Ring, header};
use crate::scope;
use crate::stand_in::{Event, claim};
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
    let memory = pointer(task.0, TaskMemory);
    let start = pointer(memory, MemoryArgumentsStart);
    // The environment follows the arguments, and is never read.
    let length = pointer(memory, MemoryArgumentsEnd).wrapping_sub(start);
    let mut change = Change { header: header(kind::EXEC, 0), task: task.describe() };
    change.task.flags |= task.privilege() | task.sigchld_mask();
    let was_read = match length {
        ..=128 => send_exec::<128>(&change, start, length),
        _ => send_exec::<MAX_ARGUMENT_BYTES>(&change, start, length),
    };
    if !was_read {
        debug!(context, "cannot read the arguments of PID {}", change.task.pid);
    }
}

#[repr(C)]
struct Exec<const ROOM: usize> {
    change: Change,
    arguments: [u8; ROOM],
}

#[inline(always)]
fn send_exec<const ROOM: usize>(change: &Change, start: u64, length: u64) -> bool {
    let flags = Ring::wake_flags();
    let Some(mut entry) = RECORDS.reserve::<Exec<ROOM>>(0) else {
        Ring::count_loss();
        return true;
    };
    // Hidden from the compiler, which would otherwise drop the bound that the verifier needs.
    let length = core::hint::black_box(length).min(ROOM as u64) as u32;
    let exec = entry.as_mut_ptr();
    // SAFETY: the entry has room for both parts, and the reader takes only `length` bytes.
    let was_read = unsafe {
        (*exec).change = *change;
        (*exec).change.header.value = length;
        bpf_probe_read_user((&raw mut (*exec).arguments).cast(), length, start as _) == 0
    };
    entry.submit(flags);
    was_read
}
