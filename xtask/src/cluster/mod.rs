//! A real one-node Kubernetes cluster, contained in a [`Node`]. It has no DNS, kube-proxy or
//! registry.

pub mod images;
mod kubernetes;
mod node;
pub mod programs;
mod prometheus;
mod wait;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use self::node::Node;
pub use self::prometheus::Prometheus;
pub use self::wait::wait_for;
use crate::deploy;

/// Within the node's scratch folder.
const KUBECONFIG: &str = ".kube/config";
const REAPER_NAMESPACE: &str = "--namespace=reaper";

pub struct Cluster {
    pub node: Node,
}

impl Cluster {
    /// Runs `scenario` on a new cluster, and tears that down whatever happens. Every pod,
    /// reaper's included, may have `pod_pids_limit` tasks.
    pub fn with(pod_pids_limit: u32, scenario: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let cluster = Self { node: Node::start("kubernetes", &programs::for_kubernetes()?)? };
        let outcome =
            kubernetes::start(&cluster.node, pod_pids_limit).and_then(|()| scenario(&cluster));
        cluster.save_logs();
        let logs = format!("logs are in {}", cluster.node.logs().display());
        outcome.context(logs).and(cluster.node.stop())
    }

    /// Gives its stdout, trimmed.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.node.run("kubectl", arguments)
    }

    pub fn import_image(&self, archive: &Path) -> Result<()> {
        kubernetes::import(&self.node, &archive.display().to_string())
    }

    /// Starts a pod with this `spec`, making its namespace if need be. Gives the pod once it runs.
    pub fn run_pod(&self, namespace: &str, name: &str, spec: Value) -> Result<Value> {
        let metadata = json!({"namespace": namespace, "name": name});
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
        ]});
        let file = self.node.write("pod.json", objects.to_string())?;
        // A new namespace refuses pods until it has its service account.
        wait_for("the pod's admission", || self.kubectl(&["apply", "--filename", &file]))?;
        wait_for(&format!("{namespace}/{name} to run"), || {
            let pod = self.kubectl(&["get", "pod", name, "--namespace", namespace, "-ojson"])?;
            let pod: Value = serde_json::from_str(&pod)?;
            ensure!(pod["status"]["phase"] == "Running", "its status is {}", pod["status"]);
            Ok(pod)
        })
    }

    /// Installs or upgrades the chart with these values, and waits until the daemon is ready.
    /// The daemon is always confined to the node's cgroup.
    pub fn install_chart(&self, values: Value) -> Result<()> {
        let values = format!("--values={}", self.node.write("values.json", values.to_string())?);
        let scope = format!("--set=cgroup={}", self.node.whole_cgroup()?);
        let install = ["upgrade", "--install", "reaper", deploy::CHART, "--create-namespace"];
        self.node.run("helm", &[&install[..], &[REAPER_NAMESPACE, &values, &scope]].concat())?;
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
