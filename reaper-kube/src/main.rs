//! Everything that talks to the API server: the sidecar, and `kubectl reaper`.

mod connect;
mod lines;
mod plugin;
mod pod;
mod sidecar;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use reaper_output::OWN_FAILURE;

/// On the loopback of reaper's pod, which only a port-forward reaches.
const READING_PORT: u16 = 9848;

/// Asks reaper, on the right nodes, who leaks processes and what to change.
#[derive(Parser)]
#[command(name = "kubectl-reaper", bin_name = "kubectl reaper", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(plugin::status::Args),
    Explain(plugin::explain::Args),
    History(plugin::history::Args),
    Clean(plugin::clean::Args),
    #[command(hide = true)]
    Sidecar(sidecar::Args),
}

fn main() -> ExitCode {
    let outcome = run(Cli::parse().command);
    log::logger().flush();
    match outcome {
        Ok(code) => code,
        Err(error) if error.is::<reaper_output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            reaper_output::logger::last_words(&connect::describe(&error));
            ExitCode::from(OWN_FAILURE)
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Status(args) => plugin::status::run(args).await,
            Command::Explain(args) => plugin::explain::run(args).await,
            Command::History(args) => plugin::history::run(args).await,
            Command::Clean(args) => plugin::clean::run(args).await,
            Command::Sidecar(args) => sidecar::run(args).await,
        }
    })
}
