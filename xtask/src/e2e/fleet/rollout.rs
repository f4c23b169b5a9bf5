//! Upgrades, and the way from a dry run to enforcement.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::workloads::{LABEL, NOT_OPTED_IN, OPTED_IN, WEB};
use super::{Stage, expect_failure, expect_words};
use crate::cluster::{REAPER_NAMESPACE, REAPER_PODS, wait_for};
use crate::e2e::status::{expect, find, list};

pub fn config(mode: &str) -> String {
    format!(
        "[observe]\nzombie_grace = '3s'\norphan_grace = '5s'\n[enforce]\nmode = '{mode}'\n\
         [[enforce.rule]]\naction = 'terminate'\nafter = '5s'\nlabels = {{ '{LABEL}' = 'true' }}"
    )
}

pub fn a_restart_loses_no_culprit(stage: &Stage<'_>) -> Result<()> {
    let blame = || {
        let of = |owner, kind| {
            let finding = stage.finding(owner, kind)?;
            anyhow::Ok(["id", "culprit", "evidence", "since"].map(|field| finding[field].clone()))
        };
        anyhow::Ok([of(WEB, "unreaped-orphans")?, of(OPTED_IN, "abandoned")?])
    };
    let (before, pods) = (blame()?, containers(stage)?);
    stage.cluster.upgrade_chart(json!({"logFormat": "json"}))?;
    ensure!(containers(stage)? != pods, "the upgrade has replaced no pod");
    wait_for("the same findings", || {
        let after = blame()?;
        ensure!(after == before && after[1][2] == "witnessed", "{before:?} became {after:?}");
        Ok(())
    })?;
    let log = stage.cluster.reaper_log()?;
    log.lines().try_for_each(|line| expect(&serde_json::from_str(line)?, json!({})))?;
    expect_words(&log, &[r#""level":"info""#])
}

pub fn a_bad_file_does_not_roll_out(stage: &Stage<'_>) -> Result<()> {
    let bad = config("dry-run").replace("after", "aftr");
    expect_failure(stage.cluster.upgrade_chart(json!({"config": bad})), "did you mean `after`")?;
    let stored = stage.cluster.kubectl(&["get", "configmap/reaper", REAPER_NAMESPACE, "-ojson"])?;
    ensure!(!stored.contains("aftr"), "the bad file was stored");
    Ok(())
}

pub fn dry_run_to_on_needs_no_restart(stage: &Stage<'_>) -> Result<()> {
    let action = |result: &str| {
        wait_for(&format!("an action that is {result}"), || {
            let history = stage.plugin_json(&["history", OPTED_IN])?;
            let nodes = history["nodes"].as_object().into_iter().flat_map(|nodes| nodes.values());
            let actions: Value = nodes.flat_map(|node| list(&node["actions"])).cloned().collect();
            find(&actions, &json!({"result": result})).cloned()
        })
    };
    let (recorded, before) = (action("dry-run")?, containers(stage)?);
    stage.cluster.upgrade_chart(json!({"config": config("on")}))?;
    // The kubelet would take up to a minute to notice by itself.
    stage.cluster.kubectl(&[
        "annotate",
        "pods",
        REAPER_PODS,
        REAPER_NAMESPACE,
        "example.com/poke=1",
    ])?;
    expect(&action("done")?, json!({"freed": recorded["trees"][0]["members"]}))?;
    wait_for("both nodes", || {
        stage.prometheus.one(r#"sum(reaper_enforcement_mode{mode="on"}) == 2"#)
    })?;
    ensure!(containers(stage)? == before, "reaper was restarted");
    wait_for("the Event", || {
        expect_words(
            &stage.cluster.kubectl(&["get", "events", "-nshop"])?,
            &["reaper, by rule 1: ended 1 process"],
        )
    })?;
    let spared = stage.finding(NOT_OPTED_IN, "abandoned")?;
    ensure!(spared["history"] == json!([]), "a rule has reached a pod without the label: {spared}");
    Ok(())
}

fn containers(stage: &Stage<'_>) -> Result<String> {
    let ids = "-ojsonpath={.items[*].status.containerStatuses[*].containerID}";
    stage.cluster.kubectl(&["get", "pods", REAPER_PODS, REAPER_NAMESPACE, ids])
}
