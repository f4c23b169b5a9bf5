//! `cargo xtask field`: one daemon's verdicts on real programs, healthy and leaking.

mod alerts;
mod container;
mod daemon;
mod image;
mod scorecard;
mod setup;
mod sightings;
mod trial;
mod verdict;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::setup::Setup;
use self::trial::Trial;
use crate::shell;

/// The daemon's default. Set-ups are written for it, and call it a minute.
const DEFAULT_GRACE: Duration = Duration::from_secs(60);
const SHORT_GRACE: Duration = Duration::from_secs(6);
/// Below this, starting a program would take a large part of a grace.
const LEAST_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Run only these set-ups. A case such as H29, or a file such as `web`, means all of its own
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// Run the part for CI, with a grace of 6s
    #[arg(long, conflicts_with = "names")]
    short: bool,

    /// The orphan grace, which sets the pace of everything. A run takes about 18 of them
    #[arg(long, value_name = "DURATION", value_parser = parse_grace)]
    grace: Option<Duration>,

    /// Use this binary instead of building one
    #[arg(long, value_name = "FILE")]
    reaper: Option<PathBuf>,

    /// Write the results to the committed scorecard
    #[arg(long)]
    update: bool,
}

pub fn run(args: Args) -> Result<()> {
    let all = setup::load()?;
    let chosen = choose(&all, &args)?;
    let reaper = match &args.reaper {
        Some(given) => fs::canonicalize(given).context("cannot find the binary for --reaper")?,
        None => crate::run::build(false)?,
    };
    if !shell::is_root() {
        let mut again = shell::as_root(std::env::current_exe()?)?;
        again.current_dir(std::env::current_dir()?).args(std::env::args_os().skip(1));
        if args.reaper.is_none() {
            again.arg("--reaper").arg(reaper);
        }
        return Err(again.exec()).context("cannot become root");
    }
    let folder = shell::target_directory().join("field");
    let _turn = clear(&folder)?;
    let image = image::with_packages_of(&chosen)?;
    let grace = args.grace.unwrap_or(if args.short { SHORT_GRACE } else { DEFAULT_GRACE });
    let verdicts = Trial { reaper: &reaper, image: &image, folder: &folder, grace }.run(&chosen)?;
    scorecard::print(&verdicts)?;
    println!("\nEach set-up's findings and log are in {}", folder.display());
    if args.update {
        scorecard::update(&verdicts, &all)?;
    }
    scorecard::hold_to_the_pass_mark(&verdicts, chosen.len() == all.len())
}

fn parse_grace(text: &str) -> Result<Duration> {
    let grace = humantime::parse_duration(text)?;
    ensure!(
        grace >= LEAST_GRACE && grace.subsec_nanos() == 0,
        "give whole seconds, and at least {LEAST_GRACE:?}"
    );
    Ok(grace)
}

fn choose<'a>(all: &'a [Setup], args: &Args) -> Result<Vec<&'a Setup>> {
    for name in &args.names {
        let is_known = all.iter().any(|setup| setup.answers_to(name));
        ensure!(is_known, "there is no set-up {name}; they are in {}", setup::FOLDER);
    }
    let is_chosen = |setup: &&Setup| match args.names.as_slice() {
        [] => setup.short || !args.short,
        names => names.iter().any(|name| setup.answers_to(name)),
    };
    Ok(all.iter().filter(is_chosen).collect())
}

/// Empties the folder, and keeps other runs out of it while the returned file is open.
fn clear(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let turn = File::create(folder.with_extension("lock"))?;
    turn.try_lock().with_context(|| format!("another trial is using {}", folder.display()))?;
    fs::remove_dir_all(folder)?;
    fs::create_dir(folder)?;
    Ok(turn)
}
