//! Runs the dashboard's queries as Grafana would.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Stage;
use crate::cluster::{Pod, Prometheus, Sample, wait_for};
use crate::e2e::status::{find, list, text};
use crate::{deploy, shell};

const VARIABLES: [&str; 4] = ["$instance", "$namespace", "$pod", "$owner"];
const ALL: [&str; 4] = [".*"; 4];
pub const SHARED_LIMITS: &str = "Who fills a shared limit";
/// With forks being refused on a healthy node, only these show 0.
const AT_ZERO: [&str; 3] = ["Nodes down", "Nearest to a refused fork", "Events lost, and resyncs"];
/// A probe's orphans are too brief for these.
const OF_LIVE_ORPHANS: [&str; 3] =
    ["Live orphans", "Memory held by orphans", "Actions in the last hour"];

/// Needs a leak of each kind, an action, and forks refused in `leaking` within the last minute.
pub(super) fn shows_the_leaks(Stage { prometheus, .. }: &Stage<'_>, leaking: &Pod) -> Result<()> {
    wait_for("every panel to show something", || run_queries(prometheus, ALL, &[]))?;
    let narrowed = ["node1", leaking.namespace, leaking.name, ".*"];
    wait_for("the pod's panels", || run_queries(prometheus, narrowed, &OF_LIVE_ORPHANS))?;
    (0..ALL.len()).try_for_each(|variable| filters_every_panel(prometheus, variable))
}

fn filters_every_panel(prometheus: &Prometheus<'_>, variable: usize) -> Result<()> {
    let mut selection = ALL;
    selection[variable] = "nothing";
    for panel in list(&load(selection)?["panels"]).filter(|panel| panel["type"] != "row") {
        let title = text(&panel["title"])?;
        ensure!(panel["description"].is_string(), "the panel \"{title}\" has no description");
        // These pods have no owner, and an alert with none is shown for all.
        if title == "Firing alerts" && VARIABLES[variable] == "$owner" {
            continue;
        }
        for target in list(&panel["targets"]) {
            let samples = prometheus.query(text(&target["expr"])?)?;
            let is_empty = samples.iter().all(|sample| sample.value == 0.0);
            ensure!(is_empty, "\"{title}\" ignores {}: {samples:?}", VARIABLES[variable]);
        }
    }
    Ok(())
}

pub fn of_panel(prometheus: &Prometheus<'_>, title: &str) -> Result<Vec<Sample>> {
    let dashboard = load(ALL)?;
    let panel = find(&dashboard["panels"], &json!({"title": title}))?;
    prometheus.query(text(&panel["targets"][0]["expr"])?)
}

/// What the panels about owners show, in their order.
pub fn of_owners(prometheus: &Prometheus<'_>) -> Result<Vec<Vec<Sample>>> {
    let dashboard = load(ALL)?;
    let panels = list(&dashboard["panels"]).filter(|panel| is_of_owners(panel));
    panels.map(|panel| prometheus.query(text(&panel["targets"][0]["expr"])?)).collect()
}

fn is_of_owners(panel: &Value) -> bool {
    panel["targets"].to_string().contains("group_left (owner_")
}

/// `selection` has a value for each of [`VARIABLES`].
fn load(selection: [&str; 4]) -> Result<Value> {
    let mut source = fs::read_to_string(shell::root().join(deploy::DASHBOARD))?;
    source = source.replace("$__rate_interval", "1m");
    for (variable, value) in VARIABLES.into_iter().zip(selection) {
        source = source.replace(variable, value);
    }
    Ok(serde_json::from_str(&source)?)
}

fn run_queries(
    prometheus: &Prometheus<'_>,
    selection: [&str; 4],
    may_be_empty: &[&str],
) -> Result<()> {
    let (dashboard, mut queries) = (load(selection)?, 0);
    for panel in list(&dashboard["panels"])
        .filter(|panel| !is_of_owners(panel) && panel["title"] != SHARED_LIMITS)
    {
        let title = text(&panel["title"])?;
        for target in list(&panel["targets"]) {
            queries += 1;
            let samples = prometheus.query(text(&target["expr"])?)?;
            let shows = |sample: &Sample| sample.value > 0.0 || AT_ZERO.contains(&title);
            let is_shown = samples.iter().any(shows) || may_be_empty.contains(&title);
            ensure!(is_shown, "the panel \"{title}\" has only {samples:?}");
        }
    }
    ensure!(queries > 0, "the dashboard has no query");

    let variables = list(&dashboard["templating"]["list"]);
    for variable in
        variables.filter(|variable| variable["type"] == "query" && variable["name"] != "owner")
    {
        let query = text(&variable["query"])?;
        let inside = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let parts = inside.and_then(|inside| inside.rsplit_once(", "));
        let (series, label) = parts.with_context(|| format!("cannot read `{query}`"))?;
        let values = prometheus.get(&format!("label/{label}/values"), &[("match[]", series)])?;
        ensure!(list(&values).next().is_some(), "`{query}` offers no value");
    }
    Ok(())
}
