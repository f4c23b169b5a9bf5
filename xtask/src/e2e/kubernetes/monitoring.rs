//! The scrape job and the rules, against what the daemon really serves.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Stage;
use crate::cluster::{Pod, wait_for};
use crate::e2e::status::{find, list, text};
use crate::{deploy, shell};

/// Waits until the alert fires with the pod's labels, and its summary has its name and `words`.
pub fn firing(stage: &Stage<'_>, alert: &str, pod: &Pod, words: &str) -> Result<Value> {
    let mut labels = json!({
        "alertname": alert, "instance": "node1", "namespace": pod.namespace, "pod": pod.name,
    });
    let mut subject = format!("{}/{}", pod.namespace, pod.name);
    // A PID limit is the whole pod's.
    if !alert.starts_with("ReaperFork") {
        (labels["container"], subject) = ("app".into(), pod.label());
    }
    wait_for(&format!("{alert} for {}", pod.label()), || {
        let data = stage.prometheus.get("alerts", &[])?;
        let alert = find(&data["alerts"], &json!({"state": "firing", "labels": labels}))?;
        let summary = text(&alert["annotations"]["summary"])?;
        ensure!(summary.starts_with(&subject) && summary.contains(words), "it says: {summary}");
        Ok(alert.clone())
    })
}

pub fn the_target_is_the_node(stage: &Stage<'_>) -> Result<()> {
    let info = wait_for("a scrape", || stage.prometheus.one("reaper_build_info"))?;
    let target = ["job", "instance", "namespace", "pod", "container"].map(|name| info.label(name));
    let is_right = target == ["reaper", "node1", "", "", ""] && info.value == 1.0;
    ensure!(is_right, "the target's labels are wrong: {info:?}");
    Ok(())
}

pub fn every_rule_evaluates(stage: &Stage<'_>) -> Result<()> {
    let data = stage.prometheus.get("rules", &[])?;
    let rules: Vec<_> = list(&data["groups"]).flat_map(|group| list(&group["rules"])).collect();
    ensure!(!rules.is_empty(), "Prometheus loaded no rule");
    for rule in rules {
        ensure!(rule["health"] == "ok", "{} fails: {}", rule["name"], rule["lastError"]);
    }
    Ok(())
}

pub fn every_metric_is_served_and_documented(stage: &Stage<'_>) -> Result<()> {
    let metadata = stage.prometheus.get("metadata", &[])?;
    let served: BTreeSet<_> =
        metadata.as_object().into_iter().flat_map(|all| all.keys().cloned()).collect();
    let documented = metrics_in("docs/metrics.md")?;
    let differing: Vec<_> = served.symmetric_difference(&documented).collect();
    ensure!(differing.is_empty(), "the daemon and docs/metrics.md differ in {differing:?}");
    for file in [deploy::ALERTS, deploy::DASHBOARD] {
        let unknown = &metrics_in(file)? - &served;
        ensure!(unknown.is_empty(), "{file} uses {unknown:?}, which the daemon does not serve");
    }
    Ok(())
}

fn metrics_in(file: &str) -> Result<BTreeSet<String>> {
    let content = fs::read_to_string(shell::root().join(file))?;
    let words = content.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let is_metric = |word: &&str| word.starts_with("reaper_") && !word.ends_with('_');
    Ok(words.filter(is_metric).map(String::from).collect())
}
