//! Constants that the loader writes into the programs' instructions.
//!
//! A table in memory would be simpler, but the programs run with cold caches, and each use would
//! be a read that the next read has to wait for.

use crate::layout::FACTS;

/// A blank is a 64-bit constant with this upper half. Its lower half is its number.
pub const MARK: u64 = 0x7ea9_b1a7 << 32;

/// The [facts](crate::layout::Fact) have the first numbers, and these follow.
#[derive(Clone, Copy)]
pub enum Setting {
    /// The id of the `--cgroup` directory, or 0 for the whole host.
    ScopeId = FACTS as isize,
    ScopeHierarchy,
    HasPidsV1,
    IsInRootNamespace,
    /// How many bytes in the ring make the reader drain it before its batch is due.
    WakeAt,
}

pub const BLANKS: usize = Setting::WakeAt as usize + 1;
