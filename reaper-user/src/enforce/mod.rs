//! The actions, and the guards around them. `guards`, `plan`, `policy` and `terminate` decide, and
//! do no I/O; the others read or act.

pub mod ancestors;
pub mod audit;
pub mod collect;
pub mod guards;
pub mod handle;
mod pace;
pub mod plan;
pub mod policy;
pub mod terminate;
