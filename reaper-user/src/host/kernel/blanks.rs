//! The loader's side of [`reaper_common::blank`].

use reaper_common::blank::{BLANKS, MARK, Setting};
use reaper_common::layout::FACTS;

use super::Layout;

const UPPER_HALF: u64 = !0 << 32;
/// The instruction that loads a 64-bit constant takes two words, each with one half of the constant
/// as its own upper half. The rest of the first word is this opcode and a register.
const LOAD_CONSTANT: u64 = 0x18;
const REGISTER: u64 = 0xf00;

pub struct Blanks([u64; BLANKS]);

impl Blanks {
    pub fn new(layout: &Layout) -> Self {
        let mut values = [0; BLANKS];
        values[..FACTS].copy_from_slice(&layout.0.map(u64::from));
        Self(values)
    }

    pub fn with(mut self, setting: Setting, value: impl Into<u64>) -> Self {
        self.0[setting as usize] = value.into();
        self
    }

    /// In an object file, each instruction starts at a multiple of 8 bytes.
    pub fn fill_in(&self, object: &[u64]) -> Vec<u64> {
        let mut filled = object.to_vec();
        for (place, number) in find(object) {
            let value = self.0[number];
            filled[place] = (value << 32) | (object[place] & !UPPER_HALF);
            filled[place + 1] = value & UPPER_HALF;
        }
        filled
    }
}

/// Where each blank is, and its number.
fn find(object: &[u64]) -> impl Iterator<Item = (usize, usize)> {
    object.windows(2).enumerate().filter_map(|(place, words)| {
        let is_blank = words[1] == MARK && words[0] & !(UPPER_HALF | REGISTER) == LOAD_CONSTANT;
        is_blank.then_some((place, (words[0] >> 32) as usize))
    })
}

#[cfg(test)]
mod tests {
    use super::super::programs::OBJECT;
    use super::*;

    #[test]
    fn a_blank_gets_both_halves_of_its_value_and_keeps_its_register() {
        let blanks = Blanks([0; BLANKS]).with(Setting::ScopeId, 0x1122_3344_5566_7788u64);
        let other_constant = [7 << 32 | 0x118, 9 << 32];
        let object = [[(Setting::ScopeId as u64) << 32 | 0x318, MARK], other_constant].concat();
        let expected = [[0x5566_7788_0000_0318, 0x1122_3344_0000_0000], other_constant].concat();
        assert_eq!(blanks.fill_in(&object), expected);
    }

    #[test]
    fn no_mark_is_left_in_the_programs_and_each_setting_is_used() {
        let object = bytemuck::cast_slice(OBJECT);
        let filled = Blanks([1; BLANKS]).fill_in(object);
        let mark = &MARK.to_le_bytes()[4..];
        assert!(!bytemuck::cast_slice::<_, u8>(&filled).windows(4).any(|bytes| bytes == mark));
        assert!((FACTS..BLANKS).all(|setting| find(object).any(|(_, number)| number == setting)));
    }
}
