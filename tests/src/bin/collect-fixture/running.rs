//! Adopters whose main thread runs user code, and would notice a change to its state.

use std::arch::asm;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::{ptr, thread};

use crate::blocked::block;

static IS_OVER: AtomicBool = AtomicBool::new(false);

fn run_until_end_of_input() {
    thread::spawn(|| {
        crate::idle();
        IS_OVER.store(true, SeqCst);
    });
}

fn signal_stack() -> (usize, usize, i32) {
    // SAFETY: all zeroes is a valid `stack_t`, which the call only fills.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        (stack.ss_sp as usize, stack.ss_size, stack.ss_flags)
    }
}

/// Keeps known values in the general registers, the carry flag, a whole AVX register and the red
/// zone, and leaves the loop if one changes.
pub fn watch_registers() {
    assert!(is_x86_feature_detected!("avx"));
    static PATTERN: [u64; 4] = [0x1111, 0x2222, 0x3333, 0x4444];
    block(&[libc::SIGUSR2]);
    let stack = signal_stack();
    run_until_end_of_input();
    // SAFETY: every changed register is declared or restored, and only the red zone is written.
    unsafe {
        asm!(
            "push rbx", "push rbp",
            ".set value, 0x7000",
            ".irp r, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15",
            ".set value, value + 1", "mov \\r, offset value",
            ".endr",
            "mov [rsp - 128], rax",
            "vmovdqu ymm1, [rip + {pattern}]",
            "2:",
            ".set value, 0x7000",
            ".irp r, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15",
            ".set value, value + 1", "cmp \\r, offset value", "jne 3f",
            ".endr",
            "cmp [rsp - 128], rax", "jne 3f",
            "vxorps ymm0, ymm1, [rip + {pattern}]", "vptest ymm0, ymm0", "jnz 3f",
            "stc", "pause", "jnc 3f",
            "cmp byte ptr [rip + {is_over}], 0", "je 2b",
            "3:",
            "pop rbp", "pop rbx",
            pattern = sym PATTERN,
            is_over = sym IS_OVER,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    assert!(IS_OVER.load(SeqCst), "a register changed");
    assert_eq!((block(&[]), signal_stack()), (vec![libc::SIGUSR2], stack));
}

unsafe extern "C" {
    /// From the thread pointer to the rseq area that glibc registers.
    static __rseq_offset: isize;
}

/// Spins inside a restartable sequence. The kernel clears the pointer to a sequence when it
/// aborts it, so a cleared pointer seen from inside is a missed abort.
pub fn stay_in_sequence() {
    run_until_end_of_input();
    let mut aborts = 0_u64;
    // SAFETY: the only write is to this thread's `rseq_cs`, of a valid descriptor or of zero.
    unsafe {
        asm!(
            ".pushsection .data", ".balign 32",
            "6: .quad 0, 3f, 4f - 3f, 5f",
            ".popsection",
            "2: lea {descriptor}, [rip + 6b]",
            "mov fs:[{area} + 8], {descriptor}",
            "3: cmp qword ptr fs:[{area} + 8], 0", "je 4f",
            "cmp byte ptr [rip + {is_over}], 0", "je 3b",
            "4: jmp 7f",
            ".long 0x53053053",
            "5: inc {aborts}", "jmp 2b",
            "7: mov qword ptr fs:[{area} + 8], 0",
            area = in(reg) __rseq_offset,
            descriptor = out(reg) _,
            aborts = inout(reg) aborts,
            is_over = sym IS_OVER,
        );
    }
    assert!(IS_OVER.load(SeqCst), "the sequence went on after an interruption");
    assert!(aborts > 0, "the sequence was never interrupted");
}

/// Has every system call of the main thread turned into a SIGSYS, which would kill it.
pub fn dispatch_syscalls() {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    static IS_INTERCEPTING: AtomicU8 = AtomicU8::new(0);
    // SAFETY: the selector is a static, so the kernel can always read it.
    let result = unsafe {
        libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 1_u64, 0_u64, 0_u64, IS_INTERCEPTING.as_ptr())
    };
    assert_eq!(result, 0);
    thread::spawn(|| {
        while IS_INTERCEPTING.load(SeqCst) == 0 {
            thread::yield_now();
        }
        run_until_end_of_input();
    });
    IS_INTERCEPTING.store(1, SeqCst);
    while !IS_OVER.load(SeqCst) {
        std::hint::spin_loop();
    }
    IS_INTERCEPTING.store(0, SeqCst);
}
