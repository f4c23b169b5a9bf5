//! The command line: one file per command.

mod collect_helper;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Finds out who leaks processes, and what to change.
#[derive(Parser)]
#[command(name = "reaper", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(name = crate::enforce::collect::HELPER_COMMAND, hide = true)]
    CollectHelper(collect_helper::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {
            Command::CollectHelper(args) => collect_helper::run(&args),
        },
        Err(error) => error.exit(),
    }
}
