//! What an action may touch, when a rule calls for one, and which signal comes next.

pub mod guards;
pub mod pace;
pub mod plan;
pub mod policy;
pub mod terminate;
