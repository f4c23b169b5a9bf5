//! What `reaper run` adds to `true`, without privilege. Fails above the budget.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use reaper_tests::Scratch;

const BUDGET: Duration = Duration::from_millis(5);
const WARM_UP_ROUNDS: usize = 50;
const ROUNDS: usize = 1000;
const NOBODY: u32 = 65_534;

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("run_overhead measures only under `cargo bench`");
        return ExitCode::SUCCESS;
    }
    let scratch = Scratch::default();
    let mut commands = [Command::new("/bin/true"), Command::new(scratch.reaper())];
    commands[1].args(["run", "--", "/bin/true"]);
    for command in &mut commands {
        // Cargo's library path would slow every exec.
        command.env_clear();
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
    }
    // In turns, so that a change in the machine's load falls on both.
    let rounds = std::iter::repeat_with(|| commands.each_mut().map(time));
    let rounds: Vec<_> = rounds.take(WARM_UP_ROUNDS + ROUNDS).collect();
    let [bare, wrapped] = [(0, "true"), (1, "reaper run -- true")].map(|(column, label)| {
        let mut times: Vec<_> = rounds[WARM_UP_ROUNDS..].iter().map(|row| row[column]).collect();
        times.sort();
        let (median, slow) = (times[ROUNDS / 2], times[ROUNDS * 95 / 100]);
        println!("{label:<20} median {median:>9.2?}   95th percentile {slow:>9.2?}");
        median
    });
    let added = wrapped.saturating_sub(bare);
    println!("{:<20} median {added:>9.2?}   budget {BUDGET:?}, {ROUNDS} rounds", "added");
    if added <= BUDGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn time(command: &mut Command) -> Duration {
    let start = Instant::now();
    let status = command.status().expect("the command starts");
    let taken = start.elapsed();
    assert!(status.success(), "{command:?} failed");
    taken
}
