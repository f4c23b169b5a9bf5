//! What people, tenants and reaper itself may do.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::workloads::{NOT_OPTED_IN, WEB};
use super::{Stage, expect_failure, expect_words, rollout};
use crate::cluster::{KUBECONFIG, REAPER_NAMESPACE, REAPER_PODS};
use crate::e2e::status::{expect, text};

pub fn reading_needs_no_exec_and_tenants_cannot_read(stage: &Stage<'_>) -> Result<()> {
    let cluster = stage.cluster;
    let binding = ["create", "rolebinding", "read", "--role=reaper-read", "--user=reader"];
    cluster.kubectl(&[&binding[..], &[REAPER_NAMESPACE]].concat())?;
    let as_user = |user: &str, arguments: &[&str]| {
        let mut config: Value =
            serde_json::from_slice(&fs::read(cluster.node.scratch(KUBECONFIG))?)?;
        config["users"][0]["user"]["as"] = user.into();
        let file = cluster.node.write("impersonating.json", config.to_string())?;
        stage.plugin(&[arguments, &["--kubeconfig", &file]].concat())
    };
    expect_words(&as_user("reader", &["status", "-A"])?, &[WEB])?;
    let finding = stage.finding(NOT_OPTED_IN, "abandoned")?;
    expect_failure(as_user("reader", &["clean", text(&finding["id"])?, "--yes"]), "pods/exec")?;
    expect_failure(as_user("dev", &["status", "-nshop"]), "cannot list reaper's pods")?;

    let address = "-ojsonpath={.items[0].status.podIP}";
    let address = cluster.kubectl(&["get", "pods", REAPER_PODS, REAPER_NAMESPACE, address])?;
    let fetch = |port: u16| {
        let url = format!("http://{address}:{port}/healthz");
        cluster.kubectl(&["exec", "deployment/api", "-nlab", "--", "wget", "-qO-", &url])
    };
    fetch(9847)?;
    expect_failure(fetch(9848), "Connection refused")
}

pub fn each_level_does_what_it_says(stage: &Stage<'_>) -> Result<()> {
    let clean = |owner, kind| {
        let finding = stage.finding(owner, kind)?;
        expect(&finding, json!({"evidence": "witnessed", "owner": {"kind": "Deployment"}}))?;
        stage.plugin(&["clean", text(&finding["id"])?, "--yes"])
    };
    let (terminate, collect) =
        (|| clean(NOT_OPTED_IN, "abandoned"), || clean(WEB, "unreaped-orphans"));
    expect_words(&collect()?, &["collected 30 zombies"])?;

    let observe = |mode| json!({"access": "observe", "config": rollout::config(mode)});
    expect_failure(stage.cluster.upgrade_chart(observe("on")), "but reaper's access is")?;
    stage.cluster.upgrade_chart(observe("dry-run"))?;
    expect_capabilities(stage, "000000c000000000")?;
    expect_failure(terminate(), r#"terminate needs "terminate""#)?;

    stage.cluster.upgrade_chart(json!({"access": "terminate"}))?;
    expect_capabilities(stage, "000000c000080020")?;
    expect_words(&stage.cluster.reaper(&["doctor"])?, &["has every capability", "switched off"])?;
    expect_failure(collect(), r#"collect needs "full""#)?;
    expect_words(&terminate()?, &["ended 1 process"])
}

/// Of the daemon. The sidecar has none.
fn expect_capabilities(stage: &Stage<'_>, mask: &str) -> Result<()> {
    for (program, mask) in [("reaper", mask), ("reaper-kube", "0000000000000000")] {
        let pid = stage.nodes[0].run("pidof", &[program])?;
        let status = stage.nodes[0].run("cat", &[&format!("/proc/{pid}/status")])?;
        let is_right =
            status.contains(&format!("CapEff:\t{mask}")) && status.contains("Seccomp:\t2");
        ensure!(is_right, "{program} has other privileges: {status}");
    }
    Ok(())
}
