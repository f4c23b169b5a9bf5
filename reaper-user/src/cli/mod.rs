//! The command line: one file per command.

mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Finds out who leaks processes, and what to change.
#[derive(Parser)]
#[command(name = "reaper", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {
            Command::Run(args) => run::main(args),
        },
        Err(error) if run::is_misuse(&error) => run::refuse(&error),
        Err(error) => error.exit(),
    }
}
