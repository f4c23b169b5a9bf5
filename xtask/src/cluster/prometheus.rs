//! A real Prometheus on the node, with the scrape configuration and rules that users get.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{Cluster, KUBECONFIG, Node, wait_for};
use crate::shell;

const CONFIG: &str = "prometheus.yaml";
const ADDRESS: &str = "127.0.0.1:9090";
const ALERTMANAGER: &str = "127.0.0.1:9093";

pub struct Prometheus<'a> {
    node: &'a Node,
}

#[derive(Debug)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    /// Empty if it has none, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

impl<'a> Prometheus<'a> {
    /// It scrapes and evaluates every second, until the cluster ends.
    pub fn start(&Cluster { node }: &Cluster<'a>, rules: &str) -> Result<Self> {
        let rules = node.write("alerts.yaml", rules)?;
        // Outside a pod, discovery needs to be told how to reach the API server.
        let discovery =
            format!("- role: pod\n        kubeconfig_file: {}", node.scratch(KUBECONFIG));
        let scrape = fs::read_to_string(shell::root().join("deploy/prometheus/scrape.yaml"))?;
        let scrape = scrape.replace("- role: pod", &discovery);
        let alerting = format!(
            "alerting: {{alertmanagers: [{{static_configs: [{{targets: ['{ALERTMANAGER}']}}]}}]}}"
        );
        let global = "global: {scrape_interval: 1s, evaluation_interval: 1s}";
        let config = format!("{global}\n{alerting}\nrule_files: [{rules}]\n{scrape}");
        let config = format!("--config.file={}", node.write(CONFIG, config)?);
        let listen = format!("--web.listen-address={ADDRESS}");
        node.serve(
            "prometheus",
            &[&config, &listen, "--storage.tsdb.path=/run/prometheus", "--web.enable-lifecycle"],
        )?;
        let prometheus = Self { node };
        wait_for("Prometheus", || prometheus.query("vector(1)"))?;
        Ok(prometheus)
    }

    pub fn start_alertmanager(&self) -> Result<()> {
        // Debian's build has its templates' path compiled in. The mount is the node's own.
        let layers =
            format!("lowerdir={}/share:/usr/share", super::programs::alertmanager()?.display());
        self.node.run("mount", &["-t", "overlay", "-o", &layers, "overlay", "/usr/share"])?;
        let config = "--config.file=xtask/src/e2e/systemd/alertmanager.yaml";
        let listen = format!("--web.listen-address={ALERTMANAGER}");
        let alone = ["--cluster.listen-address=", "--storage.path=/run/alertmanager"];
        self.node.serve("prometheus-alertmanager", &[&[config, &listen], &alone[..]].concat())
    }

    /// Those that the Alertmanager has.
    pub fn delivered_alerts(&self) -> Result<Value> {
        let url = format!("http://{ALERTMANAGER}/api/v2/alerts");
        Ok(serde_json::from_str(&self.node.run("curl", &["--silent", "--fail", &url])?)?)
    }

    /// Each is about one alert that has begun or ended.
    pub fn notifications(&self) -> Result<u32> {
        let url = format!("http://{ALERTMANAGER}/metrics");
        let metrics = self.node.run("curl", &["--silent", "--fail", &url])?;
        let series = r#"alertmanager_notifications_total{integration="webhook"} "#;
        let count = metrics.lines().find_map(|line| line.strip_prefix(series));
        Ok(count.context("the Alertmanager has no count of notifications")?.parse()?)
    }

    pub fn scrape_every(&self, interval: &str) -> Result<()> {
        let config = fs::read_to_string(self.node.scratch(CONFIG))?;
        let slower = format!("scrape_interval: {interval}");
        self.node.write(CONFIG, config.replace("scrape_interval: 1s", &slower))?;
        let reload = format!("http://{ADDRESS}/-/reload");
        self.node.run("curl", &["--silent", "--fail", "--request", "POST", &reload]).map(drop)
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

    /// An instant query that must give exactly one series.
    pub fn one(&self, expression: &str) -> Result<Sample> {
        let found = <[Sample; 1]>::try_from(self.query(expression)?);
        found.map(|[one]| one).map_err(|found| anyhow!("`{expression}` gives {found:?}"))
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
