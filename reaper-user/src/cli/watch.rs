//! `reaper watch`

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_core::report::AnsweredBy;
use reaper_output::{Format, Page};

/// Stream reparents, findings and actions
#[derive(clap::Args)]
pub struct Args {
    /// Add every fork, exec, signal, exit, reap and hand-over
    #[arg(long)]
    all: bool,

    /// Show the command line of each exec, which can hold secrets
    #[arg(long)]
    args: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut client = Client::open(&args.options, Alone::KeepWatching)?;
    client.ask::<()>(&Request::Watch { all: args.all, args: args.args })?;
    reaper_output::remark(match client.source {
        AnsweredBy::Daemon => "watching through the daemon; Ctrl-C ends it",
        AnsweredBy::Snapshot => "watching by itself, since no daemon answered; Ctrl-C ends it",
    });
    let mut page = Page::for_stdout();
    loop {
        let line = client.next_line()?;
        match args.format.json {
            true => page.push(&line),
            false => page.event(
                &serde_json::from_str(&line)
                    .context("the daemon sent an event of an unknown kind")?,
            ),
        }
        if !client.has_more() {
            page.flush()?;
        }
    }
}
