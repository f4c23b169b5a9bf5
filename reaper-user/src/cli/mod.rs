//! The command line: one file per command.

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
enum Command {}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {},
        Err(error) => error.exit(),
    }
}
