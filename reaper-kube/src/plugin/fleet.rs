//! Asks many nodes at once, each through a port-forward.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use reaper_core::duration::brief;
use reaper_core::protocol::Request;
use reaper_core::text::counted;
use reaper_output::{Color, Page};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::BufReader;

use super::cluster::{Cluster, Node};
use crate::connect::describe;
use crate::{READING_PORT, lines};

const AT_ONCE: usize = 32;
const MAX_NAMED: usize = 20;
/// Where stderr is no terminal, and each line stays.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Default, Serialize)]
pub struct Attendance {
    pub nodes_asked: usize,
    pub unanswered: Vec<Silence>,
}

#[derive(Serialize)]
pub struct Silence {
    node: String,
    reason: String,
}

impl Cluster {
    /// Gives `take` each answer as it comes, or the daemon's complaint. Fails if no node answers.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        nodes: &[Node],
        request: &Request,
        mut take: impl FnMut(&str, Result<T, String>),
    ) -> Result<Attendance> {
        let limit = self.options.timeout;
        let ask = async |node| {
            let answer = tokio::time::timeout(limit, self.ask_one(node, request)).await;
            (node, answer.unwrap_or_else(|_| Err(anyhow!("no answer within {}", brief(limit)))))
        };
        let mut answers = futures_util::stream::iter(nodes).map(ask).buffer_unordered(AT_ONCE);
        let (mut unanswered, mut progress) = (Vec::new(), Progress::new(nodes.len()));
        while let Some((Node { name, .. }, answer)) = answers.next().await {
            match answer {
                Ok(answer) => take(name, answer),
                Err(error) => {
                    unanswered.push(Silence { node: name.clone(), reason: describe(&error) })
                }
            }
            progress.advance();
        }
        unanswered.sort_by(|a, b| a.node.cmp(&b.node));
        let attendance = Attendance { nodes_asked: nodes.len(), unanswered };
        if !nodes.is_empty() && attendance.unanswered.len() == nodes.len() {
            bail!("no node answered. {}", attendance.by_reason().join(" "));
        }
        Ok(attendance)
    }

    async fn ask_one<T: DeserializeOwned>(
        &self,
        node: &Node,
        request: &Request,
    ) -> Result<Result<T, String>> {
        let pod = node.pod.as_ref().map_err(|why| anyhow!(*why))?;
        ensure!(node.has_sidecar, "reaper has no sidecar there; set the chart's kube.enabled=true");
        let mut tunnel = match self.reaper_pods().portforward(pod, &[READING_PORT]).await {
            Err(kube::Error::UpgradeConnection(ProtocolSwitch(status))) if status == 403 => bail!(
                "you may not port-forward in the namespace {}; the Role reaper-read there allows it",
                self.options.reaper_namespace
            ),
            tunnel => tunnel?,
        };
        let stream = tunnel.take_stream(READING_PORT).context("the port-forward has no stream")?;
        let _closer = Closer(tunnel);
        lines::ask(&mut BufReader::new(stream), request).await
    }
}

/// A tunnel's task would outlive a request that has timed out.
struct Closer(kube::api::Portforwarder);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Attendance {
    /// For a question that every daemon can answer, a complaint is as good as none.
    pub fn add_complaints(&mut self, complaints: Vec<(String, String)>) {
        self.unanswered
            .extend(complaints.into_iter().map(|(node, reason)| Silence { node, reason }));
    }

    /// Says nothing if all have answered.
    pub fn write(&self, page: &mut Page) {
        if self.unanswered.is_empty() {
            return;
        }
        let (silent, asked) = (self.unanswered.len(), counted(self.nodes_asked, "node"));
        page.line(page.colored(Color::Yellow, format!("{silent} of {asked} did not answer:")));
        self.by_reason().iter().for_each(|sentence| page.paragraph(2, sentence));
    }

    fn by_reason(&self) -> Vec<String> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Silence { node, reason } in &self.unanswered {
            groups.entry(reason).or_default().push(&**node);
        }
        groups.iter().map(|(reason, nodes)| format!("{}: {reason}.", some_of(nodes))).collect()
    }
}

/// `a, b and 3 more`
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_NAMED).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

struct Progress {
    done: usize,
    total: usize,
    shown_at: Instant,
}

impl Progress {
    fn new(total: usize) -> Self {
        let progress = Self { done: 0, total, shown_at: Instant::now() };
        progress.redraw();
        progress
    }

    fn advance(&mut self) {
        self.done += 1;
        self.redraw();
        if !std::io::stderr().is_terminal() && self.shown_at.elapsed() >= PROGRESS_EVERY {
            self.shown_at = Instant::now();
            reaper_output::remark(&self.text());
        }
    }

    fn redraw(&self) {
        if self.total > 1 && std::io::stderr().is_terminal() {
            let text = if self.done < self.total { self.text() } else { String::new() };
            let _ = write!(std::io::stderr(), "\r{text:40}\r");
        }
    }

    fn text(&self) -> String {
        format!("asked {} of {} nodes", self.done, self.total)
    }
}
