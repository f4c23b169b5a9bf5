//! `reaper explain`

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_core::report::Story;
use reaper_core::text::printable;
use reaper_output::{Format, Page};

/// Tell the story of a process, a finding or a workload, living or dead
#[derive(clap::Args)]
pub struct Args {
    /// A PID, a process's name, :PORT, a pod, container or unit, or a finding's or action's id
    what: String,

    /// Look only in this pod, container or unit. A PID is then the one inside it
    #[arg(long = "in", value_name = "TARGET")]
    inside: Option<String>,

    /// Write a finding as a bug report for the program's authors
    #[arg(long, conflicts_with = "args")]
    markdown: bool,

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
    let request = Request::Explain { target: args.what.clone(), inside: args.inside.clone() };
    let mut story: Story = client.ask(&request)?;
    if args.markdown {
        let finding = story.findings.iter().find(|finding| finding.id == args.what).context(
            "--markdown takes a finding's id, which `reaper status` and `reaper history` give",
        )?;
        let mut page = Page::plain();
        page.bug_report(finding, &printable(rustix::system::uname().release().to_bytes()));
        return page.flush().map(|()| ExitCode::SUCCESS);
    }
    if args.args {
        story.ancestors.iter_mut().chain(&mut story.process).for_each(super::tree::add_arguments);
    }
    reaper_output::print(&story, &args.format, Page::story).map(|()| ExitCode::SUCCESS)
}
