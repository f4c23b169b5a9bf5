//! An exec probe is killed at its timeout, and its child stays as a zombie under a PID 1 that
//! never waits, until the pod's PID limit is reached.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{POD_PIDS_LIMIT, Stage, monitoring, specs};
use crate::cluster::{Pod, wait_for, wait_long_for};
use crate::e2e::status::{Status, expect, expect_collected, list, text};

/// A probe takes three seconds, and leaves one zombie.
const TIME_TO_FILL: Duration = Duration::from_secs(3 * POD_PIDS_LIMIT as u64);

pub fn start(stage: &Stage<'_>) -> Result<Pod> {
    let app = specs::probed(specs::shell("app", specs::IDLE), "/bin/sleep 3; true", 1, 1);
    stage.cluster.run_pod("web", "monitor", specs::pod(&[app]))
}

pub fn zombie_finding(stage: &Stage<'_>, pod: &Pod) -> Result<Value> {
    let wanted = json!({"kind": "unreaped-orphans", "cgroup": pod.cgroup()});
    wait_for("the zombies' finding", || stage.status()?.finding(wanted.clone()).cloned())
}

pub fn is_forecast_before_a_refusal(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let alert = monitoring::firing(stage, "ReaperForkRefusalSoon", pod, "At fault: tail.")?;
    ensure!(!stage.cluster.was_refused_a_fork(pod)?, "a fork was refused before the forecast");
    expect(&alert["labels"], json!({"severity": "critical"}))
}

pub fn is_named_and_explained(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let origin = json!({"cause": "parent-killed", "signal": "SIGKILL", "entered": true});
    let finding = zombie_finding(stage, pod)?;
    expect(
        &finding,
        json!({"workload": pod.label(), "evidence": "witnessed", "origins": [origin]}),
    )?;
    expect(&finding["culprit"], json!({"name": "tail", "ns_pid": 1}))?;
    let lineage: Vec<_> = list(&finding["origins"][0]["lineage"]).collect();
    ensure!(lineage == ["sh", "sleep"], "the probe's lineage is {lineage:?}");

    let status = stage.status()?;
    let workload = status.workload(json!({"container_id": pod.container_id}))?;
    expect(workload, names(pod))?;
    expect(&workload["tasks"], json!({"max": POD_PIDS_LIMIT, "limit_cgroup": pod.pod_cgroup}))?;
    status.workload(sandbox(pod))?;
    let printed = stage.cluster.reaper(&["status"])?;
    for words in [&pod.label(), "shareProcessNamespace", "raise its timeout"] {
        ensure!(printed.contains(words), "`reaper status` does not say `{words}`:\n{printed}");
    }

    let limit = stage.prometheus.one(&format!("reaper_pids_max{{{}}}", pod.matchers()))?;
    let is_the_pods = limit.label("limit_cgroup") == pod.pod_cgroup;
    ensure!(is_the_pods && limit.value == f64::from(POD_PIDS_LIMIT), "the limit is {limit:?}");
    let zombies = format!(r#"reaper_zombies{{{},parentage="adopted"}} > 0"#, pod.matchers());
    stage.prometheus.one(&zombies).map(drop)
}

/// As under a runtime that reaper does not know. One look by itself, from inside reaper's pod.
pub fn is_named_by_the_kubelets_links_alone(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let config = stage.cluster.node.write("links.toml", "[names]\ncontainerd = []\n")?;
    let config = format!("--config=/proc/1/root{config}");
    let look = ["status", "--json", "--socket=/run/reaper/none.sock", &config];
    let status = Status::parse(&stage.cluster.reaper(&look)?)?;
    expect(&status.0, json!({"source": "snapshot"}))?;
    ensure!(status.workload(sandbox(pod)).is_err(), "containerd's files were read after all");
    status.workload(names(pod)).map(drop)
}

fn names(pod: &Pod) -> Value {
    json!({"cgroup": pod.cgroup(), "namespace": pod.namespace, "pod": pod.name, "container": "app"})
}

fn sandbox(pod: &Pod) -> Value {
    json!({"namespace": pod.namespace, "pod": pod.name, "container": "POD"})
}

pub fn fires_its_alerts(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    monitoring::firing(
        stage,
        "ReaperReparentRateHigh",
        pod,
        "At fault: tail. Source: sh > sleep.",
    )?;
    monitoring::firing(stage, "ReaperZombiesGrowing", pod, "At fault: tail.")?;
    wait_long_for(TIME_TO_FILL, "the kernel to refuse a fork", || {
        stage.cluster.was_refused_a_fork(pod)?.then_some(()).context("the pod has room")
    })?;
    monitoring::firing(stage, "ReaperForksRefused", pod, "At fault: tail.").map(drop)
}

pub fn is_cleaned_without_a_restart(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let (cluster, finding) = (stage.cluster, zombie_finding(stage, pod)?);
    let printed = cluster.reaper(&["clean", "--yes", "--json", text(&finding["id"])?])?;
    let action = expect_collected(&printed, list(&finding["pids"]).count())?;
    for pid in list(&finding["pids"]) {
        cluster.node.run("test", &["!", "-e", &format!("/proc/{pid}")])?;
    }
    let in_use: usize = cluster.node.pids_file(&pod.pod_cgroup, "pids.current")?.parse()?;
    ensure!(in_use < POD_PIDS_LIMIT as usize / 2, "{in_use} tasks remain after {action}");

    let adopter = finding["culprit"]["pid"].as_u64().context("the culprit has no PID")?;
    ensure!(cluster.processes(pod)?.contains(&adopter), "the pod's PID 1 did not survive");
    let after = cluster.running_pod(pod.namespace, pod.name)?;
    ensure!(after.container_id == pod.container_id, "the container was replaced");
    let counted = format!(r#"reaper_actions_total{{{},action="collect"}} == 1"#, pod.matchers());
    wait_for("the action's metric", || stage.prometheus.one(&counted)).map(drop)
}
