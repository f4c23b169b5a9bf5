//! What outlasts a pod, and what outlasts the daemon.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Stage, leak, specs};
use crate::cluster::{Pod, wait_for, wait_long_for};
use crate::e2e::host::ONE_ZOMBIE;
use crate::e2e::status::{expect, list};

const SERIES_OUTLAST_BY: Duration = Duration::from_secs(300);
/// The pod's `tail` drops SIGTERM, and that incident would keep its series for longer.
pub const CONFIG: &str = "\n[[ignore]]\nnamespace = 'old'\nkinds = ['stop-ignored']\n";

pub struct Deleted {
    pod: Pod,
    /// Just before its deletion.
    at: Instant,
}

pub fn delete_a_leaking_pod(stage: &Stage<'_>) -> Result<Deleted> {
    let spec = specs::pod(&[specs::shell("app", ONE_ZOMBIE)]);
    let pod = stage.cluster.run_pod("old", "job", spec)?;
    let finding = format!("reaper_finding_processes{{{}}}", pod.matchers());
    wait_for("the pod's finding", || stage.prometheus.one(&finding))?;
    let at = Instant::now();
    stage.cluster.kubectl(&[
        "delete",
        "pod",
        pod.name,
        "--namespace",
        pod.namespace,
        "--wait=false",
    ])?;
    Ok(Deleted { pod, at })
}

pub fn its_series_go(stage: &Stage<'_>, Deleted { pod, at }: &Deleted) -> Result<()> {
    let series = format!("{{__name__=~\"reaper_.+\",namespace={:?}}}", pod.namespace);
    wait_long_for(SERIES_OUTLAST_BY, "the deleted pod's series to go", || {
        // A failed scrape would make them go too.
        let left = format!("(count({series}) or vector(0)) and on () reaper_build_info");
        let left = stage.prometheus.one(&left)?.value;
        ensure!(left == 0.0, "{left} are left");
        Ok(())
    })?;
    ensure!(at.elapsed() >= SERIES_OUTLAST_BY, "they went after only {:.0?}", at.elapsed());
    // Through those minutes they showed no zombie, and the finding's series were not among them.
    for metric in ["reaper_zombies", "reaper_finding_processes"] {
        let late = format!("max_over_time({metric}{{{}}}[3m]) > 0", pod.matchers());
        let late = stage.prometheus.query(&late)?;
        ensure!(late.is_empty(), "the deleted pod still had {late:?}");
    }
    Ok(())
}

pub fn a_new_daemon_finds_the_old_zombies(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let before = leak::zombie_finding(stage, pod)?;
    stage.cluster.restart_reaper()?;
    let after = wait_for("the new daemon to find them all", || {
        let after = leak::zombie_finding(stage, pod)?;
        let is_found = |pid| list(&after["pids"]).any(|found| found == pid);
        ensure!(list(&before["pids"]).all(is_found), "it had {before}, and now has {after}");
        Ok(after)
    })?;
    let (id, culprit, since) = (&before["id"], &before["culprit"], &before["since"]);
    expect(&after, json!({"id": id, "workload": pod.label(), "culprit": culprit, "since": since}))?;
    ensure!(after["evidence"] == "witnessed", "the checkpoint should have their adoption: {after}");
    let history = stage.cluster.reaper(&["history", pod.name])?;
    ensure!(
        history.contains("reaper collect"),
        "the history lacks the old daemon's action: {history}"
    );
    // Only the new daemon has counted no `collect`.
    let (labels, count) = (pod.matchers(), &before["count"]);
    let zombies = format!(r#"reaper_zombies{{{labels},parentage="adopted"}} >= {count}"#);
    let is_new = format!(r#"reaper_actions_total{{{labels},action="collect"}} == 0"#);
    let both = format!("{zombies} and on () {is_new}");
    wait_for("the new daemon's metrics", || stage.prometheus.one(&both)).map(drop)
}
