//! `reaper status`

use std::process::ExitCode;

use anyhow::{Result, ensure};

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

    /// Exit 1 if there is a warning or worse, and 3 if there is none but something could not be judged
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
    let selection = Selection {
        target: args.target.clone(),
        namespace: args.namespace.clone(),
        is_narrowed_later: false,
    };
    let mut status: Status =
        client.ask(&Request::Status { all: args.all, fresh: true, selection })?;
    if client.has_silent_daemon {
        (status.is_incomplete, status.could_not_judge) = (true, true);
        status.notes.push("There is a daemon, but it could not be asked what it has seen.".into());
    }
    let is_well =
        !args.check || status.findings.iter().all(|finding| finding.severity < Severity::Warning);
    let printed = reaper_output::print(&status, &args.format, Page::status);
    // A reader that left early must not turn a failed check into a success.
    ensure!(
        !(args.check && is_well && status.could_not_judge),
        "the check found no warning, but could not judge everything; the notes say what"
    );
    printed
        .or_else(|error| if is_well { Err(error) } else { Ok(()) })
        .map(|()| super::exit_code(is_well))
}
