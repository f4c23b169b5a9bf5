//! The programs that run on the test node.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::shell::{self, Run};
use crate::{deploy, tools};

const KUBERNETES: &str = "1.34";

/// Where a node looks for programs first.
pub type Folders = Vec<PathBuf>;

/// Folders with containerd, Kubernetes, Helm, Prometheus and its Alertmanager.
pub fn for_kubernetes() -> Result<Folders> {
    let mut folders = for_any_node()?;
    network_plugins()?;
    folders.push(alertmanager()?.join("bin"));
    folders.extend(deploy::helm()?.parent().map(PathBuf::from));
    for (package, version) in [
        ("kubernetes-client", KUBERNETES),
        ("kubernetes-node", KUBERNETES),
        ("kubernetes-server", KUBERNETES),
        ("etcd", "3.4"),
        // Debian builds its Prometheus without Kubernetes discovery.
        ("prometheus", "2.34"),
    ] {
        folders.push(tools::from_conda_forge(package, version)?.join("bin"));
    }
    Ok(folders)
}

/// Folders with Docker and podman.
pub fn for_engines() -> Result<Folders> {
    let library = |file| format!("/usr/lib/{}-linux-gnu/{file}", std::env::consts::ARCH);
    tools::from_debian(&[
        (&library("libdevmapper.so.1.02.1"), "libdevmapper1.02.1"),
        (&library("libglib-2.0.so.0"), "libglib2.0-0"),
        (&library("libgpgme.so.11"), "libgpgme11"),
        (&library("libsubid.so.4"), "libsubid4"),
    ])?;
    let mut folders = for_any_node()?;
    folders.push(unpacked("docker.io")?.join("usr/sbin"));
    for package in ["docker.io", "podman", "conmon"] {
        folders.push(unpacked(package)?.join("usr/bin"));
    }
    Ok(folders)
}

pub(super) fn network_plugins() -> Result<PathBuf> {
    Ok(unpacked("containernetworking-plugins")?.join("usr/lib/cni"))
}

pub(super) fn alertmanager() -> Result<PathBuf> {
    Ok(unpacked("prometheus-alertmanager")?.join("usr"))
}

pub(super) fn busybox() -> Result<PathBuf> {
    Ok(unpacked("busybox-static")?.join("bin/busybox"))
}

pub fn for_any_node() -> Result<Folders> {
    tools::from_debian(&[
        ("curl", "curl"),
        ("ip", "iproute2"),
        ("nsenter", "util-linux"),
        ("openssl", "openssl"),
        ("runc", "runc"),
        ("tini", "tini"),
    ])?;
    busybox()?;
    Ok(vec![unpacked("containerd")?.join("usr/bin")])
}

/// A Debian package's files, in the cache. Installing it could start a service on the machine,
/// or replace the engine that its owner uses.
fn unpacked(package: &str) -> Result<PathBuf> {
    let folder = shell::cache().join(format!("deb-{package}"));
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(shell::cache())?;
    let stage = tempfile::tempdir_in(shell::cache())?;
    let download = || {
        let mut apt = shell::command("apt-get");
        apt.args(["-qq", "-o", "APT::Sandbox::User=root", "download", package]);
        apt.current_dir(&stage).run()
    };
    download()
        .or_else(|_| shell::as_root("apt-get")?.args(["-qq", "update"]).run().and(download()))
        .with_context(|| format!("unpack Debian 12's {package} into {}", folder.display()))?;
    let archive = fs::read_dir(&stage)?.next().context("apt-get downloaded nothing")??.path();
    let files = stage.path().join("files");
    shell::command("dpkg-deb").arg("--extract").arg(archive).arg(&files).run()?;
    fs::rename(files, &folder)?;
    Ok(folder)
}
