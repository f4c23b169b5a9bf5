//! The command line: one file per command.

mod clean;
mod client;
mod daemon;
mod doctor;
mod explain;
mod history;
mod options;
mod reload;
mod run;
mod status;
mod top;
mod tree;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use reaper_output::{NOT_WELL, OWN_FAILURE};

use crate::host::collect;

/// Finds out who leaks processes, and what to change.
#[derive(Parser)]
#[command(name = "reaper", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Args),
    Top(top::Args),
    Watch(watch::Args),
    Tree(tree::Args),
    Explain(explain::Args),
    History(history::Args),
    Clean(clean::Args),
    Run(run::Args),
    Daemon(daemon::Args),
    Reload(reload::Args),
    Doctor(doctor::Args),
    /// The process that `collect` starts
    #[command(name = collect::HELPER_COMMAND, hide = true)]
    CollectHelper,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if run::is_misuse(&error) => return run::refuse(&error),
        Err(error) => error.exit(),
    };
    let outcome = match command {
        Command::Run(args) => return run::main(args),
        Command::CollectHelper => {
            return collect::serve_as_helper().map_or(OWN_FAILURE.into(), |()| ExitCode::SUCCESS);
        }
        Command::Status(args) => status::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Watch(args) => watch::run(&args),
        Command::Tree(args) => tree::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::History(args) => history::run(&args),
        Command::Reload(args) => reload::run(&args),
        Command::Clean(args) => clean::run(&args),
        Command::Daemon(args) => daemon::run(&args),
        Command::Doctor(args) => doctor::run(&args),
    };
    log::logger().flush();
    match outcome {
        Ok(code) => code,
        Err(error) if error.is::<reaper_output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            reaper_output::logger::last_words(&format!("{error:#}"));
            ExitCode::from(OWN_FAILURE)
        }
    }
}

fn exit_code(is_well: bool) -> ExitCode {
    if is_well { ExitCode::SUCCESS } else { ExitCode::from(NOT_WELL) }
}
