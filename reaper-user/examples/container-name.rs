//! Prints the names that the default sources give a container id, for `cargo xtask e2e`.

use anyhow::{Context, Result};
use reaper::internal::names::{Names, Sources, look_up};

fn main() -> Result<()> {
    let id = std::env::args().nth(1).context("usage: container-name ID")?;
    let found = look_up(&Sources::default(), &[&id]).remove(&id);
    let Names { namespace, pod, container, runtime } = found.context("no source knows that id")?;
    let parts: Vec<_> = [namespace, pod, container].into_iter().flatten().collect();
    println!("{runtime:?} {}", parts.join("/"));
    Ok(())
}
