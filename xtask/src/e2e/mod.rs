//! `cargo xtask e2e`: the packages, on real runtimes.

mod engines;
mod fleet;
mod host;
mod kubernetes;
mod packages;
mod shared_limit;
mod status;
mod systemd;

use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::cluster::programs::{self, Folders};
use crate::dist::{self, Arch, Packages};

struct Part {
    name: &'static str,
    programs: fn() -> Result<Folders>,
    run: fn(&Packages, &Folders) -> Result<()>,
}

/// These run only when named. The first is only a measurement, and the second is slow.
const FULL_NODE: &str = "full-node";
const SYSTEMD_VM: &str = "systemd-vm";
/// The lanes run side by side, and the parts of one in turn. Most of their minutes are waiting.
static LANES: [&[Part]; 5] = [
    &[Part { name: "packages", programs: programs::for_any_node, run: packages::run }],
    &[
        Part { name: "engines", programs: programs::for_engines, run: engines::run },
        Part { name: "host-alerts", programs: || Ok(Folders::new()), run: systemd::with_alerts },
    ],
    &[
        Part { name: "kubernetes", programs: programs::for_kubernetes, run: kubernetes::run },
        Part { name: FULL_NODE, programs: programs::for_kubernetes, run: kubernetes::fill_a_node },
    ],
    &[
        Part { name: "fleet", programs: programs::for_kubernetes, run: fleet::run },
        Part { name: "shared-limit", programs: programs::for_kubernetes, run: shared_limit::run },
    ],
    &[
        Part { name: "systemd", programs: || Ok(Folders::new()), run: systemd::in_namespaces },
        Part { name: SYSTEMD_VM, programs: || Ok(Folders::new()), run: systemd::under_qemu },
    ],
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts. `full-node` measures the daemon among 110 pods, and `systemd-vm`
    /// repeats `systemd` under QEMU. Those two run only if named
    #[arg(value_parser = LANES.into_iter().flatten().map(|part| part.name).collect::<Vec<_>>())]
    parts: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_wanted = |part: &&Part| match &args.parts[..] {
        [] => ![FULL_NODE, SYSTEMD_VM].contains(&part.name),
        names => names.iter().any(|name| part.name == name),
    };
    let fetch = |lane: &'static [Part]| -> Result<Vec<_>> {
        lane.iter().filter(is_wanted).map(|part| Ok((part, (part.programs)()?))).collect()
    };
    let (packages, lanes) = thread::scope(|scope| {
        let fetching = scope.spawn(|| LANES.into_iter().map(fetch).collect::<Result<Vec<_>>>());
        anyhow::Ok((dist::build(Arch::native()?)?, finish(fetching)?))
    })?;
    let failures_of = |lane: &[(&Part, Folders)]| {
        let failures =
            lane.iter().filter_map(|(part, folders)| part.report(&packages, folders).err());
        Ok(failures.map(|error| format!("{error:#}")).collect::<Vec<_>>())
    };
    let failures = thread::scope(|scope| {
        let running: Vec<_> = lanes.iter().map(|lane| scope.spawn(|| failures_of(lane))).collect();
        running.into_iter().map(finish).collect::<Result<Vec<_>>>()
    })?
    .concat();
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

impl Part {
    fn report(&self, packages: &Packages, programs: &Folders) -> Result<()> {
        let start = Instant::now();
        let outcome = (self.run)(packages, programs);
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        println!("e2e {}: {verdict} in {:.0?}", self.name, start.elapsed());
        outcome.with_context(|| format!("e2e {} failed", self.name))
    }
}

fn finish<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked")))
}

/// The folder with `kubectl-reaper` lasts until it is dropped.
fn with_plugin(packages: &Packages, programs: &Folders) -> Result<(TempDir, Folders)> {
    let folder = tempfile::tempdir()?;
    dist::install(&packages.plugin, &folder.path().join("kubectl-reaper"), 0o755)?;
    let programs = [&programs[..], &[folder.path().into()]].concat();
    Ok((folder, programs))
}

/// What `reaper --version` must print.
fn expect_version(printed: &str) -> Result<()> {
    let expected = concat!("reaper ", env!("CARGO_PKG_VERSION"));
    ensure!(printed.trim() == expected, "the binary calls itself `{printed}`, not `{expected}`");
    Ok(())
}
