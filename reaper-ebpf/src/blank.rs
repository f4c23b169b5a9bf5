//! The programs' side of [`reaper_common::blank`].

use core::arch::asm;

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
            const BLANK: u64 = MARK.wrapping_add(N);
            // SAFETY: it only sets the register.
            unsafe { asm!("{} = {} ll", out(reg) value, const BLANK, options(nomem, nostack)) };
        }
    });
    value
}
