//! What the engine offers to others: read-only HTTP, and the control socket.

pub mod control;
pub mod http;
mod metrics;
mod outbox;
pub mod socket;
mod warning;
