//! A real Prometheus that evaluates the shipped rules, with a grace for each minute.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::Child;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::trial::Trial;
use crate::cluster::wait_for;
use crate::shell::{self, Run};
use crate::{rules, tools};

pub type Labels = BTreeMap<String, String>;

pub struct Alerts {
    prometheus: Child,
    address: SocketAddr,
    _data: TempDir,
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Alerts {
    pub fn start(trial: &Trial, daemon: SocketAddr) -> Result<Self> {
        tools::from_debian(&[("prometheus", "prometheus"), ("curl", "curl")])?;
        let (data, address) = (tempfile::tempdir()?, free_address()?);
        // A set-up would be over before a longer hold is.
        let rules =
            rules::as_shipped()?.replace("for: 20m", "for: 10m").replace("for: 15m", "for: 10m");
        fs::write(data.path().join("rules.yaml"), rules::at_the_pace_of(trial.grace, &rules)?)?;
        let interval = format!("{}ms", trial.grace.as_millis() / 2);
        let config = json!({
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "reaper", "static_configs": [{"targets": [daemon]}]}],
        });
        fs::write(data.path().join("config.yaml"), config.to_string())?;
        let mut prometheus = shell::command("setpriv");
        prometheus.args(["--pdeathsig=KILL", "prometheus", "--config.file=config.yaml"]);
        prometheus.arg("--storage.tsdb.path=.").arg(format!("--web.listen-address={address}"));
        prometheus.current_dir(&data).process_group(0);
        let prometheus =
            prometheus.stderr(File::create(trial.folder.join("prometheus.log"))?).spawn()?;
        let this = Self { prometheus, address, _data: data };
        wait_for("a scrape", || {
            ensure!(!this.query("reaper:daemon:reporting")?.is_empty(), "there was none");
            Ok(())
        })?;
        Ok(this)
    }

    /// Every alert that has fired.
    pub fn fired(&self) -> Result<Vec<Labels>> {
        self.query(r#"max_over_time(ALERTS{alertstate="firing"}[1d])"#)
    }

    fn query(&self, expression: &str) -> Result<Vec<Labels>> {
        let mut curl = shell::command("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--data-urlencode",
            &format!("query={expression}"),
        ]);
        let reply = curl.arg(format!("http://{}/api/v1/query", self.address)).read()?;
        let reply: Value = serde_json::from_str(&reply)?;
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.map(|series| Ok(serde_json::from_value(series["metric"].clone())?)).collect()
    }
}

impl Drop for Alerts {
    fn drop(&mut self) {
        let _ = self.prometheus.kill();
        let _ = self.prometheus.wait();
    }
}
