//! A platform team's story on two nodes: an upgrade, Events, a page, a release and a rollout of
//! enforcement.

mod access;
mod owners;
mod rollout;
mod workloads;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::status::find;
use crate::cluster::programs::Folders;
use crate::cluster::{Cluster, Node, PidLimit, Prometheus, import_image, wait_for};
use crate::dist::Packages;

const POD_PIDS_LIMIT: u32 = 128;
/// The chart of the first release, without its optional templates.
const FIRST_CHART: &str = "xtask/src/e2e/fleet/first-release";

struct Stage<'a> {
    cluster: &'a Cluster<'a>,
    nodes: [&'a Node; 2],
    prometheus: Prometheus<'a>,
    began: Instant,
}

pub fn run(packages: &Packages, programs: &Folders) -> Result<()> {
    let (_folder, programs) = super::with_plugin(packages, programs)?;
    Cluster::with("fleet", &programs, PidLimit::OfEachPod(POD_PIDS_LIMIT), |cluster| {
        cluster.with_second_node(PidLimit::OfEachPod(POD_PIDS_LIMIT), |second| {
            let (began, prometheus) =
                (Instant::now(), Prometheus::start(cluster, &crate::rules::with_short_holds()?)?);
            story(
                &Stage { cluster, nodes: [cluster.node, second], prometheus, began },
                &packages.image,
            )
        })
    })
}

fn story(stage: &Stage<'_>, image: &Path) -> Result<()> {
    stage.prometheus.start_alertmanager()?;
    stage.nodes.iter().try_for_each(|node| import_image(node, image))?;
    let first = json!({"config": rollout::config("dry-run"), "maxUnavailable": 2});
    stage.cluster.install_chart(FIRST_CHART, first)?;
    stage.cluster.upgrade_chart(json!({}))?;
    expect_failure(stage.plugin(&["status", "-A"]), "kube.enabled=true")?;
    stage.cluster.upgrade_chart(json!({"kube": Cluster::sidecar_values()}))?;
    stage.passed("the first release's chart upgrades with --reuse-values");

    workloads::start(stage)?;
    owners::a_developer_reads_the_fix_from_events(stage)?;
    stage.passed("a user of one namespace reads the cause and the fix from Events");
    owners::a_page_leads_to_the_fix(stage)?;
    stage.passed("replicas and a crash loop are one alert each, whose command gives the fix");
    owners::are_ranked(stage)?;
    access::reading_needs_no_exec_and_tenants_cannot_read(stage)?;
    stage.passed("owners are ranked, for a reader with no right to exec");
    owners::a_fixed_release_shows_as_fixed(stage)?;
    stage.passed("a fixed release shows as fixed");

    rollout::a_restart_loses_no_culprit(stage)?;
    rollout::a_bad_file_does_not_roll_out(stage)?;
    rollout::dry_run_to_on_needs_no_restart(stage)?;
    stage.passed("a label opts in, and dry run to on ends the recorded trees with no restart");
    access::each_level_does_what_it_says(stage)?;
    stage.passed("each access level does what it says");
    Ok(())
}

impl Stage<'_> {
    fn plugin(&self, arguments: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["reaper"], arguments].concat())
    }

    fn plugin_json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.plugin(&[arguments, &["--json"]].concat())?)?)
    }

    /// Waits until the owner has a finding of this kind.
    fn finding(&self, owner: &str, kind: &str) -> Result<Value> {
        wait_for(&format!("{kind} in {owner}"), || {
            let status = self.plugin_json(&["status", owner])?;
            find(&status["owners"][0]["findings"], &json!({"kind": kind})).cloned()
        })
    }

    fn passed(&self, what: &str) {
        println!("{:>5} s  fleet: {what}", self.began.elapsed().as_secs());
    }
}

fn expect_words(text: &str, words: &[&str]) -> Result<()> {
    words.iter().try_for_each(|words| {
        ensure!(text.contains(words), "there is no `{words}` in:\n{text}");
        Ok(())
    })
}

fn expect_failure(outcome: Result<impl std::fmt::Debug>, words: &str) -> Result<()> {
    match outcome {
        Ok(printed) => bail!("it should have failed with `{words}`, and gave {printed:?}"),
        Err(error) => expect_words(&format!("{error:#}"), &[words]),
    }
}
