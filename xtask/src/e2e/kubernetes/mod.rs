//! The chart on a real cluster, scraped by a real Prometheus. One story, whose steps overlap:
//! everything else happens in the five minutes that a deleted pod's series take to go.

pub mod dashboard;
mod enforcement;
mod footprint;
mod leak;
mod lifetime;
mod monitoring;
mod quiet;
pub mod specs;
mod stops;

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

pub use self::footprint::fill_a_node;
use super::expect_version;
use super::status::Status;
use crate::cluster::programs::Folders;
use crate::cluster::{Cluster, PidLimit, Prometheus, import_image};
use crate::dist::Packages;
use crate::{deploy, rules};

const POD_PIDS_LIMIT: u32 = 64;

struct Stage<'a> {
    cluster: &'a Cluster<'a>,
    prometheus: Prometheus<'a>,
    began: Instant,
}

pub fn run(packages: &Packages, programs: &Folders) -> Result<()> {
    Cluster::with("kubernetes", programs, PidLimit::OfEachPod(POD_PIDS_LIMIT), |cluster| {
        let config = [enforcement::CONFIG, lifetime::CONFIG].concat();
        let stage = &Stage::set(
            cluster,
            packages,
            json!({"config": config, "dashboard": {"enabled": true}}),
        )?;
        let deleted = lifetime::delete_a_leaking_pod(stage)?;
        let leaking = leak::start(stage)?;
        let healthy = quiet::start(stage)?;
        let trees = enforcement::start(stage)?;
        stage.passed("the pods run");

        expect_version(&cluster.reaper(&["--version"])?)?;
        // Only a dry run: as it stands, the manifest's daemon would not be confined to the node.
        cluster.kubectl(&["apply", "--dry-run=server", "--filename", deploy::MANIFEST])?;
        monitoring::the_target_is_the_node(stage)?;
        leak::is_forecast_before_a_refusal(stage, &leaking)?;
        stage.passed("the forecast fires before the first refused fork");
        leak::is_named_and_explained(stage, &leaking)?;
        leak::is_named_by_the_kubelets_links_alone(stage, &leaking)?;
        stage.passed("status and metrics name the pod, its limit and the probe");
        enforcement::ends_only_the_selected_trees(stage, &trees)?;
        stage.passed("the rule ends the trees in its namespace, and no others");
        leak::fires_its_alerts(stage, &leaking)?;
        stage.passed("the alerts fire, up to the refused forks");
        dashboard::shows_the_leaks(stage, &leaking)?;
        monitoring::every_rule_evaluates(stage)?;
        monitoring::every_metric_is_served_and_documented(stage)?;
        stage.passed("the dashboard, the rules and the docs match the metrics");
        leak::is_cleaned_without_a_restart(stage, &leaking)?;
        stage.passed("reaper clean clears the zombies");
        stops::only_a_dropped_sigterm_is_reported(stage)?;
        stage.passed("a deleted pod's dropped SIGTERM is reported");

        lifetime::its_series_go(stage, &deleted)?;
        stage.passed("the deleted pod's series have gone");
        footprint::fits_the_request(stage)?;
        footprint::a_healthy_container_has_the_documented_series(stage, &healthy[0])?;
        quiet::only_the_leaks_were_reported(stage, &healthy)?;
        lifetime::a_new_daemon_finds_the_old_zombies(stage, &leaking)?;
        stage.passed("a restarted daemon finds the zombies");
        enforcement::has_spared_the_others(stage, &trees)?;
        quiet::only_the_leaks_were_reported(stage, &healthy)?;
        stage.passed("nothing else raised a finding or an alert");
        Ok(())
    })
}

impl<'a> Stage<'a> {
    fn set(cluster: &'a Cluster<'a>, packages: &Packages, values: Value) -> Result<Self> {
        let (began, prometheus) =
            (Instant::now(), Prometheus::start(cluster, &rules::with_short_holds()?)?);
        import_image(cluster.node, &packages.image)?;
        cluster.install_chart(deploy::CHART, values)?;
        Ok(Self { cluster, prometheus, began })
    }

    /// Through `kubectl exec ds/reaper`.
    fn status(&self) -> Result<Status> {
        let status = Status::parse(&self.cluster.reaper(&["status", "--json"])?)?;
        super::status::expect(&status.0, json!({"source": "daemon"}))?;
        Ok(status)
    }

    fn passed(&self, what: &str) {
        println!("{:>5} s  {what}", self.began.elapsed().as_secs());
    }
}
