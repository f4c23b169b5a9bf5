//! `reaper status`

use std::process::ExitCode;

use anyhow::Result;

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::protocol::Request;
use reaper_core::report::{Severity, Status};
use reaper_core::views::Selection;
use reaper_output::{Format, Page};

/// Show what leaks now, worst first, with cause and fix
#[derive(clap::Args)]
pub struct Args {
    /// A pod, namespace/pod, a container, a unit, a slice, a user or a cgroup [default: everything]
    target: Option<String>,

    /// Only the pods of this Kubernetes namespace
    #[arg(short, long)]
    namespace: Option<String>,

    /// Exit 1 if there is a warning or worse
    #[arg(long)]
    check: bool,

    /// Also list every workload and every live orphan
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut client = Client::open(&args.options, Alone::TakeOneLook)?;
    let selection = Selection { target: args.target.clone(), namespace: args.namespace.clone() };
    let status: Status = client.ask(&Request::Status { all: args.all, fresh: true, selection })?;
    let is_well =
        !args.check || status.findings.iter().all(|finding| finding.severity < Severity::Warning);
    let printed = reaper_output::print(&status, &args.format, Page::status);
    // A reader that left early must not turn a failed check into a success.
    printed
        .or_else(|error| if is_well { Err(error) } else { Ok(()) })
        .map(|()| super::exit_code(is_well))
}
