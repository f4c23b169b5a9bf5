//! `cargo xtask`: one module per command.

mod ebpf;
mod run;
mod shell;
mod test;
mod tools;

use std::process::ExitCode;

use clap::Parser;

/// Builds, runs and tests reaper.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build reaper and start the daemon
    Run(run::Args),
    /// Install what the tests need, then run every check and test
    Test(test::Args),
    /// Rebuild the committed eBPF object
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run(args) => run::run(args),
        Task::Test(args) => test::run(args),
        Task::Ebpf(args) => ebpf::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
