//! Restartable sequences: a thread interrupted inside one must go on at its abort handler.
//!
//! The kernel sees to that on the way back to user code. Ours is the code that it goes back to,
//! so the kernel finds the thread outside the sequence and forgets it.

use super::memory::Memory;
use super::tracee::{Registers, Tracee};

/// Of `rseq_cs` in `struct rseq`.
const SEQUENCE_POINTER_AT: u64 = 8;

/// Where the thread must go on after the pause, or `None` if that cannot be told at this stop.
pub fn resume_address(tracee: &Tracee, memory: &Memory, registers: &Registers) -> Option<u64> {
    // A sequence may make no system call.
    if registers.orig_rax as i64 >= 0 {
        return Some(registers.rip);
    }
    // Fails before Linux 5.13.
    let configuration = tracee.rseq_configuration().ok()?;
    let sequence = match configuration.area {
        0 => 0,
        area => memory.read(area.checked_add(SEQUENCE_POINTER_AT)?).ok()?,
    };
    if sequence == 0 {
        return Some(registers.rip);
    }
    let [_, start, length, abort]: [u64; 4] = memory.read(sequence).ok()?;
    if registers.rip.wrapping_sub(start) >= length {
        return Some(registers.rip);
    }
    let signature: u32 = memory.read(abort.checked_sub(4)?).ok()?;
    (signature == configuration.signature).then_some(abort)
}
