//! `reaper clean`

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::client::{Alone, Client};
use super::options::Options;
use reaper_core::input::Approval;
use reaper_core::protocol::Request;
use reaper_core::report::{Action, ActionResult};
use reaper_output::{Format, Page};

/// Show the plan for one finding or orphan, ask, and carry it out
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if all of it was cleaned or a dry run has a plan, 1 if reaper refused or something remains, 3 if there is no such finding or orphan."
)]
pub struct Args {
    /// The finding's id, or with --force the PID of an orphan that `reaper status --all` lists
    finding: String,

    /// Only show the plan
    #[arg(long)]
    dry_run: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    /// Also end trees that are only guessed, may be wanted or have a gap in their history, and collect for a subreaper
    #[arg(long)]
    force: bool,

    /// Also end trees whose adopter is an application that may take their end for a crash; --force implies it
    #[arg(long)]
    app_adopter: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut client = Client::open(&args.options, Alone::TakeOneLook)?;
    if let Some(mistake) = client.config_mistake.take() {
        return Err(mistake);
    }
    let request = |finding: &str, approved| Request::Clean {
        finding: finding.into(),
        force: args.force,
        app_adopter: args.app_adopter,
        approved,
    };
    let mut action: Action = client.ask(&request(&args.finding, None))?;
    if !client.heeds_ignores {
        action.result = ActionResult::Refused;
        action.plan.refusal = Some(
            "the daemon would not heed that entry; add it to the daemon's file, and reload".into(),
        );
    }
    let goes_on = action.result == ActionResult::DryRun && !args.dry_run;
    if !args.format.json {
        reaper_output::print(&action.plan, &args.format, Page::plan)?;
    } else if goes_on && !args.yes {
        let mut page = Page::plain();
        page.plan(&action.plan);
        write!(std::io::stderr(), "{}", page.text())?;
    }
    if goes_on && (args.yes || agrees()?) {
        // Only the trees that were shown, whatever has joined the finding since.
        let roots = action.plan.trees.iter().map(|tree| tree.root).collect();
        let spared = action.plan.spared.iter().map(|one| one.process.pid).collect();
        let is_pid = args.finding.parse::<u32>().is_ok();
        let finding = if is_pid { &args.finding } else { &action.plan.finding };
        action = client.ask(&request(finding, Some(Approval { roots, spared })))?;
    } else if goes_on {
        action.result = ActionResult::Refused;
        action.plan.refusal = Some("the plan was not agreed to; --yes skips the question".into());
    }
    let is_well = matches!(action.result, ActionResult::Done | ActionResult::DryRun);
    let printed = reaper_output::print(&action, &args.format, Page::outcome);
    printed
        .or_else(|error| if is_well { Err(error) } else { Ok(()) })
        .map(|()| super::exit_code(is_well))
}

fn agrees() -> Result<bool> {
    write!(std::io::stderr(), "Go ahead? [y/N] ")?;
    let mut answer = Vec::new();
    std::io::BufRead::read_until(
        &mut std::io::Read::take(std::io::stdin().lock(), 256),
        b'\n',
        &mut answer,
    )?;
    if !std::io::stdin().is_terminal() || answer.is_empty() {
        writeln!(std::io::stderr())?;
    }
    Ok(matches!(answer.trim_ascii().to_ascii_lowercase().as_slice(), b"y" | b"yes"))
}
