//! The actions, and the guards around them.

pub mod collect;
pub mod handle;
