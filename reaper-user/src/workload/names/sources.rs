//! Where the runtimes keep their files: the `[names]` table of the configuration.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Owner, Reader, Search, containerd, docker, kubelet, storage};

/// Each path is as the host sees it, and any of its parts may be a glob. An empty list turns
/// that source off.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(default, deny_unknown_fields)]
pub struct Sources {
    /// Where the host's `/` is. Unset, it is PID 1's root if that can be read, else our own.
    pub host_root: Option<PathBuf>,
    /// containerd's `state` directories.
    pub containerd: Vec<PathBuf>,
    /// The `graphroot` and `runroot` of CRI-O and podman.
    pub container_storage: Vec<PathBuf>,
    /// Docker's `data-root`.
    pub docker: Vec<PathBuf>,
    /// Where the kubelet links to container logs.
    pub kubelet_logs: Vec<PathBuf>,
    pub rootless_podman: Vec<PathBuf>,
    pub rootless_docker: Vec<PathBuf>,
}

impl Default for Sources {
    fn default() -> Self {
        let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        Self {
            host_root: None,
            containerd: paths(&["/run/containerd", "/run/k3s/containerd"]),
            container_storage: paths(&["/var/lib/containers/storage", "/run/containers/storage"]),
            docker: paths(&["/var/lib/docker"]),
            kubelet_logs: paths(&["/var/log/containers"]),
            rootless_podman: paths(&["/home/*/.local/share/containers/storage"]),
            rootless_docker: paths(&["/home/*/.local/share/docker"]),
        }
    }
}

impl Sources {
    /// The directories that exist on this host.
    pub fn present(&self) -> Vec<PathBuf> {
        let Some(host) = super::Host::open(self.host_root.as_deref()) else { return Vec::new() };
        let expanded = self.searches().flat_map(|search| host.expand(&search.pattern));
        expanded.filter(|directory| host.entries(directory).next().is_some()).collect()
    }

    /// Most trusted first, since the first to know an id names it.
    pub fn searches(&self) -> impl Iterator<Item = Search> {
        let sources: [(&[PathBuf], Reader); 6] = [
            (&self.containerd, containerd::read),
            (&self.container_storage, |host, at, ids| storage::read(host, at, ids, Owner::Root)),
            (&self.docker, |host, at, ids| docker::read(host, at, ids, Owner::Root)),
            (&self.kubelet_logs, kubelet::read),
            (&self.rootless_podman, |host, at, ids| storage::read(host, at, ids, Owner::User)),
            (&self.rootless_docker, |host, at, ids| docker::read(host, at, ids, Owner::User)),
        ];
        let search = |pattern: &PathBuf, reader| Search {
            pattern: pattern.clone(),
            host_root: self.host_root.clone(),
            reader,
        };
        sources
            .into_iter()
            .flat_map(move |(paths, reader)| paths.iter().map(move |path| search(path, reader)))
    }
}
