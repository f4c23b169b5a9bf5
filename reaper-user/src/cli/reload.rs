//! `reaper reload`

use std::process::ExitCode;

use anyhow::{Context, Result};
use reaper_core::report::{Daemon, SCHEMA};
use reaper_core::text::shown_path;
use serde::Serialize;

use super::client::Client;
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_output::Format;

/// Have the daemon read its configuration file again
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 3 if no daemon answers, or if the file is bad. The daemon then keeps its old configuration."
)]
pub struct Args {
    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Reloaded {
    schema: u32,
    daemon: Daemon,
}

pub fn run(Args { format, options }: &Args) -> Result<ExitCode> {
    options.begin(log::LevelFilter::Warn)?;
    let socket = shown_path(&options.socket);
    let greeted = Client::greet(options, None);
    let (mut client, _) = greeted
        .with_context(|| format!("cannot reach the daemon at {socket}"))?
        .with_context(|| format!("no daemon answers at {socket}, so there is nothing to reload"))?;
    let daemon = client.ask(&Request::Reload).context("the daemon keeps its old configuration")?;
    let reloaded = Reloaded { schema: SCHEMA, daemon };
    reaper_output::print(&reloaded, format, |page, reloaded| page.reloaded(&reloaded.daemon))?;
    Ok(ExitCode::SUCCESS)
}
