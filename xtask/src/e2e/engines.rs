//! Docker and podman take the image, and reaper names their containers.

use anyhow::{Context, Result};

use super::{expect_name, expect_version};
use crate::cluster::{Node, images, programs, wait_for};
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

pub fn run(packages: &Packages) -> Result<()> {
    let node = Node::start("engines", &programs::for_engines()?)?;
    let outcome = try_engines(&node, packages);
    outcome.context(format!("logs are in {}", node.logs().display())).and(node.stop())
}

fn try_engines(node: &Node, packages: &Packages) -> Result<()> {
    node.serve("dockerd", &DOCKERD)?;
    node.write("containers/containers.conf", PODMAN)?;
    node.write("containers/policy.json", TRUST_LOCAL_IMAGES)?;
    node.run("ln", &["-s", &node.scratch("containers"), "/etc/containers"])?;
    let archives = [images::toolbox(node)?, packages.image.display().to_string()];
    let namer = dist::example("container-name")?;
    wait_for("dockerd", || node.run("docker", &["version"]))?;

    for (engine, runtime) in [("docker", "Docker"), ("podman", "Podman")] {
        for archive in &archives {
            node.run(engine, &["load", "--input", archive])?;
        }
        let run = |rest: &[&str]| node.run(engine, &[&["run", "--network=none"], rest].concat());
        expect_version(&run(&["--rm", &dist::image_name(), "--version"])?)?;
        // Newer podmans list the containers of `--rm` in a file of their own.
        for (name, removal) in [("web_1", "--rm=false"), ("job.2", "--rm=true")] {
            let id = run(&["--detach", "--name", name, removal, images::TOOLBOX])?;
            expect_name(node, &namer, &id, &format!("{runtime} {name}"))?;
        }
    }
    Ok(())
}
