//! `cargo xtask bench` and `cargo xtask soak`

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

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
];

#[derive(clap::Args)]
pub struct Measures {
    /// Only this measure
    #[arg(value_parser = [
        "lifecycle", "exec", "threads", "build", "scrape", "idle", "growth", "start", "run",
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
    if name.as_deref() == Some("run") {
        return run_overhead();
    }
    tools::from_debian(PROGRAMS)?;
    let daemon = subject.bench("cost")?.args(&name).run();
    if name.is_none() { daemon.and(run_overhead()) } else { daemon }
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
