//! Runs the dashboard's queries as Grafana would, with every variable at "All".

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::Prometheus;
use crate::{deploy, shell};

/// Fails if Prometheus refuses a query. Gives the titles of the panels and variables that would
/// be empty, which a scenario can hold against the leaks that it made.
pub fn run_queries(prometheus: &Prometheus) -> Result<Vec<String>> {
    let mut text = fs::read_to_string(shell::root().join(deploy::DASHBOARD))?;
    text = text.replace("$__rate_interval", "1m");
    for variable in ["$instance", "$namespace", "$pod"] {
        text = text.replace(variable, ".*");
    }
    let dashboard: Value = serde_json::from_str(&text)?;

    let (mut queries, mut empty) = (0, Vec::new());
    for panel in list(&dashboard["panels"]) {
        for target in list(&panel["targets"]) {
            queries += 1;
            if prometheus.query(string(&target["expr"])?)?.is_empty() {
                empty.push(string(&panel["title"])?.to_owned());
            }
        }
    }
    ensure!(queries > 0, "the dashboard has no query");

    let variables = list(&dashboard["templating"]["list"]);
    for variable in variables.filter(|variable| variable["type"] == "query") {
        let query = string(&variable["query"])?;
        let inside = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let parts = inside.and_then(|inside| inside.rsplit_once(", "));
        let (series, label) = parts.with_context(|| format!("cannot read `{query}`"))?;
        let values = prometheus.get(&format!("label/{label}/values"), &[("match[]", series)])?;
        if list(&values).next().is_none() {
            empty.push(string(&variable["label"])?.to_owned());
        }
    }
    Ok(empty)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn string(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("the dashboard has {value} where text belongs"))
}
