//! The messages of the daemon's sockets, one JSON line each. They are no interface: both ends are reaper.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::input::Approval;
use crate::report::Daemon;
use crate::views::Selection;
use crate::workload::Pod;

pub const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// Of one node. The kubelet's default is 110.
pub const MAX_PODS: usize = 4096;

/// Each is answered with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "lowercase")]
pub enum Request {
    /// Narrows what follows to a cgroup, given by hierarchy and id. Gives a [`Welcome`].
    Hello { cgroup: Option<(usize, u64)> },
    /// Gives a `Status`. Unless it is `fresh`, that can be a few seconds old and costs less.
    Status {
        all: bool,
        fresh: bool,
        #[serde(default)]
        selection: Selection,
    },
    /// Gives a `Tree`.
    Tree { target: Option<String> },
    /// Gives a `Story`.
    Explain { target: String, inside: Option<String> },
    /// Gives a `History`.
    History { target: Option<String>, since: Option<Duration> },
    /// Gives the `Daemon` as it then is.
    Reload,
    /// Gives `()`, then one `Event` a line for as long as the connection lasts.
    Watch { all: bool, args: bool },
    /// Gives an `Action`: only the plan, unless that is `approved`.
    Clean {
        finding: String,
        force: bool,
        #[serde(default)]
        app_adopter: bool,
        approved: Option<Approval>,
    },
    /// From the sidecar: all the pods of this node. Gives `()`.
    Pods { pods: Vec<Pod> },
    /// From the sidecar. Gives a list of `Notice`.
    Notices,
}

impl Request {
    /// Whether `kubectl reaper` may send it. None of these changes anything, or shows arguments.
    pub fn is_for_readers(&self) -> bool {
        match self {
            Self::Hello { .. }
            | Self::Status { .. }
            | Self::Explain { .. }
            | Self::History { .. } => true,
            Self::Tree { .. }
            | Self::Reload
            | Self::Watch { .. }
            | Self::Clean { .. }
            | Self::Pods { .. }
            | Self::Notices => false,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub version: String,
    pub covers_cgroup: bool,
    pub zombie_grace: Duration,
    pub orphan_grace: Duration,
    pub audit_log: String,
    /// The fingerprints of its `[[ignore]]` entries.
    pub ignores: Vec<String>,
    // An older daemon gives none of these.
    pub daemon: Option<Daemon>,
    pub state_dir: Option<String>,
    pub state_trouble: Option<String>,
    pub kernel: Option<String>,
    pub listen: Option<std::net::SocketAddr>,
}
