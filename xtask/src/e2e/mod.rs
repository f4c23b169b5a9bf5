//! `cargo xtask e2e`: the packages, on real runtimes.

mod engines;
mod fleet;
mod host;
mod kubernetes;
mod packages;
mod status;
mod systemd;

use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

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
static PARTS: [Part; 7] = [
    Part { name: "packages", programs: programs::for_any_node, run: packages::run },
    Part { name: "engines", programs: programs::for_engines, run: engines::run },
    Part { name: "kubernetes", programs: programs::for_kubernetes, run: kubernetes::run },
    Part { name: "fleet", programs: programs::for_kubernetes, run: fleet::run },
    Part { name: "systemd", programs: || Ok(Folders::new()), run: systemd::in_namespaces },
    Part { name: SYSTEMD_VM, programs: || Ok(Folders::new()), run: systemd::under_qemu },
    Part { name: FULL_NODE, programs: programs::for_kubernetes, run: kubernetes::fill_a_node },
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only this part. `full-node` measures the daemon among 110 pods, and `systemd-vm`
    /// repeats `systemd` under QEMU. Those two run only if named
    #[arg(value_parser = PARTS.each_ref().map(|part| part.name))]
    part: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_wanted = |part: &&Part| match &args.part {
        Some(name) => part.name == name,
        None => ![FULL_NODE, SYSTEMD_VM].contains(&part.name),
    };
    let parts: Vec<_> = PARTS.iter().filter(is_wanted).collect();
    let (packages, programs) = thread::scope(|scope| {
        let fetch = || parts.iter().map(|part| (part.programs)()).collect::<Result<Vec<_>>>();
        let fetching = scope.spawn(fetch);
        anyhow::Ok((dist::build(Arch::native()?)?, finish(fetching)?))
    })?;
    // The cluster spends most of its minutes waiting, and the other parts fit into those.
    let failures = thread::scope(|scope| {
        let start = |(part, folders)| {
            let packages = &packages;
            scope.spawn(move || Part::report(part, packages, folders))
        };
        let running: Vec<_> = parts.iter().copied().zip(&programs).map(start).collect();
        running.into_iter().filter_map(|part| finish(part).err()).collect::<Vec<_>>()
    });
    let failures: Vec<_> = failures.iter().map(|error| format!("{error:#}")).collect();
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

/// What `reaper --version` must print.
fn expect_version(printed: &str) -> Result<()> {
    let expected = concat!("reaper ", env!("CARGO_PKG_VERSION"));
    ensure!(printed.trim() == expected, "the binary calls itself `{printed}`, not `{expected}`");
    Ok(())
}
