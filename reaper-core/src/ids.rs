//! How processes and workloads are referred to.
//!
//! A process has a [`Key`] inside the core, an [`Identity`] for whoever checks it against `/proc`,
//! and a [`ProcessRef`] for people.

use std::num::NonZeroU64;
use std::sync::Arc;

pub use reaper_common::record::Key;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// In our PID namespace.
    pub pid: u32,
    /// Field 22 of `/proc/PID/stat`.
    pub start_ticks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessRef {
    /// As `ps` shows it beside reaper; 0 for a process outside reaper's PID namespace.
    pub pid: u32,
    /// In its own namespace.
    pub ns_pid: u32,
    pub name: Arc<str>,
}

impl std::fmt::Display for ProcessRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.pid, self.ns_pid) {
            (0, _) => write!(f, "{} (outside this PID namespace)", self.name),
            (2.., 1) => write!(f, "{} (PID {}, PID 1 in the container)", self.name, self.pid),
            _ => write!(f, "{} (PID {})", self.name, self.pid),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkloadKind {
    Container,
    /// A systemd service.
    Service,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub workload: WorkloadId,
    pub kind: WorkloadKind,
    /// Stands for the outermost container, whose owner is free to make any cgroup below it.
    pub container: Option<NonZeroU64>,
}

/// A [`Key`] in a stored file: its start time and its PID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredKey(u64, u64);

impl From<Key> for StoredKey {
    fn from(key: Key) -> Self {
        Self(key.started, key.tgid)
    }
}

impl From<StoredKey> for Key {
    fn from(StoredKey(started, tgid): StoredKey) -> Self {
        Self { started, tgid }
    }
}
