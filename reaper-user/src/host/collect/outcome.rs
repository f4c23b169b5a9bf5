//! What became of each zombie.

use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::Refusal;

/// Each zombie that was asked for is in `collected` or in `left`. PIDs are in our namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Collected {
    pub collected: Vec<u32>,
    pub left: Vec<(u32, Left)>,
    /// How often one thread of the adopter was paused.
    pub pauses: u32,
    pub longest_pause: Duration,
    pub total_pause: Duration,
    /// Why some zombies were [`Left::NotReached`].
    pub cut_short: Option<Refusal>,
}

/// Why a zombie was not collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Left {
    Gone,
    Alive,
    OtherParent,
    Traced,
    NotReached,
    Errno(i32),
}

impl fmt::Display for Left {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gone => "it is already gone",
            Self::Alive => "it still has a running thread",
            Self::OtherParent => "it is not this adopter's child",
            Self::Traced => "a tracer holds it",
            Self::NotReached => "the work ended before its turn",
            Self::Errno(errno) => return io::Error::from_raw_os_error(*errno).fmt(f),
        })
    }
}
