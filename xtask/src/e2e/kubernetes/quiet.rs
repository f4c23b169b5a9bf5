//! Healthy pods, and the node's own runtime, shims and sandboxes, raise nothing.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Stage;
use super::specs::{IDLE, pod, probed, sharing_pids, shell, under_tini};
use crate::cluster::{Pod, wait_for};
use crate::e2e::status::text;

/// All that may ever be found or alerted on, by container.
const OF_THE_LEAKS: [(&str, &[&str]); 6] = [
    ("stopping/deaf/app", &["stop-ignored", "ReaperStopIgnored"]),
    ("old/job/app", &["unreaped-orphans"]),
    ("lab/worker/app", &["abandoned", "ReaperAbandonedTrees"]),
    ("shop/worker/app", &["abandoned", "ReaperAbandonedTrees"]),
    (
        "shop/repeater/app",
        &[
            "abandoned",
            "output-held",
            "ReaperAbandonedTrees",
            "ReaperOrphanBlocksOthers",
            "ReaperEnforcingRepeatedly",
        ],
    ),
    (
        "web/monitor/app",
        &[
            "unreaped-orphans",
            "pid-pressure",
            "ReaperReparentRateHigh",
            "ReaperZombiesGrowing",
            "ReaperForkRefusalWithinADay",
            "ReaperForkRefusalSoon",
            "ReaperForksRefused",
        ],
    ),
];

/// They are in the namespace that the rule selects. Gives those whose `app` is probed.
pub fn start(Stage { cluster, .. }: &Stage<'_>) -> Result<Vec<Pod>> {
    let with_probe = |container| probed(container, "/bin/ls / | /bin/wc -l", 3, 60);
    let detaching = "while /bin/sleep 1; do setsid sh -c '/bin/sleep 1 &'; done";
    // With shared PIDs its child lives until the runtime ends it, which under load can take
    // longer than the short grace. So the child ends soon anyway.
    let crashing = "/bin/sleep 6 & /bin/sleep 5; exit 1";
    let mut finishing = pod(&[shell("app", "/bin/sleep 86400 & /bin/sleep 5")]);
    finishing["restartPolicy"] = "Never".into();
    let mut on_the_node = pod(&[with_probe(shell("app", IDLE))]);
    on_the_node["hostPID"] = true.into();
    let shared =
        [with_probe(shell("app", IDLE)), shell("daemons", detaching), shell("crashing", crashing)];
    let pods = [
        ("tini", pod(&[with_probe(under_tini("app", IDLE)), under_tini("daemons", detaching)])),
        ("shared", sharing_pids(&shared)),
        ("no-init", pod(&[with_probe(shell("app", IDLE)), shell("crashing", crashing)])),
        ("host-pids", on_the_node),
        ("finishing", finishing),
    ];
    cluster.create_pods("shop", &pods)?;
    let probed = pods[..4].iter().map(|(name, _)| cluster.running_pod("shop", name));
    let probed = probed.collect::<Result<_>>()?;
    let long_exec = ["exec", "no-init", "--namespace=shop", "-c", "app", "--", "sleep", "86400"];
    cluster.node.serve("kubectl", &long_exec)?;
    Ok(probed)
}

pub fn only_the_leaks_were_reported(stage: &Stage<'_>, probed: &[Pod]) -> Result<()> {
    let is_due = |workload: &str, what: &str| {
        OF_THE_LEAKS.iter().any(|(leaking, due)| *leaking == workload && due.contains(&what))
    };
    let status = stage.status()?;
    for finding in status.every_finding() {
        let (workload, kind) = (text(&finding["workload"])?, text(&finding["kind"])?);
        ensure!(is_due(workload, kind), "a false finding: {finding}");
    }
    for (metric, label) in [("reaper_finding_processes", "kind"), ("ALERTS", "alertname")] {
        for ever in stage.prometheus.query(&format!("max_over_time({metric}[1h])"))? {
            let [namespace, pod, container] =
                ["namespace", "pod", "container"].map(|name| ever.label(name));
            let workload =
                [namespace, pod, if container.is_empty() { "app" } else { container }].join("/");
            // While reaper's pod starts, these two are rightly on their way.
            let is_of_a_start = ["ReaperAbsent", "ReaperDown"].contains(&ever.label(label));
            ensure!(
                is_of_a_start || is_due(&workload, ever.label(label)),
                "a false alarm: {ever:?}"
            );
        }
    }

    // The silence counts only if the daemon saw the probes and the detaching.
    for pod in probed {
        stage.cluster.running_pod(pod.namespace, pod.name)?;
        status.workload(json!({"cgroup": pod.cgroup(), "reparents": 0, "zombies": 0}))?;
        let forks = format!("max_over_time(reaper_forks_total{{{}}}[1h]) > 20", pod.matchers());
        wait_for("the probes' forks", || stage.prometheus.one(&forks))?;
    }
    let detached = r#"reaper_reparents_total{container="daemons",cause="detached"}"#;
    stage.prometheus.one(&format!("count(max_over_time({detached}[1h]) > 20) == 2"))?;
    let of_the_node = r#"max_over_time(reaper_reparents_total{container=~"|POD"}[1h]) > 0"#;
    let orphaned = stage.prometheus.query(of_the_node)?;
    // The long `kubectl exec` is the one process that was really detached on the node.
    let is_only_that =
        matches!(&orphaned[..], [one] if one.value == 1.0 && one.label("cause") == "detached");
    ensure!(is_only_that, "the runtime's hand-overs were counted: {orphaned:?}");
    Ok(())
}
