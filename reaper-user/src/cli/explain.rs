//! `reaper explain`

use std::process::ExitCode;

use anyhow::Result;

use super::client::{Alone, Client};
use super::options::{Format, Options};
use super::render::{self, Page};
use crate::serve::protocol::Request;
use reaper_core::report::Story;

/// Tell the story of a process or a finding, and what reaper did to it
#[derive(clap::Args)]
pub struct Args {
    /// A PID, a finding's id or an action's id
    target: String,

    /// Show command lines, which can hold secrets
    #[arg(long)]
    args: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut client = Client::open(&args.options, Alone::TakeOneLook)?;
    let mut story: Story = client.ask(&Request::Explain { target: args.target.clone() })?;
    if args.args {
        story.ancestors.iter_mut().chain(&mut story.process).for_each(super::tree::add_arguments);
    }
    render::print(&story, &args.format, Page::story).map(|()| ExitCode::SUCCESS)
}
