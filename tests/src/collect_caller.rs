//! A way to `collect` with no plan and no audit record, which the real `reaper` must not have.

use std::process::ExitCode;

use reaper::internal::{Job, Refusal, check, collect};
use serde_json::{Value, json};

/// `collect-helper --check` says whether the adopter of the job on stdin would be refused, and
/// `collect-helper --call` carries the job out. Anything else is `reaper`, which is how the
/// helper process starts.
pub fn collect_caller() -> ExitCode {
    let outcome: fn(Job) -> Result<Value, Refusal> = match std::env::args().nth(2).as_deref() {
        Some("--check") => |job| check(job.adopter).map(|()| Value::Null),
        Some("--call") => |job| collect(job.adopter, &job.zombies, || false).map(|it| json!(it)),
        _ => return reaper::main(),
    };
    match Job::from_stdin().and_then(outcome) {
        Ok(outcome) => println!("{}", json!({ "outcome": outcome })),
        Err(refusal) => {
            println!("{}", json!({ "refusal": refusal, "reason": refusal.to_string() }))
        }
    }
    ExitCode::SUCCESS
}
