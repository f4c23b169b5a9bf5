//! With no limit for each pod, as the kubelet's default is, one pod fills the limit of them all.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::kubernetes::{dashboard, specs};
use super::status::{expect, list, text};
use crate::cluster::programs::Folders;
use crate::cluster::{Cluster, PidLimit, Prometheus, import_image, wait_for};
use crate::dist::Packages;
use crate::{deploy, rules};

const VICTIMS: [&str; 5] = ["cart", "mail", "search", "stock", "web"];
/// `watch` carries on after a refused fork, which a shell does not.
const VICTIM: &str = "exec watch -t -n 1 '/bin/true | /bin/true | /bin/true' >/dev/null";
const HOG: &str = "exec watch -t -n 0.05 '/bin/sleep 86400 &' >/dev/null";

pub fn run(packages: &Packages, programs: &Folders) -> Result<()> {
    let (_folder, programs) = super::with_plugin(packages, programs)?;
    Cluster::with("shared-limit", &programs, PidLimit::OfAllPods(300), |cluster| {
        let prometheus = &Prometheus::start(cluster, &rules::as_shipped()?)?;
        prometheus.start_alertmanager()?;
        import_image(cluster.node, &packages.image)?;
        cluster.install_chart(deploy::CHART, json!({"kube": Cluster::sidecar_values()}))?;
        let pod = |script| specs::pod(&[specs::under_tini("app", script)]);
        cluster.create_pods("shop", &VICTIMS.map(|name| (name, pod(VICTIM))))?;
        VICTIMS.iter().try_for_each(|name| cluster.running_pod("shop", name).map(drop))?;
        wait_for("the sidecar", || prometheus.one("reaper_known_pods > 5"))?;
        cluster.create_pods("lab", &[("hog", pod(HOG))])?;

        let refused = r#"count(reaper_forks_refused_total{namespace="shop"} > 0) == 5"#;
        wait_for("every victim's refusal", || prometheus.one(refused))?;
        the_only_alert_names_the_hog(cluster, prometheus)?;
        miss_a_scrape(cluster, prometheus)?;
        the_only_alert_names_the_hog(cluster, prometheus)
    })
}

fn the_only_alert_names_the_hog(cluster: &Cluster<'_>, prometheus: &Prometheus<'_>) -> Result<()> {
    let alert = wait_for("the notification", || {
        ensure!(prometheus.notifications()? > 0, "there is none");
        list(&prometheus.delivered_alerts()?).next().cloned().context("no alert is delivered")
    })?;
    let ever = prometheus.query(r#"max_over_time(ALERTS{alertstate="firing"}[1h])"#)?;
    let count = prometheus.notifications()?;
    ensure!(count == 1 && ever.len() == 1, "there were {count} notifications, of {ever:?}");
    let labels =
        json!({"alertname": "ReaperSharedLimit", "instance": "node1", "limit_cgroup": "/kubepods"});
    expect(&alert["labels"], labels)?;
    let summary = text(&alert["annotations"]["summary"])?;
    let is_right = summary.contains("Held by lab/hog/app (") && !summary.contains("shop/");
    ensure!(is_right && !summary.contains("shim"), "it says: {summary}");

    let description = text(&alert["annotations"]["description"])?;
    let command = description.split_once("run: ").context("it gives no command")?.1;
    let printed = cluster.node.run("sh", &["-c", command])?;
    println!("{summary}\n$ {command}\n{printed}");
    let of_victim = cluster.kubectl(&["reaper", "status", "shop/pod/web"])?;
    ensure!(
        printed.contains(" fix ") && of_victim.contains("lab/hog"),
        "a victim is told: {of_victim}"
    );
    let shown = dashboard::of_panel(prometheus, dashboard::SHARED_LIMITS)?;
    ensure!(shown.iter().map(|one| one.label("holder")).eq(["lab/hog/app"]), "{shown:?}");
    Ok(())
}

fn miss_a_scrape(cluster: &Cluster<'_>, prometheus: &Prometheus<'_>) -> Result<()> {
    // Only the node's own processes can be seen from there.
    let signal = |name| cluster.node.run("pkill", &[name, "--exact", "reaper"]);
    signal("-STOP")?;
    let missed = wait_for("the scrapes to fail", || prometheus.one("max_over_time(up[5s]) == 0"));
    signal("-CONT").and(missed)?;
    wait_for("the scrapes to succeed", || prometheus.one("min_over_time(up[10s]) == 1")).map(drop)
}
