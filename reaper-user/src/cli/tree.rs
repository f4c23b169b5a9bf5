//! `reaper tree`

use std::process::ExitCode;

use anyhow::Result;

use super::client::{Alone, Client};
use super::options::Options;
use crate::host::command_line::command_line;
use crate::host::handle::Handle;
use reaper_core::ids::Identity;
use reaper_core::protocol::Request;
use reaper_core::report::{Node, State, Tree};
use reaper_output::{Format, Siblings};

/// Show the lineage by birth, dead ancestors included
#[derive(clap::Args)]
pub struct Args {
    /// A PID, pod, namespace/pod, container, unit, slice, user or cgroup [default: everything]
    target: Option<String>,

    /// Give each process a line, also among siblings that are alike
    #[arg(long)]
    all: bool,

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
    let mut tree: Tree = client.ask(&Request::Tree { target: args.target.clone() })?;
    if args.args {
        tree.processes.iter_mut().for_each(add_arguments);
    }
    let siblings = if args.all { Siblings::Each } else { Siblings::Grouped };
    reaper_output::print(&tree, &args.format, |page, tree| page.tree(tree, siblings))
        .map(|()| ExitCode::SUCCESS)
}

/// Read here and now, so that the daemon never has to keep anybody's arguments.
pub fn add_arguments(node: &mut Node) {
    if matches!(node.state, State::Alive | State::Stopped) {
        let arguments = reaper_core::text::arguments(&command_line(node.process.pid));
        let identity = Identity { pid: node.process.pid, start_ticks: node.start_ticks };
        node.args = matches!(Handle::open(identity), Ok(Some(_))).then_some(arguments);
    }
}
