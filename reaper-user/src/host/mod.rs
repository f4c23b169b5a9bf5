//! Reads from the machine and acts on it. Nothing here decides anything.

pub mod ancestors;
pub mod audit;
pub mod clock;
pub mod collect;
pub mod command_line;
pub mod config_file;
pub mod files;
pub mod freezer;
pub mod handle;
pub mod kernel;
pub mod limits;
pub mod memory;
pub mod names;
pub mod units;
pub mod users;
