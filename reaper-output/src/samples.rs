//! Documents that a daemon printed for real leaks. They must keep opening.

use reaper_core::report::{Action, Status, Story, Tree};

pub fn status() -> Status {
    serde_json::from_str(include_str!("samples/status.json")).unwrap()
}

pub fn tree() -> Tree {
    serde_json::from_str(include_str!("samples/tree.json")).unwrap()
}

pub fn story() -> Story {
    serde_json::from_str(include_str!("samples/explain.json")).unwrap()
}

pub fn collection() -> Action {
    serde_json::from_str(include_str!("samples/clean.json")).unwrap()
}
