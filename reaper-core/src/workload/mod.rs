//! Workloads, the units of blame.

mod boundary;
mod cgroups;
#[cfg(test)]
mod fuzz;
pub mod limits;
pub mod names;
mod pod;
mod registry;
mod sharing;
mod target;
mod user;
mod viewpoint;

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;

pub use cgroups::is_within;
use limits::PidsCgroups;
use names::{Names, Runtime};
pub use pod::{Labels, Owner, Pod, is_name};
pub use registry::{NO_CGROUP, Workloads};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
pub use target::{ambiguity, label_answers_to, listed};
pub use user::User;
pub use viewpoint::{CgroupDirectory, Viewpoint};

use crate::ids::{Place, WorkloadId, WorkloadKind};
use crate::time::Moment;

/// Checkpoints and the history store it, so a field that is added needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub id: WorkloadId,
    pub kind: WorkloadKind,
    /// The path from the root of its hierarchy.
    pub cgroup: String,
    /// The outermost container's. `names` are that container's too.
    pub container_id: Option<String>,
    /// Its own id, if it is a container within that one. Nothing vouches for this.
    pub nested_id: Option<String>,
    /// It is among the cgroups of a user or a guest system.
    pub is_delegated: bool,
    pub unit: Option<String>,
    /// The LXC or nspawn container that it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<String>,
    /// The last part of `cgroup`, if that is a batch job within `unit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// That of the user slice that it is in or else, outside containers, of its oldest process.
    #[serde(default)]
    pub user: Option<User>,
    /// It is in a user's slice, as a login session is.
    #[serde(default)]
    pub is_personal: bool,
    pub names: Option<Names>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// `None` while the sidecar does not tell of it. Labels change, so they are never stored.
    #[serde(skip)]
    pub pod_record: Option<Arc<Pod>>,
    /// It has ended, and so has its pod: no container will take its place.
    #[serde(skip)]
    pub is_pod_gone: bool,
    #[serde(skip)]
    pub pids: PidsCgroups,
    /// When it was found to have no process left.
    pub ended: Option<Moment>,
}

impl Workload {
    pub fn place(&self) -> Place {
        let digits = self.container_id.as_ref().map(|id| FxBuildHasher.hash_one(id) | 1);
        Place { workload: self.id, kind: self.kind, container: digits.and_then(NonZeroU64::new) }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.names.as_ref()?.namespace.as_deref()
    }

    pub fn pod(&self) -> Option<&str> {
        self.names.as_ref()?.pod.as_deref()
    }

    /// Its name, or else its short id.
    pub fn container(&self) -> Option<&str> {
        let name = self.names.as_ref().and_then(|names| names.container.as_deref());
        name.or(self.guest.as_deref()).or_else(|| self.container_id.as_ref()?.get(..12))
    }

    /// The path that rules select it by. A rule for a job's own path would reach more than it once did.
    pub fn cgroup_for_rules(&self) -> &str {
        let of_unit = self.job.as_ref().and_then(|_| self.cgroup.rsplit_once('/'));
        of_unit.map_or(&self.cgroup, |(unit, _)| unit)
    }

    /// A container or a guest chooses its own uids.
    pub fn has_the_hosts_users(&self) -> bool {
        self.kind != WorkloadKind::Container && self.guest.is_none()
    }

    /// `None` while they are unknown.
    pub fn pod_labels(&self) -> Option<&Labels> {
        self.pod_record.as_ref()?.labels.as_ref()
    }

    /// Also true of a container whose names are unknown.
    pub fn may_be_in_pod(&self) -> bool {
        self.container_id.is_some() && self.names.as_ref().is_none_or(|names| names.pod.is_some())
    }

    pub fn image(&self) -> Option<&str> {
        self.names.as_ref()?.image.as_deref()
    }

    pub fn runtime(&self) -> Option<Runtime> {
        let by_path = [
            ("kubepods", Runtime::Kubernetes),
            ("libpod", Runtime::Podman),
            ("docker", Runtime::Docker),
        ];
        let guess = by_path.into_iter().find(|(mark, _)| self.cgroup.contains(mark));
        let guess = guess.filter(|_| self.container_id.is_some()).map(|(_, runtime)| runtime);
        self.names.as_ref().map(|names| names.runtime).or(guess)
    }

    /// What a person would call it.
    pub fn label(&self) -> String {
        let names: Vec<_> =
            [self.namespace(), self.pod(), self.container()].into_iter().flatten().collect();
        match (&self.unit, self.user.as_ref().filter(|_| self.is_personal)) {
            _ if !names.is_empty() => names.join("/"),
            (Some(unit), Some(user)) => format!("{user}/{unit}"),
            (Some(unit), None) => {
                self.job.as_ref().map_or_else(|| unit.clone(), |job| format!("{unit}/{job}"))
            }
            (None, _) => self.cgroup.clone(),
        }
    }
}
