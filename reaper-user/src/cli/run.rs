//! `reaper run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::supervise::{self, Job, status};
use reaper_core::config::Pattern;
use reaper_core::{duration, text};

const EXIT_STATUSES: &str = "\
Exit status: the command's own, or
  123    it succeeded but leaked, with --fail-on-leak
  124    it timed out
  125    reaper run failed, or was called wrongly
  126    it cannot be executed
  127    it was not found
  128+N  signal N ended it";

/// Run a command so that nothing it starts outlives it
#[derive(clap::Args)]
#[command(after_help = EXIT_STATUSES)]
pub struct Args {
    /// For a unit or a supervisor: pass every signal on with no deadline, end as the command did, and forward sd_notify
    // No variable: a run within the service is an ordinary one.
    #[arg(long)]
    service: bool,

    /// End the job when the process that started reaper run ends
    #[arg(long)]
    die_with_parent: bool,

    /// End the command and all it started after this long; 0 for no limit
    #[arg(long, value_name = "D", env = "REAPER_TIMEOUT", value_parser = duration::parse)]
    timeout: Option<Duration>,

    /// How long leftovers may take to end by themselves, before SIGTERM
    #[arg(long, value_name = "D", env = "REAPER_GRACE", value_parser = duration::parse)]
    #[arg(default_value = "1s")]
    grace: Duration,

    /// How long from SIGTERM to SIGKILL
    #[arg(long, value_name = "D", env = "REAPER_TERM_GRACE", value_parser = duration::parse)]
    #[arg(default_value = "3s")]
    term_grace: Duration,

    /// Exit 123 if the command succeeds but leaks
    #[arg(long, env = "REAPER_FAIL_ON_LEAK", value_parser = BoolishValueParser::new())]
    fail_on_leak: bool,

    /// Leave processes of this name running, with all they start; globs work. Repeat it or use commas
    #[arg(long, value_name = "NAME", env = "REAPER_ALLOW", value_parser = process_name)]
    #[arg(value_delimiter = ',')]
    allow: Vec<AllowedName>,

    /// Write the result to this file as JSON
    // No variable: a nested run would inherit it and write over the outer run's file.
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> ExitCode {
    ExitCode::from(supervise::run(&Job {
        command: args.command,
        is_service: args.service,
        dies_with_parent: args.die_with_parent,
        timeout: args.timeout.filter(|timeout| !timeout.is_zero()),
        grace: args.grace,
        term_grace: args.term_grace,
        fail_on_leak: args.fail_on_leak,
        allow: args.allow.into_iter().filter_map(|AllowedName(name)| name).collect(),
        report: args.report,
    }))
}

/// Whether this is a wrong call of `reaper run`, where clap's 2 would pass for the command's status.
pub fn is_misuse(error: &clap::Error) -> bool {
    error.use_stderr() && std::env::args_os().nth(1).is_some_and(|word| word == "run")
}

pub fn refuse(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(status::OWN_FAILURE)
}

/// `None` for an empty one, as from an empty variable.
#[derive(Clone)]
struct AllowedName(Option<Pattern>);

/// Takes a name as reports spell it, escapes included.
fn process_name(name: &str) -> Result<AllowedName, String> {
    let name = text::printable(&text::raw(name.trim()));
    if name.is_empty() {
        return Ok(AllowedName(None));
    }
    let pattern = Pattern::try_from(name)?;
    match pattern.mistake_as_name() {
        Some(_) => Err("give the program's or script's file name, without its folder".into()),
        None => Ok(AllowedName(Some(pattern))),
    }
}
