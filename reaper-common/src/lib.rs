//! What reaper's kernel programs and its daemon must agree on, byte for byte.

#![no_std]

pub mod blank;
pub mod layout;
pub mod record;
