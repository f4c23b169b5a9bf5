//! The same tree is abandoned in two namespaces, and a rule selects one of them.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Stage, monitoring, specs};
use crate::cluster::{Pod, wait_for};
use crate::e2e::status::expect;

/// The short grace also gives a false finding more chances than the default would.
pub const CONFIG: &str = r#"
[observe]
orphan_grace = "5s"

[enforce]
mode = "on"
term_grace = "1s"

[[enforce.rule]]
action = "terminate"
namespace = "shop"
after = "5s"
"#;

/// Three processes. One ignores SIGTERM, and one has left the process group.
const TREE: &str = r#"(trap "" TERM; exec /bin/sleep 86400) & setsid /bin/sleep 86400 & wait"#;
/// Ending a tree orphans its members too, so only a small one stays below the reparent alert.
const SMALL_TREE: &str = "/bin/sleep 86400 & wait";
const DIE: &str = "kill -KILL $$";
/// Enough for the alert about repeated enforcement.
const REPEATS: u32 = 6;

pub struct Trees {
    selected: Pod,
    repeated: Pod,
    elsewhere: Pod,
    /// The pods that the rule must leave alone, with their processes.
    spared: Vec<(Pod, Vec<u64>)>,
}

/// Starts a tree from an owner that then runs `ending`.
fn own(tree: &str, ending: &str) -> String {
    format!("sh -c '({tree}) & /bin/sleep 1; {ending}'")
}

pub fn start(Stage { cluster, .. }: &Stage<'_>) -> Result<Trees> {
    let abandon = own(TREE, DIE);
    let once = |script: &str| {
        specs::pod(&[specs::under_tini("app", &format!("{script}; {}", specs::IDLE))])
    };
    // The trees to be spared are the older ones, so a rule that reached them would do so first.
    cluster.create_pods("lab", &[("worker", once(&abandon))])?;
    cluster.create_pods("shop", &[("owned", once(&own(TREE, specs::IDLE)))])?;
    let mut spared = Vec::new();
    for (namespace, name, count) in [("lab", "worker", 5), ("shop", "owned", 6)] {
        let pod = cluster.running_pod(namespace, name)?;
        let processes = wait_for(&format!("{name}'s tree"), || {
            let processes = cluster.processes(&pod)?;
            let tails = processes.iter().filter(|pid| {
                let name = cluster.node.run("cat", &[&format!("/proc/{pid}/comm")]);
                name.is_ok_and(|name| name == "tail")
            });
            let is_idle = tails.count() == 1 && cluster.processes(&pod)? == processes;
            ensure!(is_idle && processes.len() == count, "it has {processes:?}");
            Ok(processes)
        })?;
        spared.push((pod, processes));
    }
    // The pipe closes when the whole tree has ended.
    let again = own(SMALL_TREE, DIE);
    let again = format!("for _ in $(seq {REPEATS}); do {again} | cat; done");
    let again = specs::shell("app", &format!("{again}; {}", specs::IDLE));
    let pods = [("worker", once(&abandon)), ("repeater", specs::sharing_pids(&[again]))];
    cluster.create_pods("shop", &pods)?;
    Ok(Trees {
        selected: cluster.running_pod("shop", "worker")?,
        repeated: cluster.running_pod("shop", "repeater")?,
        elsewhere: cluster.running_pod("lab", "worker")?,
        spared,
    })
}

pub fn ends_only_the_selected_trees(stage: &Stage<'_>, trees: &Trees) -> Result<()> {
    for (pod, actions, left) in [(&trees.selected, 1, 2), (&trees.repeated, REPEATS, 1)] {
        let done = format!(r#"{},action="terminate",result="done""#, pod.matchers());
        wait_for(&format!("the end of {}'s trees", pod.label()), || {
            stage.prometheus.one(&format!("reaper_actions_total{{{done}}} == {actions}"))?;
            let processes = stage.cluster.processes(pod)?;
            ensure!(processes.len() == left, "it has {processes:?}");
            Ok(())
        })?;
    }
    // A finding that a rule ends at once may never be scraped, so its culprit must outlast it.
    let labels = trees.repeated.matchers();
    let blame = format!(r#"reaper_finding_info{{{labels},kind="abandoned",culprit="sh"}}"#);
    let outlasts = format!("{blame} unless on () reaper_finding_processes{{{labels}}}");
    wait_for("the resolved finding's culprit", || stage.prometheus.one(&outlasts))?;
    monitoring::firing(stage, "ReaperEnforcingRepeatedly", &trees.repeated, "At fault: sh.")?;

    let status = stage.status()?;
    let finding =
        status.finding(json!({"kind": "abandoned", "cgroup": trees.elsewhere.cgroup()}))?;
    let origin = json!({"cause": "parent-killed", "signal": "SIGKILL", "entered": false});
    expect(finding, json!({"count": 3, "evidence": "witnessed", "origins": [origin]}))?;
    monitoring::firing(stage, "ReaperAbandonedTrees", &trees.elsewhere, "3 abandoned processes")?;
    has_spared_the_others(stage, trees)
}

pub fn has_spared_the_others(stage: &Stage<'_>, trees: &Trees) -> Result<()> {
    for (pod, before) in &trees.spared {
        let now = stage.cluster.processes(pod)?;
        ensure!(now == *before, "{} had {before:?}, and now has {now:?}", pod.label());
    }
    let selected = [&trees.selected, &trees.repeated].map(Pod::cgroup);
    let ever = r#"max_over_time(reaper_actions_total{action="terminate"}[1h]) > 0"#;
    for action in stage.prometheus.query(ever)? {
        ensure!(selected.contains(&action.label("cgroup").into()), "a wrong action: {action:?}");
    }
    Ok(())
}
