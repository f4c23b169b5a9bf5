//! Lets only one program report an event, where that has stand-ins.

use reaper_common::layout::Fact::*;

use crate::memory::has;
use crate::task::Task;

/// A task whose slot is taken between two programs is reported twice, which the reader drops.
const SLOTS: usize = 2048;

#[derive(Clone, Copy)]
pub enum Event {
    Fork,
    Exec,
    Exit,
}

static mut HANDLED: [[u64; SLOTS]; 3] = [[0; SLOTS]; 3];

/// Says whether no program has had this event before.
#[inline(always)]
pub fn claim<const TYPED: bool>(event: Event, task: Task<TYPED>) -> bool {
    if !has(PreemptibleTracepoints) {
        return true;
    }
    let thread = u64::from(task.member::<u32>(TaskTid));
    // A thread that calls exec takes over its leader's number and start.
    let life = task.member::<u64>(TaskStarted).wrapping_add(task.member(TaskSelfExecId));
    let index = event as usize * SLOTS + (thread as usize & (SLOTS - 1));
    let slot = (&raw mut HANDLED).cast::<u64>().wrapping_add(index);
    // SAFETY: the index is within the array, and each slot is one word.
    unsafe {
        let earlier = slot.read_volatile();
        slot.write_volatile(life ^ thread << 40);
        earlier != life ^ thread << 40
    }
}
