//! Docker and podman take the image, and the daemon names their containers.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::expect_version;
use super::host::{Host, ONE_ZOMBIE};
use super::status::{expect, text};
use crate::cluster::programs::Folders;
use crate::cluster::{Node, images, wait_for};
use crate::dist::{self, Packages};

/// No network, and no limit or score that root in a sandbox may be unable to set.
const DOCKERD: [&str; 7] = [
    "--bridge=none",
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
    "--oom-score-adjust=0",
    "--storage-driver=overlay2",
];
const PODMAN: &str = r#"[containers]
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"#;
const TRUST_LOCAL_IMAGES: &str = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;

pub fn run(packages: &Packages, programs: &Folders) -> Result<()> {
    let binaries = packages.binary.parent().context("the binary is in no folder")?;
    let folders = [&[binaries.into()], &programs[..]].concat();
    Node::with("engines", &folders, |node| try_engines(node, packages))
}

fn try_engines(node: &Node, packages: &Packages) -> Result<()> {
    let host = Host(node);
    // As in a container with the host's PIDs, where /proc spells other cgroups with `/..`.
    host.start_daemon(&["unshare", "--cgroup"])?;
    node.serve("dockerd", &DOCKERD)?;
    node.write("containers/containers.conf", PODMAN)?;
    node.write("containers/policy.json", TRUST_LOCAL_IMAGES)?;
    node.run("ln", &["-s", &node.scratch("containers"), "/etc/containers"])?;
    let archives = [images::toolbox(node)?, packages.image.display().to_string()];
    wait_for("dockerd", || node.run("docker", &["version"]))?;

    for (engine, parent) in [("docker", "/docker/"), ("podman", "/libpod_parent/libpod-")] {
        for archive in &archives {
            node.run(engine, &["load", "--input", archive])?;
        }
        let run = |rest: &[&str]| node.run(engine, &[&["run", "--network=none"], rest].concat());
        expect_version(&run(&["--rm", &dist::image_name(), "--version"])?)?;
        let start = |name, option, entrypoint: &[&str]| {
            let options = ["--detach", "--name", name, option, images::TOOLBOX];
            run(&[&options, entrypoint, &["sh", "-c", ONE_ZOMBIE]].concat())
        };
        let healthy = start("healthy", "--rm=false", &["tini", "--"])?;
        node.run(engine, &["exec", &healthy, "true"])?;
        // Newer podmans list the containers of `--rm` in a file of their own.
        for (name, removal) in [("web_1", "--rm=false"), ("job.2", "--rm=true")] {
            let id = start(name, removal, &[])?;
            expect_named_leak(&host, engine, name, &format!("{parent}{id}"))?;
        }
        let quiet = json!({"container_id": healthy, "container": "healthy", "reparents": 1});
        wait_for("the healthy container", || host.status()?.workload(quiet.clone()).map(drop))?;
    }
    for finding in host.status()?.every_finding() {
        let is_made = ["web_1", "job.2"].contains(&text(&finding["workload"])?);
        ensure!(is_made && finding["kind"] == "unreaped-orphans", "a false finding: {finding}");
    }
    Ok(())
}

fn expect_named_leak(host: &Host<'_>, engine: &str, name: &str, cgroup: &str) -> Result<()> {
    let finding = wait_for(&format!("the finding of {engine}'s {name}"), || {
        host.status()?.finding(json!({"cgroup": cgroup, "workload": name})).cloned()
    })?;
    expect(&finding, json!({"evidence": "witnessed", "count": 1, "culprit": {"name": "tail"}}))?;
    let fix = text(&finding["fix"])?;
    ensure!(fix.contains(&format!("{engine} run --init")), "not {engine}'s advice: {fix}");
    let labels = format!(r#"cgroup="{cgroup}",namespace="",pod="",container="{name}""#);
    let sample = format!(r#"reaper_zombies{{{labels},parentage="adopted"}} 1"#);
    wait_for("its metric", || host.expect_sample(&sample))
}
