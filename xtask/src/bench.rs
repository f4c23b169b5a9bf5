//! `cargo xtask bench` and `cargo xtask soak`

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};
use crate::tools;

const PROGRAMS: &[(&str, &str)] = &[
    ("bpftrace", "bpftrace"),
    ("exitsnoop", "libbpf-tools"),
    ("forkstat", "forkstat"),
    ("gcc", "gcc"),
    ("make", "make"),
    ("prometheus-process-exporter", "prometheus-process-exporter"),
    ("unshare", "util-linux"),
    ("valgrind", "valgrind"),
];
const FIRST_RUN: &str = "first-run";

#[derive(clap::Args)]
pub struct Measures {
    /// Only this measure
    #[arg(value_parser = [
        "lifecycle", "exec", "threads", "build", "scrape", "idle", "standing", "double-forks",
        "listeners", "growth", "core", "start", "run", FIRST_RUN,
    ])]
    name: Option<String>,

    #[command(flatten)]
    subject: Subject,
}

#[derive(clap::Args)]
pub struct Soaks {
    /// Only this one
    #[arg(value_parser = ["lifecycles", "cgroups", "chain", "crowds"])]
    name: Option<String>,

    #[command(flatten)]
    subject: Subject,
}

#[derive(clap::Args)]
struct Subject {
    /// Take this reaper as the daemon, such as a packaged one, in place of a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn measure(Measures { name, subject }: Measures) -> Result<()> {
    let run_overhead = || cargo_bench("run_overhead")?.run();
    match name.as_deref() {
        Some("run") => return run_overhead(),
        Some(FIRST_RUN) => return first_run(),
        _ => {}
    }
    tools::from_debian(PROGRAMS)?;
    let daemon = subject.bench("cost")?.args(&name).run();
    if name.is_none() { daemon.and(run_overhead()).and(first_run()) } else { daemon }
}

/// Each build starts with an empty target folder, and with the crates already downloaded.
fn first_run() -> Result<()> {
    shell::cargo().args(["fetch", "--locked"]).run()?;
    let seconds = |arguments: &[&str]| {
        let (target, start) = (tempfile::tempdir_in(shell::target_directory())?, Instant::now());
        shell::cargo().args(arguments).env("CARGO_TARGET_DIR", target.path()).read()?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    let first = seconds(&["xtask", "run", "--", "--help"])?;
    let release = seconds(&["build", "--quiet", "--release", "--package", "reaper-user"])?;
    let share = first / release;
    println!(
        "\n{FIRST_RUN}\n  {first:.0} s, which is {share:.2} of a release build's {release:.0} s"
    );
    ensure!(share <= 0.5, "missed: the first run takes more than half of a release build's time");
    Ok(())
}

pub fn soak(Soaks { name, subject }: Soaks) -> Result<()> {
    subject.bench("soak")?.args(name).run()
}

impl Subject {
    fn bench(&self, target: &str) -> Result<Command> {
        let mut bench = cargo_bench(target)?;
        if let Some(binary) = &self.binary {
            let found = binary.canonicalize().with_context(|| binary.display().to_string())?;
            bench.arg("--binary").arg(found);
        }
        Ok(bench)
    }
}

fn cargo_bench(target: &str) -> Result<Command> {
    let mut bench = shell::cargo();
    bench.args(["bench", "--quiet", "--locked", "--package", "reaper-tests", "--bench", target]);
    shell::run_targets_as_root(&mut bench)?;
    bench.arg("--");
    Ok(bench)
}
