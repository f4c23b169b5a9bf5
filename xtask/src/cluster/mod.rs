//! A real one-node Kubernetes cluster, contained in a [`Node`]. It has no DNS, kube-proxy or
//! registry.

pub mod images;
mod kubernetes;
mod node;
mod pod;
pub mod programs;
mod prometheus;
mod wait;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

pub use self::node::Node;
pub use self::pod::Pod;
pub use self::prometheus::{Prometheus, Sample};
pub use self::wait::{catch_interrupts, wait_for, wait_long_for};
use crate::deploy;

/// Within the node's scratch folder.
const KUBECONFIG: &str = ".kube/config";
const REAPER_NAMESPACE: &str = "--namespace=reaper";

pub struct Cluster<'a> {
    pub node: &'a Node,
}

impl Cluster<'_> {
    /// As [`Node::with`]. Every pod, reaper's included, may have `pod_pids_limit` tasks.
    pub fn with(
        name: &str,
        programs: &[PathBuf],
        pod_pids_limit: u32,
        scenario: impl FnOnce(&Cluster<'_>) -> Result<()>,
    ) -> Result<()> {
        Node::with(name, programs, |node| {
            let cluster = Cluster { node };
            let outcome = kubernetes::start(node, pod_pids_limit).and_then(|()| scenario(&cluster));
            cluster.save_logs();
            outcome
        })
    }

    /// Gives its stdout, trimmed.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.node.run("kubectl", arguments)
    }

    pub fn import_image(&self, archive: &Path) -> Result<()> {
        kubernetes::import(self.node, &archive.display().to_string())
    }

    /// Installs or upgrades the chart with these values, and waits until the daemon is ready.
    /// The daemon is always confined to the node's cgroup.
    pub fn install_chart(&self, values: Value) -> Result<()> {
        let values = format!("--values={}", self.node.write("values.json", values.to_string())?);
        let scope = format!("--set=cgroup={}", self.node.whole_cgroup()?);
        let install = ["upgrade", "--install", "reaper", deploy::CHART, "--create-namespace"];
        self.node.run("helm", &[&install[..], &[REAPER_NAMESPACE, &values, &scope]].concat())?;
        self.wait_for_reaper()
    }

    /// Replaces reaper's pod. The first one's log is kept.
    pub fn restart_reaper(&self) -> Result<()> {
        fs::write(self.node.logs().join("reaper-before-restart.log"), self.reaper_log()?)?;
        self.kubectl(&["rollout", "restart", "daemonset/reaper", REAPER_NAMESPACE])?;
        self.wait_for_reaper()
    }

    pub fn reaper_log(&self) -> Result<String> {
        self.kubectl(&["logs", "daemonset/reaper", REAPER_NAMESPACE])
    }

    fn wait_for_reaper(&self) -> Result<()> {
        let rollout = ["rollout", "status", "daemonset/reaper", REAPER_NAMESPACE, "--timeout=5s"];
        wait_for("reaper's pod", || self.kubectl(&rollout)).map(drop)
    }

    /// Runs `reaper` in the DaemonSet's pod, and gives its stdout.
    pub fn reaper(&self, arguments: &[&str]) -> Result<String> {
        let exec = ["exec", "daemonset/reaper", REAPER_NAMESPACE, "--", "reaper"];
        self.kubectl(&[&exec, arguments].concat())
    }

    fn save_logs(&self) {
        for (file, arguments) in [
            ("pods.txt", ["describe", "pods", "--all-namespaces"]),
            ("reaper.log", ["logs", "daemonset/reaper", REAPER_NAMESPACE]),
        ] {
            let text = self.kubectl(&[&arguments[..], &["--request-timeout=10s"]].concat());
            let text = text.unwrap_or_else(|error| format!("{error:#}"));
            if let Err(error) = fs::write(self.node.logs().join(file), text) {
                eprintln!("cannot save {file}: {error}");
            }
        }
    }
}
