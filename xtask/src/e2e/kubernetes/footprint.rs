//! What the daemon's pod uses, as the kubelet counts it, and how many series it makes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{POD_PIDS_LIMIT, Stage, specs};
use crate::cluster::programs::Folders;
use crate::cluster::{Cluster, PidLimit, Pod, wait_for, wait_long_for};
use crate::dist::Packages;
use crate::e2e::status::find;

/// The kubelet's default, with reaper's own.
const MAX_PODS: usize = 110;
const MEASURE_FOR: Duration = Duration::from_secs(90);
/// Under a PID limit, with enforcement on.
const SERIES_OF_A_CONTAINER: f64 = 26.0;
const MOST_WHEN_TROUBLED: u32 = 200;
const MAX_SIDECAR_MIB: f64 = 16.0;
const ALL_SERIES: &str = r#"__name__=~"reaper_.+""#;

/// Fills the node with idle pods, of which every tenth has an exec probe, and measures.
pub fn fill_a_node(packages: &Packages, programs: &Folders) -> Result<()> {
    Cluster::with("full-node", programs, PidLimit::OfEachPod(POD_PIDS_LIMIT), |cluster| {
        let stage = &Stage::set(cluster, packages, json!({"kube": Cluster::sidecar_values()}))?;
        let names: Vec<_> = (1..MAX_PODS).map(|number| format!("web-{number}")).collect();
        let spec = |number: usize| match specs::under_tini("app", specs::IDLE) {
            app if number.is_multiple_of(10) => specs::pod(&[specs::probed(app, "true", 10, 60)]),
            app => specs::pod(&[app]),
        };
        let pods: Vec<_> = names.iter().zip(0..).map(|(name, at)| (&**name, spec(at))).collect();
        cluster.create_pods("shop", &pods)?;
        let named = format!(r#"count(reaper_forks_total{{pod!=""}}) >= {}"#, MAX_PODS * 2);
        wait_long_for(Duration::from_secs(300), "every pod's series", || {
            stage.prometheus.one(&named)
        })?;
        let count = |series: &str| stage.prometheus.one(&format!("count({series})"));
        let workloads = count("reaper_forks_total")?.value;
        let series = count(&format!("{{{ALL_SERIES}}}"))?.value;
        stage.passed(&format!("{workloads} workloads have {series} series"));

        stage.prometheus.scrape_every("30s")?;
        let (began, before) = (Instant::now(), usage(stage)?);
        wait_long_for(MEASURE_FOR, "the measurement", || {
            (began.elapsed() >= MEASURE_FOR).then_some(()).context("it goes on")
        })?;
        let millicores = (cpu_seconds(&usage(stage)?)? - cpu_seconds(&before)?) * 1000.0;
        stage.passed(&format!("CPU: {:.1}m", millicores / began.elapsed().as_secs_f64()));
        let status = stage.status()?;
        status
            .every_finding()
            .try_for_each(|finding| anyhow::bail!("a false finding: {finding}"))?;
        fits_the_request(stage)?;
        the_sidecar_is_small(stage)?;

        // The only node has no room for the Job that checks the file.
        let config = "[metrics]\nseries = 'troubled'";
        cluster.upgrade_chart(json!({"config": config, "checkConfig": false}))?;
        let few = format!("count({{{ALL_SERIES}}}) <= {MOST_WHEN_TROUBLED}");
        let series = wait_for("the reload", || stage.prometheus.one(&few))?.value;
        stage.passed(&format!("with series = \"troubled\" there are {series}"));
        Ok(())
    })
}

pub fn fits_the_request(stage: &Stage<'_>) -> Result<()> {
    let bytes = usage(stage)?["memory"]["workingSetBytes"].as_f64().context("no working set")?;
    let path = "-ojsonpath={.spec.template.spec.containers[0].resources.requests.memory}";
    let request =
        stage.cluster.kubectl(&["get", "daemonset/reaper", "--namespace=reaper", path])?;
    let request: f64 = request.trim_end_matches("Mi").parse()?;
    let used = bytes / f64::from(1 << 20);
    ensure!(used <= request, "the daemon uses {used:.1} MiB, and requests {request}");
    stage.passed(&format!("the daemon's working set is {used:.1} MiB"));
    Ok(())
}

/// After a restart too, when it takes in the whole list at once.
fn the_sidecar_is_small(stage: &Stage<'_>) -> Result<()> {
    for moment in ["as the pods came", "after a restart"] {
        let known = format!("reaper_known_pods >= {MAX_PODS}");
        wait_for("the sidecar's pods", || stage.prometheus.one(&known))?;
        let pid = wait_for("the sidecar", || stage.cluster.node.run("pidof", &["reaper-kube"]))?;
        let peak = stage
            .cluster
            .node
            .run("awk", &["/VmHWM/ { print $2 }", &format!("/proc/{pid}/status")])?;
        let peak = peak.parse::<f64>()? / 1024.0;
        ensure!(peak <= MAX_SIDECAR_MIB, "the sidecar had {peak:.1} MiB {moment}");
        stage.passed(&format!("the sidecar had at most {peak:.1} MiB {moment}"));
        stage.cluster.restart_reaper()?;
        let is_told =
            || stage.cluster.kubectl(&["logs", "daemonset/reaper", "--namespace=reaper", "-ckube"]);
        wait_for("its list", || is_told()?.contains("watching").then_some(()).context("not yet"))?;
    }
    Ok(())
}

pub fn a_healthy_container_has_the_documented_series(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let count = format!("count({{{ALL_SERIES},{}}})", pod.matchers());
    let count = wait_for("a scrape", || stage.prometheus.one(&count))?.value;
    ensure!(count == SERIES_OF_A_CONTAINER, "it has {count} series; mend docs/metrics.md too");
    Ok(())
}

fn usage(stage: &Stage<'_>) -> Result<Value> {
    let summary =
        stage.cluster.kubectl(&["get", "--raw=/api/v1/nodes/node1/proxy/stats/summary"])?;
    let summary: Value = serde_json::from_str(&summary)?;
    let pod = find(&summary["pods"], &json!({"podRef": {"namespace": "reaper"}}))?;
    find(&pod["containers"], &json!({"name": "reaper"})).cloned()
}

fn cpu_seconds(usage: &Value) -> Result<f64> {
    Ok(usage["cpu"]["usageCoreNanoSeconds"].as_f64().context("no CPU time")? / 1e9)
}
