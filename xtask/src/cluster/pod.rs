//! Pods on the test cluster, and what Kubernetes and the kernel say of them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Cluster, wait_for};

/// A pod with no resource requests, and its container `app`.
pub struct Pod {
    pub namespace: &'static str,
    pub name: &'static str,
    pub container_id: String,
    pub pod_cgroup: String,
}

impl Pod {
    /// The container's.
    pub fn cgroup(&self) -> String {
        format!("{}/{}", self.pod_cgroup, self.container_id)
    }

    /// As reaper names the container.
    pub fn label(&self) -> String {
        format!("{}/{}/app", self.namespace, self.name)
    }

    /// PromQL matchers for all four of the container's labels.
    pub fn matchers(&self) -> String {
        let Self { namespace, name, .. } = self;
        format!(
            r#"cgroup={:?},namespace={namespace:?},pod={name:?},container="app""#,
            self.cgroup()
        )
    }
}

impl Cluster<'_> {
    /// Creates pods, by name and spec, and their namespace if need be.
    pub fn create_pods(&self, namespace: &str, pods: &[(&str, Value)]) -> Result<()> {
        let pod = |(name, spec): &(&str, Value)| {
            let metadata = json!({"namespace": namespace, "name": name});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        };
        let home =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        let items: Vec<_> = [home].into_iter().chain(pods.iter().map(pod)).collect();
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": items});
        let file = self.node.write("pods.json", objects.to_string())?;
        // A new namespace refuses pods until it has its service account.
        wait_for("the pods' admission", || self.kubectl(&["apply", "--filename", &file])).map(drop)
    }

    /// Creates a pod, and waits until it runs.
    pub fn run_pod(&self, namespace: &'static str, name: &'static str, spec: Value) -> Result<Pod> {
        self.create_pods(namespace, &[(name, spec)])?;
        self.running_pod(namespace, name)
    }

    /// Waits until `app` runs, and fails if that is not for the first time.
    pub fn running_pod(&self, namespace: &'static str, name: &'static str) -> Result<Pod> {
        let (pod, app) = wait_for(&format!("{namespace}/{name} to run"), || {
            let pod = self.kubectl(&["get", "pod", name, "--namespace", namespace, "-ojson"])?;
            let pod: Value = serde_json::from_str(&pod)?;
            let mut containers =
                pod["status"]["containerStatuses"].as_array().into_iter().flatten();
            let app = containers.find(|one| one["name"] == "app" && one["started"] == true);
            let app = app.cloned().with_context(|| format!("its status is {}", pod["status"]))?;
            Ok((pod, app))
        })?;
        ensure!(app["restartCount"] == 0, "{namespace}/{name} has restarted: {app}");
        let id = app["containerID"].as_str().and_then(|id| id.strip_prefix("containerd://"));
        let (id, uid) = id.zip(pod["metadata"]["uid"].as_str()).context("the pod has no id")?;
        let pod_cgroup = format!("/kubepods/besteffort/pod{uid}");
        Ok(Pod { namespace, name, container_id: id.into(), pod_cgroup })
    }

    /// The container's live processes, in order.
    pub fn processes(&self, pod: &Pod) -> Result<Vec<u64>> {
        let list = self.node.pids_file(&pod.cgroup(), "cgroup.procs")?;
        let mut pids = list.lines().map(str::parse).collect::<Result<Vec<_>, _>>()?;
        pids.sort_unstable();
        Ok(pids)
    }

    /// Kernels differ in whether they count a refusal on the pod or on the container.
    pub fn was_refused_a_fork(&self, pod: &Pod) -> Result<bool> {
        let events = |cgroup| self.node.pids_file(cgroup, "pids.events");
        Ok(events(&pod.pod_cgroup)? != "max 0" || events(&pod.cgroup())? != "max 0")
    }
}
