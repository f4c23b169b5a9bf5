//! What an action may touch, when a rule calls for one, and which signal comes next.

pub mod guards;
mod member;
pub mod outlook;
pub mod pace;
pub mod permit;
pub mod plan;
pub mod policy;
pub mod terminate;
pub mod traits;
