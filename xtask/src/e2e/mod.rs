//! `cargo xtask e2e`: the packages, on real runtimes.

mod dashboard;
mod engines;
mod kubernetes;
mod packages;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::cluster::Node;
use crate::dist::{self, Arch, Packages};

type Part = fn(&Packages) -> Result<()>;

const PARTS: [(&str, Part); 3] =
    [("packages", packages::run), ("engines", engines::run), ("kubernetes", kubernetes::run)];

#[derive(clap::Args)]
pub struct Args {
    /// Run only this part
    #[arg(value_parser = PARTS.map(|(name, _)| name))]
    part: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let packages = dist::build(Arch::native()?)?;
    let is_wanted = |name| args.part.as_deref().is_none_or(|wanted| wanted == name);
    for (name, part) in PARTS.into_iter().filter(|&(name, _)| is_wanted(name)) {
        let start = Instant::now();
        part(&packages).with_context(|| format!("e2e {name} failed"))?;
        println!("e2e {name}: ok in {:.0?}", start.elapsed());
    }
    Ok(())
}

/// Holds what the `container-name` example, run on the node, says of `id` against `expected`.
fn expect_name(node: &Node, namer: &Path, id: &str, expected: &str) -> Result<()> {
    let name = node.run(&namer.display().to_string(), &[id])?;
    ensure!(name == expected, "container {id} is named `{name}`, not `{expected}`");
    Ok(())
}

/// What `reaper --version` must print.
fn expect_version(printed: &str) -> Result<()> {
    let expected = concat!("reaper ", env!("CARGO_PKG_VERSION"));
    ensure!(printed.trim() == expected, "the binary calls itself `{printed}`, not `{expected}`");
    Ok(())
}
