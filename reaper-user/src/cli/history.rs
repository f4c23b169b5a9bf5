//! `reaper history`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use reaper_core::duration;
use reaper_core::report::History;

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_output::{Format, Page};

/// Show past findings, actions and deaths, also of workloads that have ended
#[derive(clap::Args)]
#[command(after_help = "With no daemon, it reads --state-dir by itself.")]
pub struct Args {
    /// A pod, namespace/pod, a container, a unit, a slice, a user or a cgroup
    target: Option<String>,

    /// Only what was still going on this long ago, or later
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    since: Option<Duration>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut client = Client::open(&args.options, Alone::OnlyReadFiles)?;
    let history: History =
        client.ask(&Request::History { target: args.target.clone(), since: args.since })?;
    let write = |page: &mut Page, history: &History| page.history(history, args.target.as_deref());
    reaper_output::print(&history, &args.format, write).map(|()| ExitCode::SUCCESS)
}
