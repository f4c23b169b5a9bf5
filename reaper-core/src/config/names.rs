//! Where the runtimes keep their files: the `[names]` table of the configuration.

use std::path::PathBuf;

use serde::Deserialize;

/// Each path is as the host sees it, and any of its parts may be a glob. An empty list turns
/// that source off.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(default, deny_unknown_fields)]
pub struct NamePaths {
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

impl Default for NamePaths {
    fn default() -> Self {
        let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        Self {
            host_root: None,
            containerd: paths(&[
                "/run/containerd",
                "/run/k3s/containerd",
                "/run/k0s/containerd",
                "/var/snap/microk8s/common/run/containerd",
            ]),
            container_storage: paths(&["/var/lib/containers/storage", "/run/containers/storage"]),
            docker: paths(&[
                "/var/lib/docker",
                "/var/lib/docker/[0-9]*.[0-9]*",
                "/var/snap/docker/common/var-lib-docker",
            ]),
            kubelet_logs: paths(&["/var/log/containers"]),
            rootless_podman: paths(&["/home/*/.local/share/containers/storage"]),
            rootless_docker: paths(&["/home/*/.local/share/docker"]),
        }
    }
}
