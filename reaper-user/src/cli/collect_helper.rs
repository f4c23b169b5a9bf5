//! The hidden command behind `collect`. It reads a job from stdin and applies no policy.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use crate::enforce::collect::{self, Job, Refusal};

/// With no option, be the helper process. The options let tests reach the calling side.
#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// Only say whether the adopter would be refused.
    #[arg(long)]
    check: bool,
    /// Start a helper for the job, and print the outcome.
    #[arg(long)]
    call: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let written = if args.check {
        print(Job::from_stdin().and_then(|job| collect::check(job.adopter)))
    } else if args.call {
        print(Job::from_stdin().and_then(|job| collect::collect(job.adopter, &job.zombies)))
    } else {
        collect::serve_as_helper()
    };
    if written.is_ok() { ExitCode::SUCCESS } else { ExitCode::from(3) }
}

fn print(result: Result<impl Serialize, Refusal>) -> io::Result<()> {
    let document = match result {
        Ok(outcome) => json!({ "outcome": outcome }),
        Err(refusal) => json!({ "refusal": refusal, "reason": refusal.to_string() }),
    };
    writeln!(io::stdout(), "{document}")
}
