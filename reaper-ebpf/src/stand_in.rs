//! Reports what the kernel kept from a program.
//!
//! From Linux 7 on a program can be preempted, and until it resumes the kernel skips it for every
//! other task on that CPU. Stand-ins run after it, and return at once if it has had the event.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;

use crate::claim::{Event, claim};
use crate::task::Task;
use crate::{exec, lifecycle};

/// How many events each stand-in has reported, in the loader's order.
#[map]
static RESCUED: PerCpuArray<u64> = PerCpuArray::with_max_entries(7, 0);

macro_rules! stand_ins {
    ($($number:literal: $name:ident for $event:ident by $report:path;)*) => {$(
        #[raw_tracepoint]
        fn $name(context: RawTracePointContext) -> i32 {
            if claim::<false>(Event::$event, Task(context.arg(0))) {
                if let Some(rescued) = RESCUED.get_ptr_mut($number) {
                    // SAFETY: the slot is this program's on this CPU, where it never runs twice at once.
                    unsafe { *rescued += 1 };
                }
                $report(&context);
            }
            0
        }
    )*};
}

stand_ins! {
    0: fork_stand_in_0 for Fork by fork;
    1: exec_stand_in_0 for Exec by exec::report;
    2: exec_stand_in_1 for Exec by exec::report;
    3: exec_stand_in_2 for Exec by exec::report;
    4: exit_stand_in_0 for Exit by exit;
    5: exit_stand_in_1 for Exit by exit;
    6: exit_stand_in_2 for Exit by exit;
}

#[inline(always)]
fn fork(context: &RawTracePointContext) {
    lifecycle::report_fork::<false>(Task(context.arg(0)));
}

/// Out of line, so that the object has it once.
#[inline(never)]
fn exit(context: &RawTracePointContext) {
    lifecycle::report_end_of_thread::<false>(Task(context.arg(0)));
}
