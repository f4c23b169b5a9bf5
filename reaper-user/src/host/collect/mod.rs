//! Makes an adopter wait for exactly the given zombies. `docs/collect.md` explains how.
//!
//! Whether a zombie was adopted, and whether its adopter may be touched, is for the plan to decide.

mod adopter;
mod caller;
mod helper;
#[cfg(target_arch = "x86_64")]
mod inject;
mod outcome;
mod protocol;
mod refusal;
mod status;

pub use helper::serve as serve_as_helper;
pub use outcome::{Collected, Left};
pub use protocol::{HELPER_COMMAND, Job};
pub use refusal::Refusal;

use adopter::Adopter;
use reaper_core::ids::Identity;

/// Says why [`collect`] would refuse, as far as that shows without touching the adopter.
pub fn check(adopter: Identity) -> Result<(), Refusal> {
    Adopter::examine(adopter)?.check_seccomp()
}

/// Blocks until the helper process has dealt with every zombie, or cannot go on.
///
/// An error means that no zombie is known to be collected. A refusal that comes later is in
/// [`Collected::cut_short`]. `must_stop` is asked after each batch.
pub fn collect(
    adopter: Identity,
    zombies: &[Identity],
    must_stop: impl Fn() -> bool,
) -> Result<Collected, Refusal> {
    check(adopter)?;
    let outcome = caller::run_helper(&Job::new(adopter, zombies)?, must_stop)?;
    match outcome.cut_short {
        Some(refusal) if outcome.collected.is_empty() => Err(refusal),
        _ => Ok(outcome),
    }
}
