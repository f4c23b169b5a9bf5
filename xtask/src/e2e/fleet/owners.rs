//! The diagnosis reaches those who own the application.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::workloads::{LEAVE_ZOMBIES, NOT_OPTED_IN, WEB};
use super::{Stage, expect_failure, expect_words};
use crate::cluster::images::TOOLBOX;
use crate::cluster::wait_for;
use crate::e2e::kubernetes::{dashboard, specs};
use crate::e2e::status::{expect, find, list, text};

const FIXED_IMAGE: &str = "localhost/toolbox:2";

pub fn a_developer_reads_the_fix_from_events(Stage { cluster, .. }: &Stage<'_>) -> Result<()> {
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "dev",
        "--clusterrole=view",
        "--user=dev",
        "-nshop",
    ])?;
    let as_developer = |arguments: &[&str]| cluster.kubectl(&[arguments, &["--as=dev"]].concat());
    let described = wait_for("the Events", || {
        let described = as_developer(&["describe", "pods", "-nshop"])?;
        ensure!(described.matches("UnreapedOrphans").count() == 2, "{described}");
        expect_words(
            &described,
            &["At fault: tail. Fix: ", "init", "Abandoned", "WouldTerminate"],
        )?;
        Ok(described)
    })?;
    described.lines().filter(|line| line.contains(" reaper ")).for_each(|line| println!("{line}"));
    expect_failure(as_developer(&["get", "pods", "-nreaper"]), "forbidden")?;
    let events =
        as_developer(&["get", "events", "-nshop", "--field-selector=source=reaper", "-ojson"])?;
    ensure!(!events.contains("lab/") && !events.contains("crashing"), "{events}");
    Ok(())
}

pub fn a_page_leads_to_the_fix(stage: &Stage<'_>) -> Result<()> {
    for (name, owner, fix) in [
        ("ReaperZombiesGrowing", "shop/Deployment/web", "shareProcessNamespace"),
        ("ReaperForksRefused", "lab/Deployment/crashing", "bound how many processes"),
    ] {
        let alert = wait_for(name, || {
            let alerts = stage.prometheus.delivered_alerts()?;
            let named: Vec<_> =
                list(&alerts).filter(|one| one["labels"]["alertname"] == name).collect();
            let [alert] = named[..] else { anyhow::bail!("there should be one: {alerts}") };
            expect(alert, json!({"labels": {"owner": owner}}))?;
            expect_words(text(&alert["annotations"]["summary"])?, &[owner, "At fault: "])?;
            Ok(alert.clone())
        })?;
        let description = text(&alert["annotations"]["description"])?;
        let command = description.split_once("kubectl reaper ").context("it gives no command")?.1;
        let printed = stage.plugin(&command.split(' ').collect::<Vec<_>>())?;
        println!("{}\n$ kubectl reaper {command}\n{printed}", alert["annotations"]["summary"]);
        expect_words(&printed, &["at fault", fix])?;
    }
    stage.cluster.kubectl(&["delete", "deployment/crashing", "-nlab"]).map(drop)
}

pub fn are_ranked(stage: &Stage<'_>) -> Result<()> {
    stage.finding(NOT_OPTED_IN, "abandoned")?;
    let status = stage.plugin_json(&["status", "-A"])?;
    println!("{}", stage.plugin(&["status", "-A"])?);
    expect(&status, json!({"nodes_asked": 2}))?;
    let place = |name: &str| list(&status["owners"]).position(|one| one["name"] == name);
    let places = [WEB, NOT_OPTED_IN].map(place);
    ensure!(places[0].is_some() && places[0] < places[1], "the ranking is wrong: {status}");
    let web = find(&status["owners"], &json!({"name": WEB, "pods": 2, "pods_with_findings": 2}))?;

    // The finding of each node is found with no word of where it is.
    for finding in list(&web["findings"]).filter(|one| one["kind"] == "unreaped-orphans") {
        let id = text(&finding["id"])?;
        expect_words(&stage.plugin(&["explain", id])?, &[text(&finding["node"])?, "tail"])?;
        expect_words(&stage.plugin(&["explain", id, "--markdown"])?, &[TOOLBOX, "Linux"])?;
    }
    expect_words(
        &stage.plugin(&["explain", "1", "--in", "deploy/web", "-nshop"])?,
        &["tail (PID"],
    )?;
    expect_words(&stage.plugin(&["history", "deploy/web", "-nshop"])?, &["On node1", "On node2"])?;
    expect_failure(
        stage.plugin(&["status", "deploy/nothing"]),
        "no node has a pod of default/deploy/nothing",
    )
}

pub fn a_fixed_release_shows_as_fixed(stage: &Stage<'_>) -> Result<()> {
    for node in stage.nodes {
        node.run("ctr", &["--namespace=k8s.io", "images", "tag", TOOLBOX, FIXED_IMAGE])?;
    }
    let mut fixed = specs::under_tini("app", &format!("({LEAVE_ZOMBIES}) & {}", specs::IDLE));
    fixed["image"] = FIXED_IMAGE.into();
    let patch = json!({"spec": {"template": {"spec": {"containers": [fixed]}}}}).to_string();
    stage.cluster.kubectl(&["patch", "deployment/web", "-nshop", "--patch", &patch])?;
    wait_for("the dashboard to compare the images", || {
        let panels = dashboard::of_owners(&stage.prometheus)?;
        let of = |panel: usize, image: &str| {
            let is_it = |one: &&crate::cluster::Sample| {
                one.label("owner_name") == "web" && one.label("image") == image
            };
            panels[panel].iter().find(is_it).map(|one| one.value)
        };
        let shown = [of(0, TOOLBOX), of(0, FIXED_IMAGE), of(1, TOOLBOX), of(1, FIXED_IMAGE)];
        ensure!(shown == [Some(60.0), None, Some(30.0), Some(0.0)], "it shows {shown:?}");
        let lasting = [of(2, TOOLBOX), of(2, FIXED_IMAGE)];
        ensure!(lasting[1] == Some(0.0), "the lasting reparents are {lasting:?}");
        let templates = panels[1].iter().filter(|one| one.label("owner_name") == "web");
        let templates: BTreeSet<_> = templates.map(|one| one.label("template")).collect();
        ensure!(templates.len() == 2, "the templates are {templates:?}");
        // So the new release has done the same work.
        let of_it = format!("reaper_workload_info{{image={FIXED_IMAGE:?}}}");
        stage
            .prometheus
            .one(&format!("reaper_reparents_total >= 10 and on (instance, cgroup) {of_it}"))
    })?;
    let images: Value = [(TOOLBOX, 2), (FIXED_IMAGE, 0)]
        .map(|(image, leaking)| json!({"image": image, "pods_with_findings": leaking}))
        .into();
    expect(&stage.plugin_json(&["status", WEB])?, json!({"owners": [{"images": images}]}))?;
    expect_words(&stage.plugin(&["status", WEB])?, &["toolbox:2 (app): no warning in 1 pod"])
}
