//! `kubectl reaper status`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use reaper_core::protocol::Request;
use reaper_core::report::{SCHEMA, Severity};
use reaper_core::text::counted;
use reaper_core::views::Selection;
use reaper_output::{Color, Format, Page};
use serde::Serialize;

use super::cluster::{Cluster, Node, Options};
use super::fleet::{Attendance, some_of};
use super::ranking::{Group, Placed, Ranking, Spread};
use super::target::Target;

/// `--json` has all.
const MAX_ROWS: usize = 50;
const MAX_TOLD: usize = 5;
const MAX_IMAGES: usize = 6;
const MAX_NOTES: usize = 10;

/// Show what leaks now, by owner and worst first, with cause and fix
#[derive(clap::Args)]
pub struct Args {
    /// A pod, or an owner as in deploy/web [default: the whole namespace]
    target: Option<String>,

    /// Exit 1 if there is a warning or worse, or a node does not answer
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
pub struct FleetStatus {
    schema: u32,
    /// Those with findings. A target's are there without any too.
    pub owners: Vec<Group>,
    /// Limits that these pods are under, and that others have filled.
    shared_limits: Vec<Placed>,
    pods: usize,
    #[serde(flatten)]
    pub attendance: Attendance,
    notes: Vec<String>,
    is_incomplete: bool,
}

pub async fn run(Args { target, check, format, options }: Args) -> Result<ExitCode> {
    let cluster = Cluster::connect(options).await?;
    let (status, _) = gather(&cluster, &cluster.target(target.as_deref())?).await?;
    let is_well = !status.is_incomplete
        && status.shared_limits.is_empty()
        && status.owners.iter().all(|one| one.severity < Some(Severity::Warning));
    let printed = reaper_output::print(&status, &format, write);
    if check && !is_well {
        return Ok(super::NOT_WELL.into());
    }
    printed.map(|()| ExitCode::SUCCESS)
}

pub async fn gather(cluster: &Cluster, target: &Target) -> Result<(FleetStatus, Vec<Node>)> {
    let pods = cluster.pods_of(target).await?;
    ensure!(
        pods.as_ref().is_none_or(|pods| !pods.is_empty()),
        "no node has a pod of {}; check the name and -n. `kubectl reaper history` has pods that have gone",
        target.for_daemon().unwrap_or_default().trim_end_matches('/')
    );
    let nodes = cluster.nodes(pods.as_deref()).await?;
    let selection = Selection {
        target: None,
        namespace: target.namespace.clone(),
        is_narrowed_later: target.name.is_some(),
    };
    let request = Request::Status { all: false, fresh: true, selection };
    let mut ranking = Ranking::new(pods.as_deref());
    let mut complaints = Vec::new();
    let take = |node: &str, answer| match answer {
        Ok(status) => ranking.add(node, status),
        Err(complaint) => complaints.push((node.into(), complaint)),
    };
    let mut attendance = cluster.ask(&nodes, &request, take).await?;
    attendance.add_complaints(complaints);
    let mut owners = ranking.take_groups();
    let pods = owners.iter().filter(|one| one.namespace.is_some()).map(|one| one.spread.pods).sum();
    owners.retain(|one| target.name.is_some() || one.severity.is_some() || one.keeps_orphaning());
    let shared_limits = ranking.shared_limits;
    let notes = ranking.notes.iter().map(|(note, nodes)| format!("{}: {note}", some_of(nodes)));
    let is_incomplete = ranking.is_incomplete || !attendance.unanswered.is_empty();
    let notes = notes.collect();
    Ok((
        FleetStatus {
            schema: SCHEMA,
            owners,
            shared_limits,
            pods,
            attendance,
            notes,
            is_incomplete,
        },
        nodes,
    ))
}

fn write(page: &mut Page, status: &FleetStatus) {
    let FleetStatus { owners, shared_limits, attendance, notes, .. } = status;
    for Placed { node, finding } in shared_limits.iter().take(MAX_TOLD) {
        page.line(page.colored(
            Color::Bold,
            format!("{node}: another workload fills a limit that these pods share"),
        ));
        page.findings(&[finding], &[]);
    }
    if owners.len() > 1 {
        table(page, owners);
    }
    owners.iter().take(MAX_TOLD).for_each(|group| tell(page, group));
    if owners.len() > MAX_TOLD {
        page.paragraph(0, "Give an owner from the table as the target to see its cause and fix.");
    }
    let verdict = match owners.iter().filter(|one| one.severity.is_some()).count() {
        0 if !shared_limits.is_empty() => "No leaks of their own".into(),
        0 if status.is_incomplete || owners.iter().any(Group::keeps_orphaning) => {
            "No findings".into()
        }
        0 => "No leaks".into(),
        count => format!("Findings for {}", counted(count, "owner")),
    };
    let nodes = counted(attendance.nodes_asked - attendance.unanswered.len(), "node");
    page.paragraph(0, &format!("{verdict} among {} on {nodes}.", counted(status.pods, "pod")));
    attendance.write(page);
    notes.iter().take(MAX_NOTES).for_each(|note| page.paragraph(0, note));
    if notes.len() > MAX_NOTES {
        page.line(format!("--json has {} more.", counted(notes.len() - MAX_NOTES, "note")));
    }
}

fn table(page: &mut Page, owners: &[Group]) {
    let shown = &owners[..owners.len().min(MAX_ROWS)];
    let width = shown.iter().map(|one| one.name.chars().count()).max().unwrap_or(0).min(60);
    let heading = format!("SEVERITY  {:>10}  PROCESSES  {:width$}  FINDINGS", "PODS", "OWNER");
    page.line(page.colored(Color::Bold, heading));
    for group @ Group { name, severity, spread, processes, .. } in shown {
        let severity = match *severity {
            Some(severity) => page.colored(severity.into(), format!("{severity:8}")),
            None => format!("{:8}", "-"),
        };
        let pods = format!("{} of {}", spread.pods_with_findings, spread.pods);
        let kinds = Vec::from_iter(group.kinds()).join(", ");
        page.line(format!("{severity}  {pods:>10}  {processes:9}  {name:width$}  {kinds}"));
    }
    if owners.len() > MAX_ROWS {
        page.line(format!("and {} more, which --json lists", owners.len() - MAX_ROWS));
    }
    page.line("");
}

fn tell(page: &mut Page, group: &Group) {
    let noun = if group.namespace.is_some() { "pod" } else { "node" };
    let share = |Spread { pods, pods_with_findings }| match pods_with_findings {
        0 => format!("no warning in {}", counted(pods, noun)),
        _ => format!("a warning or worse in {pods_with_findings} of {}", counted(pods, noun)),
    };
    page.line(format!("{}: {}", page.colored(Color::Bold, &group.name), share(group.spread)));
    let images = group.images.iter();
    let images =
        images.map(|one| format!("{} ({}): {}", one.image, one.container, share(one.spread)));
    page.fields("image", images, MAX_IMAGES);
    // Replicas have the same bug, so each kind is told once, from the worst of them.
    let mut told = Vec::new();
    let mut kinds = std::collections::BTreeSet::new();
    for placed in &group.findings {
        if kinds.insert(placed.finding.kind) {
            let place = (&placed.node, &placed.finding.cgroup);
            let beside =
                group.findings.iter().filter(|one| (&one.node, &one.finding.cgroup) == place);
            let beside: Vec<_> = beside.map(|one| &one.finding).collect();
            kinds.extend(beside.iter().map(|one| one.kind));
            told.push((&placed.node, beside));
        }
    }
    told.iter().for_each(|(node, _)| page.field("worst on", node));
    page.line("");
    for (_, findings) in told {
        let (past, open): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|one| one.is_incident());
        page.findings(&open, &past);
    }
    let findings: Vec<_> = group.findings.iter().map(|placed| &placed.finding).collect();
    group.recent_reparents.first().inspect(|worst| page.reparents(worst, &findings));
}
