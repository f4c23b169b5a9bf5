//! What outlasts the daemon, and reloads. The same on virtual time is in `reaper-core`.

mod folder;
mod history;
mod reload;
mod restarts;
