//! A signal frame from which a thread restores itself, should the helper die while it holds it.
//!
//! The layout is the kernel's `struct ucontext`, followed by an XSAVE area.

use std::arch::x86_64::__cpuid_count;
use std::io;

use super::tracee::{Registers, Tracee};

/// Whole pages. The largest XSAVE area, with AMX, is 11,008 bytes.
pub const FRAME_BYTES: usize = 12 * 1024;

const UC_FP_XSTATE_AND_STRICT_SS: u64 = 0b111;
/// rt_sigreturn skips a signal stack with invalid flags, so the thread keeps its own.
const INVALID_STACK_FLAGS: u64 = (libc::SS_ONSTACK | libc::SS_DISABLE) as u64;
const SIGNAL_MASK_AT: usize = 296;
const XSAVE_AT: usize = 320;

// Offsets in the XSAVE area, and the marks without which the kernel ignores most of it.
const SOFTWARE_BYTES_AT: usize = 464;
const FEATURES_IN_USE_AT: usize = 512;
const START_MARK: u32 = 0x4650_5853;
const END_MARK: u32 = 0x4650_5845;
const AMX_TILE_DATA: u32 = 18;

// What an interrupted system call holds in rax until the kernel restarts it or makes it fail.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// A frame to be placed at `address`, where the stack pointer must then point.
pub fn build(
    tracee: &Tracee,
    registers: &Registers,
    signal_mask: u64,
    address: u64,
) -> io::Result<[u8; FRAME_BYTES]> {
    let r = on_return_to_user(*registers);
    let header = [UC_FP_XSTATE_AND_STRICT_SS, 0, 0, INVALID_STACK_FLAGS, 0];
    let numbered = [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    let named = [r.rdi, r.rsi, r.rbp, r.rbx, r.rdx, r.rax, r.rcx, r.rsp, r.rip, r.eflags];
    let segments_to_xsave = [r.cs | r.ss << 48, 0, 0, 0, 0, address + XSAVE_AT as u64];
    let words = header.into_iter().chain(numbered).chain(named).chain(segments_to_xsave);
    let mut frame = [0; FRAME_BYTES];
    for (index, word) in words.enumerate() {
        put(&mut frame, index * 8, &word.to_ne_bytes());
    }
    put(&mut frame, SIGNAL_MASK_AT, &signal_mask.to_ne_bytes());

    let capacity = FRAME_BYTES - XSAVE_AT - size_of::<u64>();
    let length = tracee.extended_state(&mut frame[XSAVE_AT..][..capacity])?;
    if length == capacity {
        return Err(io::Error::from_raw_os_error(libc::EOVERFLOW));
    }
    mark_as_signal_frame(&mut frame[XSAVE_AT..], length);
    Ok(frame)
}

/// Does what the kernel does to an interrupted system call, since rt_sigreturn will not.
fn on_return_to_user(mut registers: Registers) -> Registers {
    if registers.orig_rax as i64 >= 0 {
        match (registers.rax as i64).wrapping_neg() {
            ERESTARTSYS..=ERESTARTNOHAND => {
                registers.rax = registers.orig_rax;
                registers.rip = registers.rip.wrapping_sub(SYSCALL_INSTRUCTION_BYTES);
            }
            // rt_sigreturn discards the kernel's note of how to go on, as after any handler.
            ERESTART_RESTARTBLOCK => registers.rax = -libc::EINTR as u64,
            _ => {}
        }
    }
    registers
}

fn mark_as_signal_frame(area: &mut [u8], length: usize) {
    let word = |at: usize| bytemuck::pod_read_unaligned::<u64>(&area[at..at + 8]);
    let (enabled, in_use) = (word(SOFTWARE_BYTES_AT), word(FEATURES_IN_USE_AT));
    // ptrace always leaves space for AMX tiles; rt_sigreturn accepts it only from their users.
    let size = match enabled & !in_use & 1 << AMX_TILE_DATA {
        0 => length,
        _ => length.min(__cpuid_count(0xd, AMX_TILE_DATA).ebx as usize),
    };
    let software =
        [START_MARK, size as u32 + 4, enabled as u32, (enabled >> 32) as u32, size as u32];
    put(area, SOFTWARE_BYTES_AT, bytemuck::bytes_of(&software));
    for end in [size, length] {
        put(area, end, &END_MARK.to_ne_bytes());
    }
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}
