//! `kubectl reaper clean`. The sidecar cannot order an action, so this takes the right to exec.

use std::io::IsTerminal;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use reaper_output::{Page, remark};

use super::cluster::{Cluster, Node, Options};
use super::fleet::some_of;
use super::status::gather;
use super::target::{Target, is_id};

/// Show the plan for a finding, or for each of a pod or owner, ask, and carry it out
#[derive(clap::Args)]
#[command(after_help = "It runs `reaper clean` through `kubectl exec`, and has its exit statuses.")]
pub struct Args {
    /// A finding's id, a pod, or an owner as in deploy/web. With --node and --force, also an orphan's PID
    what: String,

    /// Only show the plan
    #[arg(long)]
    dry_run: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    /// As for `reaper clean`
    #[arg(long)]
    force: bool,

    /// Print JSON, one line for each finding
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { what, dry_run, yes, force, json, options }: Args) -> Result<ExitCode> {
    let cluster = Cluster::connect(options).await?;
    let flags = [("--dry-run", dry_run), ("--yes", yes), ("--force", force), ("--json", json)];
    let flags: Vec<_> = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| *flag).collect();
    let Work { nodes, findings, is_whole } = find(&cluster, &what).await?;
    let mut worst = if is_whole { 0 } else { super::NOT_WELL };
    for (node, finding) in findings {
        let pod = nodes.iter().find(|one| one.name == node).context("the node has gone")?;
        let pod = pod.pod.as_ref().map_err(|why| anyhow!("{node}: {why}"))?;
        let mut kubectl = Command::new("kubectl");
        let Options { kubeconfig, context, reaper_namespace, .. } = &cluster.options;
        kubeconfig.iter().for_each(|file| _ = kubectl.arg("--kubeconfig").arg(file));
        kubectl.args(context.iter().map(|context| format!("--context={context}")));
        kubectl.args(["exec", pod, "--namespace", reaper_namespace, "--container=reaper"]);
        if !yes && !dry_run {
            let has_terminal = std::io::stdin().is_terminal() && !json;
            kubectl.arg(if has_terminal { "-it" } else { "-i" });
        }
        let status = kubectl.args(["--", "reaper", "clean", &finding]).args(&flags).status();
        let code =
            status.context("cannot run kubectl")?.code().and_then(|code| code.try_into().ok());
        worst = worst.max(code.unwrap_or(crate::OWN_FAILURE));
    }
    Ok(worst.into())
}

struct Work {
    nodes: Vec<Node>,
    /// Each with its node.
    findings: Vec<(String, String)>,
    /// No node that may have more was silent.
    is_whole: bool,
}

async fn find(cluster: &Cluster, what: &str) -> Result<Work> {
    let is_pid = what.parse::<u32>().is_ok();
    if let Some(node) = cluster.options.node.clone().filter(|_| is_id(what) || is_pid) {
        let findings = vec![(node, what.into())];
        return Ok(Work { nodes: cluster.nodes(None).await?, findings, is_whole: true });
    }
    ensure!(!is_pid, "a PID needs its node; give that with --node");
    let target = if is_id(what) { Target::default() } else { cluster.target(Some(what))? };
    let (status, nodes) = gather(cluster, &target).await?;
    let all = status.owners.iter().flat_map(|group| &group.findings);
    let wanted = all.filter(|one| match is_id(what) {
        true => one.finding.id == what,
        false => one.finding.now.is_some() && one.finding.caused_by.is_none(),
    });
    let findings: Vec<_> = wanted.map(|one| (one.node.clone(), one.finding.id.clone())).collect();
    let mut page = Page::plain();
    status.attendance.write(&mut page);
    page.text().lines().for_each(remark);
    ensure!(
        !findings.is_empty(),
        "no open finding of {what} can be cleaned; `kubectl reaper status` has each one's fix"
    );
    // The same unit on two nodes gives the same id.
    let places: Vec<_> = findings.iter().map(|(node, _)| node).collect();
    ensure!(
        !is_id(what) || places.len() == 1,
        "{what} is open on {}; give one with --node",
        some_of(&places)
    );
    Ok(Work { nodes, findings, is_whole: is_id(what) || status.attendance.unanswered.is_empty() })
}
