//! Who sent a signal that may end a process, and who adopts a child that is already dead.

use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use reaper_common::layout::Fact::*;
use reaper_common::record::{COLLECTING_CODE, Link, Signal, kind, signal_flag};

use crate::memory::{member, plain_number};
use crate::output::{Output, Ring, header};
use crate::task::{PF_EXITING, SIGCHLD, Task};
use crate::{lifecycle, scope, signal_rate};

/// SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM, which ask for an end even when they are handled.
const REQUESTS_TO_END: u32 = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 9 | 1 << 15;
/// SIGCONT and the four stop signals.
const NEVER_OF_INTEREST: u32 = 0b1_1111 << 18;
const SIGURG: u32 = 23;
/// It kills nothing, but Apache's image is stopped with it.
const SIGWINCH: u32 = 28;

const DELIVERED: u32 = 0;
const IGNORED: u32 = 1;
const DELIVERED_WITHOUT_INFO: u32 = 4;
const DEFAULT_ACTION: u64 = 0;
const IGNORE_ACTION: u64 = 1;

/// For how long after an init got a signal from outside, others are taken to be passing it on.
const PASSED_ON_WITHIN: u64 = 10_000_000_000;
/// When each signal was last sent to an init from outside.
static mut SENT_TO_AN_INIT: [u64; 64] = [0; 64];

#[btf_tracepoint]
fn typed_signal_generate(context: BtfTracePointContext) -> i32 {
    let (number, target) = (context.arg(0), Task::<true>(context.arg(2)));
    // Nearly every signal is a SIGCHLD for an ordinary parent. An init that exits has lost its mark.
    if number != SIGCHLD || target.can_adopt() || target.is_group_exiting() {
        report_typed(number, context.arg(1), target, context.arg(4));
    }
    0
}

/// Out of line, so that the usual case is short.
#[inline(never)]
fn report_typed(number: u32, info: u64, target: Task<true>, result: u32) {
    report(number, plain_number(info), target.untyped(), result)
}

#[raw_tracepoint]
fn signal_generate(context: RawTracePointContext) -> i32 {
    report(context.arg(0), context.arg(1), Task(context.arg(2)), context.arg(4));
    0
}

#[inline(always)]
fn report(number: u32, info: u64, target: Task, result: u32) {
    if number == SIGCHLD {
        return report_adoption(info, target);
    }
    if number == SIGURG {
        return report_collecting(info, target);
    }
    let is_dropped = match result {
        DELIVERED | DELIVERED_WITHOUT_INFO => false,
        IGNORED => true,
        _ => return,
    };
    if !is_among(number, NEVER_OF_INTEREST) && is_worth_a_record(number, info, target, is_dropped) {
        report_signal(number, info, target, is_dropped);
    }
}

#[inline(never)]
fn is_worth_a_record(number: u32, info: u64, target: Task, is_dropped: bool) -> bool {
    let is_sent = is_from_a_process(info);
    let may_end = is_among(number, REQUESTS_TO_END)
        || (!is_dropped && number != SIGWINCH && target.handler(number) == DEFAULT_ACTION);
    if !may_end && !is_sent {
        return false;
    }
    let now = header(0, 0).time;
    // SAFETY: the index is within the array, and a race only moves the end of the wait.
    let to_an_init = unsafe { (&raw mut SENT_TO_AN_INIT).cast::<u64>().add(number as usize & 63) };
    // A runtime can stop a container with any signal.
    let may_be_a_stop =
        is_sent && target.is_live_init() && Task::current().pid().level < target.pid().level;
    if may_be_a_stop {
        // SAFETY: as above.
        unsafe { to_an_init.write_volatile(now) };
    }
    // SAFETY: as above.
    let is_passed_on = now.wrapping_sub(unsafe { to_an_init.read_volatile() }) < PASSED_ON_WITHIN;
    if !(may_end || is_passed_on) || !scope::is_watched(target) {
        return false;
    }
    let is_ending = target.is_group_exiting();
    if is_ending && is_dropped {
        return false;
    }
    // The signal has just doomed it, which happens once.
    if is_ending && target.flags() & PF_EXITING == 0 {
        return true;
    }
    let sender = if is_sent { member(Task::current().0, TaskTgid) } else { 0 };
    signal_rate::allows(target, sender, number, now, may_be_a_stop)
}

#[inline(never)]
fn report_signal(number: u32, info: u64, target: Task, is_dropped: bool) {
    let (current, action) = (Task::current(), target.handler(number));
    let mut flags = (u32::from(is_dropped) * signal_flag::DROPPED)
        | (u32::from(action > IGNORE_ACTION) * signal_flag::HAS_HANDLER)
        | (u32::from(action == IGNORE_ACTION) * signal_flag::SET_TO_IGNORE);
    // The kernel sends it in the parent's name, with no details.
    if info == 0
        && current.flags() & PF_EXITING != 0
        && member::<u32>(target.0, TaskParentDeathSignal) == number
    {
        flags |= signal_flag::PARENT_DEATH
            | (u32::from(!current.is_group_exiting()) * signal_flag::ONLY_THREAD);
    }
    Ring.send(&Signal {
        header: header(kind::SIGNAL, number),
        target: target.leader().key(),
        sender: if is_from_a_process(info) { current.describe() } else { <_>::default() },
        sender_uid: current.uid(),
        flags,
        pending: target.signal_member(SignalPending),
    });
}

#[inline(never)]
fn report_collecting(info: u64, zombie: Task) {
    if member::<i32>(info, SiginfoCode) == COLLECTING_CODE
        && zombie.exit_state() != 0
        && scope::is_watched(zombie)
    {
        Ring.send(&Link {
            header: header(kind::COLLECTING, 0),
            from: zombie.key(),
            to: <_>::default(),
        });
    }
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
fn is_among(number: u32, signals: u32) -> bool {
    1u32.checked_shl(number).unwrap_or(0) & signals != 0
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
