//! What the engine offers to others: read-only HTTP, and the control socket.

pub mod control;
pub mod http;
pub mod metrics;
mod outbox;
pub mod socket;
mod warning;
