//! Writes the man pages and shell completions below a `share` folder, for `cargo xtask dist`.
//! As an example it keeps the generators out of the shipped binary.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use reaper::internal::Cli;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "reaper"),
    (Shell::Fish, "fish/vendor_completions.d", "reaper.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_reaper"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manual FOLDER")?);
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, name, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "reaper", &mut script);
        fs::write(folder(name)?.join(file), script)?;
    }
    Ok(())
}
