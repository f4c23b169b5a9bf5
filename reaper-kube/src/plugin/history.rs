//! `kubectl reaper history`

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use reaper_core::duration;
use reaper_core::protocol::Request;
use reaper_core::report::{History, SCHEMA};
use reaper_core::text::counted;
use reaper_output::{Color, Format, Page};
use serde::Serialize;

use super::cluster::{Cluster, Options};
use super::fleet::Attendance;

/// Of all nodes together.
const MAX_ENTRIES: usize = 20_000;

/// Show past findings, actions and deaths, also of pods that have gone
#[derive(clap::Args)]
#[command(after_help = "It asks every node, since a pod that has gone can have been on any.")]
pub struct Args {
    /// A pod, or an owner as in deploy/web [default: the whole namespace]
    target: Option<String>,

    /// Only what was still going on this long ago, or later
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    since: Option<Duration>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct FleetHistory {
    schema: u32,
    /// Those that have anything.
    nodes: BTreeMap<String, History>,
    #[serde(flatten)]
    attendance: Attendance,
    notes: Vec<String>,
}

pub async fn run(Args { target, since, format, options }: Args) -> Result<ExitCode> {
    let cluster = Cluster::connect(options).await?;
    let target = cluster.target(target.as_deref())?.for_daemon();
    let request = Request::History { target: target.clone(), since };
    let (mut nodes, mut notes, mut entries, mut left_out) = (BTreeMap::new(), Vec::new(), 0, 0);
    let mut complaints = Vec::new();
    let take = |node: &str, answer: Result<History, String>| match answer {
        Ok(mut history) => {
            match history.findings.len() + history.actions.len() + history.deaths.len() {
                0 => {}
                _ if entries >= MAX_ENTRIES => left_out += 1,
                count => {
                    entries += count;
                    history.findings.iter_mut().for_each(|one| super::point_at_node(one, node));
                    nodes.insert(node.to_owned(), history);
                }
            }
        }
        Err(complaint) => complaints.push((node.into(), complaint)),
    };
    let mut attendance = cluster.ask(&cluster.nodes(None).await?, &request, take).await?;
    attendance.add_complaints(complaints);
    if left_out > 0 {
        let nodes = counted(left_out, "node");
        notes.push(format!(
            "There is too much to show {nodes} more. Give a target, --since or --node."
        ));
    }
    let name = target.as_deref().map(|target| target.trim_end_matches('/'));
    let history = FleetHistory { schema: SCHEMA, nodes, attendance, notes };
    reaper_output::print(&history, &format, |page, history| write(page, history, name))?;
    Ok(ExitCode::SUCCESS)
}

fn write(page: &mut Page, fleet: &FleetHistory, target: Option<&str>) {
    for (node, history) in &fleet.nodes {
        page.line(page.colored(Color::Bold, format!("On {node}:\n")));
        page.history(history, target);
        page.line("");
    }
    if fleet.nodes.is_empty() {
        let of = target.map(|target| format!(" of {target}")).unwrap_or_default();
        page.line(format!("No node that answered has a finding, an action or a death{of}."));
    }
    fleet.attendance.write(page);
    fleet.notes.iter().for_each(|note| page.paragraph(0, note));
}
