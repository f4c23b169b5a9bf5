//! Who sent a fatal signal, and who adopts a child that is already dead.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use reaper_common::layout::Fact::*;
use reaper_common::record::{Link, Signal, kind, signal_flag};

use crate::memory::member;
use crate::output::{Output, Ring, header};
use crate::task::{PF_EXITING, SIGCHLD, Task};
use crate::{lifecycle, scope};

/// SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM, which ask for an end even when they are handled.
const REQUESTS_TO_END: u32 = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 9 | 1 << 15;
/// SIGCONT, the four stop signals, SIGURG and SIGWINCH.
const NEVER_FATAL: u32 = 0b11_1111 << 18 | 1 << 28;

const DELIVERED: u32 = 0;
const IGNORED: u32 = 1;
const DELIVERED_WITHOUT_INFO: u32 = 4;

#[raw_tracepoint]
fn signal_generate(context: RawTracePointContext) -> i32 {
    let (number, info, target) = (context.arg::<u32>(0), context.arg(1), Task(context.arg(2)));
    if number == SIGCHLD {
        report_adoption(info, target);
        return 0;
    }
    let flags = match context.arg(4) {
        DELIVERED | DELIVERED_WITHOUT_INFO if may_end(target, number) => 0,
        IGNORED if asks_to_end(number) => signal_flag::DROPPED,
        _ => return 0,
    };
    if scope::is_watched(target) {
        report_signal(number, info, target, flags);
    }
    0
}

#[inline(never)]
fn report_signal(number: u32, info: u64, target: Task, flags: u32) {
    let sender = if is_from_a_process(info) { Task::current().describe() } else { <_>::default() };
    let (target, sender_uid) = (target.leader().key(), Task::current().uid());
    Ring.send(&Signal { header: header(kind::SIGNAL, number), target, sender, sender_uid, flags });
}

#[inline(always)]
fn report_adoption(info: u64, adopter: Task) {
    let dying = Task::current();
    if dying.exit_state() != 0 {
        // It may have been adopted since its exit record. Only the record of its reap would show
        // that otherwise, and the kernel can put that off without limit.
        if adopter.can_adopt() {
            lifecycle::report_exit(dying);
        }
    } else if dying.flags() & PF_EXITING != 0 && scope::is_watched(dying) {
        // A parent notifies the adopter of each of its zombies just before it becomes one itself.
        scope::introduce(adopter, Ring);
        let header = header(kind::ZOMBIE_ADOPTED, member(info, SiginfoChild));
        Ring.send(&Link { header, from: dying.leader().key(), to: adopter.leader().key() });
    }
}

#[inline(always)]
fn asks_to_end(number: u32) -> bool {
    1u32.checked_shl(number).unwrap_or(0) & REQUESTS_TO_END != 0
}

#[inline(always)]
fn may_end(target: Task, number: u32) -> bool {
    let bit = 1u32.checked_shl(number).unwrap_or(0);
    asks_to_end(number) || (bit & NEVER_FATAL == 0 && target.handler(number) == 0)
}

/// Otherwise the current task is merely the one that was interrupted, or that faulted.
#[inline(always)]
fn is_from_a_process(info: u64) -> bool {
    const SI_USER: i32 = 0;
    const SI_QUEUE: i32 = -1;
    const SI_TKILL: i32 = -6;
    match info {
        0 => true,
        1 => false,
        _ => matches!(member(info, SiginfoCode), SI_USER | SI_QUEUE | SI_TKILL),
    }
}
