//! `kubectl reaper`: one file for each command, and what they share.

pub mod clean;
mod cluster;
pub mod explain;
mod fleet;
pub mod history;
mod ranking;
pub mod status;
mod target;

use reaper_core::report::Finding;
use reaper_output::NOT_WELL;

/// Turns the command that gives relief into one for a workstation.
fn point_at_node(finding: &mut Finding, node: &str) {
    if let Some(command) = &mut finding.now {
        *command = format!("kubectl {command} --node {node}");
    }
}
