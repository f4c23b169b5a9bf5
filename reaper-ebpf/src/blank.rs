//! The programs' side of [`reaper_common::blank`].

use reaper_common::blank::{BLANKS, MARK, Setting};

#[inline(always)]
pub fn setting(setting: Setting) -> u64 {
    blank(setting as usize)
}

/// With a constant number this is one instruction, whose value the compiler cannot know.
#[inline(always)]
pub fn blank(number: usize) -> u64 {
    const { assert!(BLANKS <= 192) };
    let mut value = 0;
    seq_macro::seq!(N in 0..192 {
        if number == N {
            // SAFETY: it only sets the register.
            unsafe {
                core::arch::asm!("{} = {} ll", out(reg) value, const MARK + N, options(nomem, nostack));
            }
        }
    });
    value
}
