//! Runs beside the daemon, with a token and no privilege. Each of its four jobs has its own loop,
//! so a slow API server holds up only what needs it.

mod events;
mod pace;
mod pods;
mod relay;

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use log::LevelFilter;
use reaper_core::protocol::Request;
use reaper_core::views::Notice;
use reaper_output::logger::{self, LogFormat};
use tokio::io::BufReader;
use tokio::net::{TcpListener, UnixStream};
use tokio::time::{Instant, sleep, timeout};

use crate::connect::{self, describe};
use crate::lines;
use pods::NodePods;

const ROUND: Duration = Duration::from_secs(2);
/// The daemon distrusts what it was told two minutes ago.
const REPEAT_EVERY: Duration = Duration::from_secs(30);
const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);

/// Tell the daemon of this node's pods, post Events, and answer `kubectl reaper`
#[derive(clap::Args)]
pub struct Args {
    /// This node's name
    #[arg(long, env = "REAPER_NODE")]
    node: String,

    /// The daemon's --kube-socket
    #[arg(long, value_name = "PATH", env = "REAPER_KUBE_SOCKET")]
    kube_socket: PathBuf,

    /// What goes to stderr: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "REAPER_LOG", default_value = "info")]
    log: LevelFilter,

    /// How the log is written
    #[arg(long, value_name = "FORMAT", env = "REAPER_LOG_FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
}

/// Logs a failure that goes on only once.
#[derive(Default)]
struct Trouble(Option<String>);

pub async fn run(Args { node, kube_socket, log, log_format }: Args) -> Result<ExitCode> {
    logger::start(log, log_format)?;
    let client = connect::client(kube::Config::infer().await?)?;
    let address = ("127.0.0.1", crate::READING_PORT);
    let listener = TcpListener::bind(address).await.context("cannot listen on the loopback")?;
    let (pods, notices) = (RefCell::default(), RefCell::default());
    match tokio::select! {
        never = pods::watch(client.clone(), &node, &pods) => never,
        never = keep_talking(&kube_socket, &pods, &notices) => never,
        never = events::keep_posting(client.clone(), &node, &notices) => never,
        never = relay::serve(listener, &kube_socket) => never,
    } {}
}

async fn keep_talking(
    socket: &Path,
    pods: &RefCell<NodePods>,
    notices: &RefCell<Vec<Notice>>,
) -> Infallible {
    let mut trouble = Trouble::default();
    loop {
        let Err(error) = talk(socket, pods, notices, &mut trouble).await;
        notices.take();
        trouble.note(&error.context("cannot reach the daemon"));
        sleep(ROUND).await;
    }
}

async fn talk(
    socket: &Path,
    pods: &RefCell<NodePods>,
    notices: &RefCell<Vec<Notice>>,
    trouble: &mut Trouble,
) -> Result<Infallible> {
    let mut daemon = BufReader::new(UnixStream::connect(socket).await?);
    let mut told_at: Option<Instant> = None;
    loop {
        let is_due = told_at.is_none_or(|at| at.elapsed() >= REPEAT_EVERY);
        let news = pods.borrow_mut().take_news(is_due);
        if let Some(pods) = news {
            ask::<()>(&mut daemon, &Request::Pods { pods }).await?;
            told_at = Some(Instant::now());
            trouble.end("the daemon has this node's pods");
        }
        notices.replace(ask(&mut daemon, &Request::Notices).await?);
        sleep(ROUND).await;
    }
}

async fn ask<T: serde::de::DeserializeOwned>(
    daemon: &mut BufReader<UnixStream>,
    request: &Request,
) -> Result<T> {
    timeout(DAEMON_TIMEOUT, lines::ask(daemon, request)).await??.map_err(|why| anyhow!(why))
}

impl Trouble {
    fn note(&mut self, error: &anyhow::Error) {
        let text = describe(error);
        if self.0.as_ref() != Some(&text) {
            log::warn!("{text}");
            self.0 = Some(text);
        }
    }

    fn end(&mut self, news: &str) {
        if self.0.take().is_some() {
            log::info!("{news}");
        }
    }
}
