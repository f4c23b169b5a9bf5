//! A real Prometheus on the node, with the scrape configuration and rules that users get.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Cluster, KUBECONFIG, Node, wait_for};
use crate::{deploy, shell};

const ADDRESS: &str = "127.0.0.1:9090";
/// Takes the place of each rule's `for`, which a test cannot wait out. Nothing else is changed.
const HOLD: &str = "5s";

pub struct Prometheus<'a> {
    node: &'a Node,
}

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl<'a> Prometheus<'a> {
    /// It scrapes and evaluates every second, until the cluster ends.
    pub fn start(Cluster { node }: &'a Cluster) -> Result<Self> {
        let read = |path| fs::read_to_string(shell::root().join(path));
        let hasten = |line: &str| match line.split_once("  for: ") {
            Some((indent, _)) => format!("{indent}  for: {HOLD}\n"),
            None => format!("{line}\n"),
        };
        let rules: String = read(deploy::ALERTS)?.lines().map(hasten).collect();
        let rules = node.write("alerts.yaml", rules)?;
        // Outside a pod, discovery needs to be told how to reach the API server.
        let discovery =
            format!("- role: pod\n        kubeconfig_file: {}", node.scratch(KUBECONFIG));
        let scrape = read("deploy/prometheus/scrape.yaml")?.replace("- role: pod", &discovery);
        let global = "global: {scrape_interval: 1s, evaluation_interval: 1s}";
        let config = format!("{global}\nrule_files: [{rules}]\n{scrape}");
        let config = format!("--config.file={}", node.write("prometheus.yaml", config)?);
        let listen = format!("--web.listen-address={ADDRESS}");
        node.serve("prometheus", &[&config, &listen, "--storage.tsdb.path=/run/prometheus"])?;
        let prometheus = Self { node };
        wait_for("Prometheus", || prometheus.query("vector(1)"))?;
        Ok(prometheus)
    }

    /// An instant query. Alerts are the series `ALERTS{alertstate="firing"}`.
    pub fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        let data = self.get("query", &[("query", expression)])?;
        let sample = |series: &Value| {
            let value = series["value"][1].as_str().context("a sample has no value")?.parse()?;
            Ok(Sample { labels: serde_json::from_value(series["metric"].clone())?, value })
        };
        data["result"].as_array().into_iter().flatten().map(sample).collect()
    }

    /// The `data` of a reply from `/api/v1/`. That of `alerts` has their summaries.
    pub fn get(&self, endpoint: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let url = format!("http://{ADDRESS}/api/v1/{endpoint}");
        let pairs: Vec<_> = parameters.iter().map(|(key, text)| format!("{key}={text}")).collect();
        let mut arguments = vec!["--silent", "--show-error", "--max-time", "30", "--get", &url];
        arguments.extend(pairs.iter().flat_map(|pair| ["--data-urlencode", pair]));
        let mut reply: Value = serde_json::from_str(&self.node.run("curl", &arguments)?)?;
        ensure!(reply["status"] == "success", "Prometheus refused {pairs:?}: {}", reply["error"]);
        Ok(reply["data"].take())
    }
}
