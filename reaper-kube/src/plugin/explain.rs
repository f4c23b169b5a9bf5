//! `kubectl reaper explain`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use reaper_core::protocol::{Request, Welcome};
use reaper_core::report::{SCHEMA, Story};
use reaper_output::{Color, Format, Page};
use serde::Serialize;

use super::cluster::{Cluster, Node, Options};
use super::fleet::{Attendance, some_of};
use super::target::is_id;

/// Replicas have much the same story.
const MAX_STORIES: usize = 3;

/// Tell the story of a pod, a finding or a process, living or dead
#[derive(clap::Args)]
pub struct Args {
    /// A pod, an owner as in deploy/web, or a finding's or action's id. With --in or --node, also a PID, a process's name or :PORT
    what: String,

    /// Look only in this pod or owner. A PID is then the one inside it
    #[arg(long = "in", value_name = "TARGET")]
    inside: Option<String>,

    /// Write a finding as a bug report for the program's authors
    #[arg(long)]
    markdown: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Stories {
    schema: u32,
    /// Those with the worst findings.
    nodes: BTreeMap<String, Story>,
    other_nodes: Vec<String>,
    #[serde(flatten)]
    attendance: Attendance,
}

pub async fn run(Args { what, inside, markdown, format, options }: Args) -> Result<ExitCode> {
    let cluster = Cluster::connect(options).await?;
    let (request, nodes) = find(&cluster, &what, inside.as_deref()).await?;
    let (mut stories, mut other_nodes, mut complaint) = (Vec::new(), Vec::new(), None);
    let take = |node: &str, answer: Result<Story, String>| match answer {
        Ok(story) => {
            stories.push((node.to_owned(), story));
            stories.sort_by_cached_key(|(node, story)| {
                (
                    Reverse(story.findings.iter().map(|one| (one.severity, one.count)).max()),
                    node.clone(),
                )
            });
            other_nodes
                .extend(stories.drain(stories.len().min(MAX_STORIES)..).map(|(node, _)| node));
        }
        Err(why) => complaint = Some(why),
    };
    let attendance = cluster.ask(&nodes, &request, take).await?;
    let Some((first_node, first)) = stories.first() else {
        let mut page = Page::plain();
        attendance.write(&mut page);
        let silent = page.text().split_whitespace().collect::<Vec<_>>().join(" ");
        bail!("{}", format!("{}. {silent}", complaint.unwrap_or_default()).trim_end());
    };
    if markdown {
        let node = nodes.iter().position(|node| node.name == *first_node).unwrap_or_default();
        return bug_report(&cluster, &nodes[node..=node], first, &what).await;
    }
    for (node, story) in &mut stories {
        story.findings.iter_mut().for_each(|finding| super::point_at_node(finding, node));
    }
    other_nodes.sort();
    let nodes = stories.into_iter().collect();
    let stories = Stories { schema: SCHEMA, nodes, other_nodes, attendance };
    reaper_output::print(&stories, &format, write).map(|()| ExitCode::SUCCESS)
}

async fn find(cluster: &Cluster, what: &str, inside: Option<&str>) -> Result<(Request, Vec<Node>)> {
    let is_process = what.starts_with(':') || what.parse::<u32>().is_ok();
    if inside.is_none() && (is_id(what) || cluster.options.node.is_some()) {
        let request = Request::Explain { target: what.into(), inside: None };
        return Ok((request, cluster.nodes(None).await?));
    }
    ensure!(inside.is_some() || !is_process, "give the pod with --in, or the node with --node");
    let target = cluster.target(inside.or(Some(what)))?;
    let request = match inside {
        Some(_) => Request::Explain { target: what.into(), inside: target.for_daemon() },
        None => Request::Explain { target: target.for_daemon().unwrap_or_default(), inside: None },
    };
    // A pod that has gone can have been on any node.
    let pods = cluster.pods_of(&target).await?.filter(|pods| !pods.is_empty());
    Ok((request, cluster.nodes(pods.as_deref()).await?))
}

async fn bug_report(cluster: &Cluster, node: &[Node], story: &Story, id: &str) -> Result<ExitCode> {
    let finding = story.findings.iter().find(|finding| finding.id == id);
    let finding =
        finding.context("--markdown takes a finding's id, which `status` and `history` give")?;
    let mut kernel = None;
    let take =
        |_: &str, answer: Result<Welcome, String>| kernel = answer.ok().and_then(|it| it.kernel);
    cluster.ask(node, &Request::Hello { cgroup: None }, take).await?;
    let mut page = Page::plain();
    page.bug_report(finding, kernel.as_deref().unwrap_or("unknown"));
    page.flush().map(|()| ExitCode::SUCCESS)
}

fn write(page: &mut Page, stories: &Stories) {
    for (node, story) in &stories.nodes {
        page.line(page.colored(Color::Bold, format!("On {node}:\n")));
        page.story(story);
        page.line("");
    }
    if !stories.other_nodes.is_empty() {
        page.paragraph(0, &format!("--node shows it on {}.", some_of(&stories.other_nodes)));
    }
    stories.attendance.write(page);
}
