//! Real pod deletions: one whose shell drops SIGTERM, and one that stops as it should.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Stage, specs};
use crate::cluster::images::TOOLBOX;
use crate::cluster::wait_for;
use crate::e2e::status::{expect, list, text};

const NAMESPACE: &str = "stopping";
const GRACE_SECONDS: u32 = 3;

pub fn only_a_dropped_sigterm_is_reported(stage: &Stage<'_>) -> Result<()> {
    let cluster = stage.cluster;
    let script = "echo '/bin/sleep 600; true' >/tmp/server; sh /tmp/server; true";
    let start = |name, container| {
        let mut spec = specs::pod(&[container]);
        spec["terminationGracePeriodSeconds"] = GRACE_SECONDS.into();
        cluster.run_pod(NAMESPACE, name, spec)
    };
    let deaf = start("deaf", specs::shell("app", script))?;
    start("orderly", specs::under_tini("app", script))?;
    wait_for("the pod's name", || cluster.reaper(&["status", &deaf.label()]))?;
    cluster.kubectl(&["delete", "pods", "--all", "--namespace", NAMESPACE])?;

    let history = wait_for("the finding", || {
        let history = cluster.reaper(&["history", NAMESPACE, "--json"])?;
        let history: Value = serde_json::from_str(&history)?;
        list(&history["findings"]).next().context("the history has none")?;
        Ok(history)
    })?;
    let [finding] = &list(&history["findings"]).collect::<Vec<_>>()[..] else {
        anyhow::bail!("there should be one finding: {history}");
    };
    ensure!(history["deaths"] == json!([]), "a stop is no death: {history}");
    expect(finding, json!({"kind": "stop-ignored", "workload": deaf.label(), "image": TOOLBOX}))?;
    let summary = text(&finding["summary"])?;
    let says = |words: &&str| summary.contains(words);
    ensure!(["SIGTERM", "s later", "server (PID", "never got"].iter().all(says), "{summary}");

    let report = cluster.reaper(&["explain", text(&finding["id"])?, "--markdown"])?;
    let names_the_site = [NAMESPACE, deaf.name, "runc"].iter().any(|it| report.contains(it));
    ensure!(report.contains(TOOLBOX) && !names_the_site, "the bug report is:\n{report}");
    let series = format!(r#"reaper_finding_info{{{},kind="stop-ignored"}}"#, deaf.matchers());
    wait_for("the deleted pod's metric", || stage.prometheus.one(&series)).map(drop)
}
