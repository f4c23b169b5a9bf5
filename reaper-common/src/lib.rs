//! What reaper's kernel programs and its daemon must agree on, byte for byte.

#![no_std]

macro_rules! plain_data {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}

pub mod blank;
pub mod layout;
pub mod record;
pub mod usage;
