//! The actions, and the guards around them. `guards`, `plan` and `policy` decide, and do no I/O
//! beyond [`guards::with_ancestors`]; the others act.

pub mod audit;
pub mod collect;
pub mod guards;
pub mod handle;
mod pace;
pub mod plan;
pub mod policy;
pub mod terminate;
