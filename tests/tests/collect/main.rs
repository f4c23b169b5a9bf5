//! The mechanism of `collect`, on real processes, through the hidden command.
#![cfg(target_arch = "x86_64")]

mod caught;
mod many;
mod mid_action;
mod refusals;
mod selection;
mod state;
