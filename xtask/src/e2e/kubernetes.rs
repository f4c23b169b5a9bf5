//! The chart on a real cluster, scraped by a real Prometheus.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{dashboard, expect_name, expect_version};
use crate::cluster::{Cluster, Prometheus, images, wait_for};
use crate::deploy;
use crate::dist::{self, Packages};

const POD_PIDS_LIMIT: u32 = 64;
/// The dashboard's panels and variables that need no leak to show something.
const OF_ANY_DAEMON: [&str; 5] =
    ["Node", "Nodes reporting", "Kernel events", "Events lost, and resyncs", "Tracked processes"];

pub fn run(packages: &Packages) -> Result<()> {
    let namer = dist::example("container-name")?;
    Cluster::with(POD_PIDS_LIMIT, |cluster| {
        let prometheus = Prometheus::start(cluster)?;
        pods_are_named(cluster, &namer)?;
        cluster.import_image(&packages.image)?;
        cluster.install_chart(json!({"dashboard": {"enabled": true}}))?;
        expect_version(&cluster.reaper(&["--version"])?)?;
        // Only a dry run: as it stands, the manifest's daemon would not be confined to the node.
        cluster.kubectl(&["apply", "--dry-run=server", "--filename", deploy::MANIFEST])?;
        the_daemon_is_scraped(&prometheus)?;
        wait_for("the dashboard to show the daemon", || {
            let empty = dashboard::run_queries(&prometheus)?;
            let is_shown = |title| !empty.iter().any(|panel| panel == title);
            ensure!(OF_ANY_DAEMON.into_iter().all(is_shown), "these are empty: {empty:?}");
            Ok(())
        })?;
        every_rule_evaluates(&prometheus)
    })
}

fn pods_are_named(cluster: &Cluster, namer: &Path) -> Result<()> {
    let spec = json!({"containers": [{"name": "side-car", "image": images::TOOLBOX}]});
    let pod = cluster.run_pod("names", "web-7d9", spec)?;
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
    let id = id.and_then(|id| id.strip_prefix("containerd://")).context("the pod has no id")?;
    let node = &cluster.node;
    expect_name(node, namer, id, "Kubernetes names/web-7d9/side-car")?;

    let filter =
        r#"labels."io.cri-containerd.kind"==sandbox,labels."io.kubernetes.pod.name"==web-7d9"#;
    let sandbox = node.run("ctr", &["--namespace=k8s.io", "containers", "list", "-q", filter])?;
    expect_name(node, namer, &sandbox, "Kubernetes names/web-7d9/POD")?;

    // As under a runtime that reaper does not know, where only the kubelet's links remain.
    let bundle = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json");
    node.run("mount", &["--bind", "/dev/null", &bundle])?;
    expect_name(node, namer, id, "Kubernetes names/web-7d9/side-car")?;
    node.run("umount", &[&bundle]).map(drop)
}

fn the_daemon_is_scraped(prometheus: &Prometheus) -> Result<()> {
    let info = wait_for("a scrape", || {
        prometheus.query("reaper_build_info")?.pop().context("there is no reaper_build_info")
    })?;
    let label = |name| info.labels.get(name).map(String::as_str);
    let target = ["job", "instance", "namespace", "pod", "container"].map(label);
    let expected = [Some("reaper"), Some("node1"), None, None, None];
    ensure!(target == expected && info.value == 1.0, "the target's labels are wrong: {info:?}");
    Ok(())
}

fn every_rule_evaluates(prometheus: &Prometheus) -> Result<()> {
    let data = prometheus.get("rules", &[])?;
    let groups = data["groups"].as_array().into_iter().flatten();
    let rules: Vec<_> = groups.filter_map(|group| group["rules"].as_array()).flatten().collect();
    ensure!(!rules.is_empty(), "Prometheus loaded no rule");
    for rule in rules {
        ensure!(rule["health"] == "ok", "{} fails: {}", rule["name"], rule["lastError"]);
    }
    Ok(())
}
