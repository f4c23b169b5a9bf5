//! A real Kubernetes cluster, contained in one [`Node`] or two. It has no DNS, kube-proxy or registry.

pub mod images;
mod kubernetes;
mod node;
mod pod;
pub mod programs;
mod prometheus;
mod wait;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::kubernetes::{PidLimit, import as import_image};
pub use self::node::Node;
pub use self::pod::Pod;
pub use self::prometheus::{Prometheus, Sample};
pub use self::wait::{catch_interrupts, is_interrupted, wait_for, wait_long_for};
use crate::deploy;

/// Within the node's scratch folder.
pub const KUBECONFIG: &str = ".kube/config";
pub const REAPER_NAMESPACE: &str = "--namespace=reaper";
pub const REAPER_PODS: &str = "--selector=app.kubernetes.io/name=reaper";

pub struct Cluster<'a> {
    pub node: &'a Node,
}

impl Cluster<'_> {
    /// As [`Node::with`].
    pub fn with(
        name: &str,
        programs: &[PathBuf],
        limit: PidLimit,
        scenario: impl FnOnce(&Cluster<'_>) -> Result<()>,
    ) -> Result<()> {
        Node::with(name, programs, |node| {
            let cluster = Cluster { node };
            let outcome = kubernetes::start(node, limit).and_then(|()| scenario(&cluster));
            cluster.save_logs();
            outcome
        })
    }

    /// Runs `scenario` while the cluster has a second node, which it is given.
    pub fn with_second_node(
        &self,
        limit: PidLimit,
        scenario: impl FnOnce(&Node) -> Result<()>,
    ) -> Result<()> {
        self.node.with_neighbour(|second| {
            let outcome =
                kubernetes::join(self.node, second, limit).and_then(|()| scenario(second));
            self.save_logs();
            outcome
        })
    }

    /// Gives its stdout, trimmed.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.node.run("kubectl", arguments)
    }

    /// Installs a chart with these values, and waits until the daemons are ready. They are always
    /// confined to their nodes' cgroups.
    pub fn install_chart(&self, chart: &str, mut values: Value) -> Result<()> {
        values["cgroup"] = self.node.whole_cgroup()?.into();
        self.helm(&["install", "reaper", chart, "--create-namespace"], &values)
    }

    /// To today's chart, with these values over the earlier ones.
    pub fn upgrade_chart(&self, values: Value) -> Result<()> {
        self.helm(&["upgrade", "reaper", deploy::CHART, "--reuse-values"], &values)
    }

    fn helm(&self, command: &[&str], values: &Value) -> Result<()> {
        let values = format!("--values={}", self.node.write("values.json", values.to_string())?);
        self.node.run("helm", &[command, &[REAPER_NAMESPACE, &values]].concat())?;
        self.wait_for_reaper()
    }

    /// The chart's `kube`. With no kube-proxy, the sidecar needs the API server's own address.
    pub fn sidecar_values() -> Value {
        let variables = [("HOST", node::ADDRESS), ("PORT", "6443")].map(
            |(name, value)| json!({"name": format!("KUBERNETES_SERVICE_{name}"), "value": value}),
        );
        json!({"enabled": true, "extraEnv": variables})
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
        if self.node.logs().join("pods.txt").exists() {
            return;
        }
        for (file, arguments) in [
            ("pods.txt", &["describe", "pods", "--all-namespaces"][..]),
            (
                "reaper.log",
                &[
                    "logs",
                    REAPER_PODS,
                    REAPER_NAMESPACE,
                    "--all-containers",
                    "--prefix",
                    "--tail=-1",
                ],
            ),
        ] {
            let text = self.kubectl(&[arguments, &["--request-timeout=10s"]].concat());
            let text = text.unwrap_or_else(|error| format!("{error:#}"));
            if let Err(error) = fs::write(self.node.logs().join(file), text) {
                eprintln!("cannot save {file}: {error}");
            }
        }
    }
}
