//! `cargo xtask vm`: the kernel-facing tests on Debian's kernels, under QEMU. Needs no root.

pub mod debian;
mod guests;
mod initramfs;
mod qemu;

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use self::guests::{GUESTS, QUICK_GUESTS};

#[derive(clap::Args)]
pub struct Args {
    /// A few tests on two kernels
    #[arg(long)]
    quick: bool,

    /// Boot only this guest; may be repeated
    #[arg(long, value_parser = PossibleValuesParser::new(GUESTS.map(|guest| guest.name)))]
    guest: Vec<String>,

    /// Build and fetch everything, and boot nothing
    #[arg(long)]
    no_run: bool,

    /// Run the tests of `tests/tests/observe` whose names hold one of these
    #[arg(value_parser = test_name)]
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_chosen = |name: &str| match &args.guest[..] {
        [] => !args.quick || QUICK_GUESTS.contains(&name),
        chosen => chosen.iter().any(|one| one == name),
    };
    // It takes 400 MiB, so only a test that is asked for by name gets it.
    let has_browser = args.filters.iter().any(|filter| filter.starts_with("browser"));
    let (mut archives, mut summary, mut is_well) = (HashMap::new(), Vec::new(), true);
    for guest in GUESTS.iter().filter(|guest| is_chosen(guest.name)) {
        let archive = match archives.entry(guest.arch.cpu()) {
            Entry::Occupied(built) => built.into_mut(),
            Entry::Vacant(entry) => entry.insert(initramfs::build(guest.arch, has_browser)?),
        };
        let kernel = debian::kernel(guest)?;
        if args.no_run {
            qemu::machine(guest.arch)?;
            continue;
        }
        let filters = match &args.filters[..] {
            [] => guest.tests(args.quick),
            given => given.iter().map(String::as_str).collect(),
        };
        eprintln!("booting {}", guest.name);
        let began = Instant::now();
        let mut machine = qemu::machine(guest.arch)?;
        machine.arg("-initrd").arg(&*archive);
        if has_browser {
            machine.args(["-m", "3072"]);
        }
        let qemu::Boot { console, is_second_try } =
            qemu::boot(machine, guest, &kernel, &format!("-- {}", filters.join(" ")))?;
        if is_second_try {
            summary.push(format!("{:<14}hit a stale breakpoint, and was booted again", guest.name));
        }
        let verdict = judge(&console, &filters);
        is_well &= verdict.is_ok();
        let verdict = verdict.unwrap_or_else(|error| format!("FAILED: {error}"));
        summary.push(format!("{:<14}{verdict} ({} s)", guest.name, began.elapsed().as_secs()));
    }
    summary.iter().for_each(|line| println!("{line}"));
    ensure!(is_well, "not every guest passed");
    Ok(())
}

/// Boots a disk image on Debian 12's kernel, with these options for that. Gives the console.
pub fn boot_disk(image: &Path, options: &str) -> Result<String> {
    let guest = GUESTS.iter().find(|guest| guest.name == "6.1").context("no such guest")?;
    let mut machine = qemu::machine(guest.arch)?;
    // This kernel has NVMe and ext4 built in, so it needs no initramfs.
    // The image stays as it is, for a second try.
    let drive = format!("file={},format=raw,if=none,id=root,snapshot=on", image.display());
    machine.args(["-drive", &drive, "-device", "nvme,drive=root,serial=1"]);
    let options = format!("root=/dev/nvme0n1 rootwait rw {options}");
    Ok(qemu::boot(machine, guest, &debian::kernel(guest)?, &options)?.console)
}

/// It has to get through the kernel's command line.
fn test_name(text: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_:".contains(&byte);
    ensure!(!text.is_empty() && text.bytes().all(is_plain), "this is no part of a test's name");
    Ok(text.into())
}

/// QEMU exits 0 whatever befalls its guest, so only the console can tell.
fn judge(console: &str, filters: &[&str]) -> Result<String> {
    let said = |start| console.lines().find_map(|line| line.strip_prefix(start));
    let verdict = said("guest: verdict: ").unwrap_or("it did not get to its end");
    ensure!(verdict == "passed", "{verdict}");
    let passed: Vec<_> = console
        .lines()
        .filter_map(|line| line.strip_prefix("test ")?.strip_suffix(" ... ok"))
        .collect();
    for filter in filters {
        ensure!(passed.iter().any(|name| name.contains(filter)), "no test matches {filter}");
    }
    Ok(format!("{} passed on {}", passed.len(), said("guest: kernel: ").unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_passes_only_if_it_says_so_and_each_filter_ran_a_test() {
        let begun = "guest: kernel: 6.1\r\ntest counts::one ... ok\r\n";
        let passed = format!("{begun}guest: verdict: passed\r\n");
        assert_eq!(judge(&passed, &["counts::"]).unwrap(), "1 passed on 6.1");
        assert!(judge(&passed, &["counts::", "renamed::"]).is_err());
        assert!(judge(begun, &["counts::"]).is_err());
        assert!(judge(&format!("{begun}guest: verdict: tests failed\r\n"), &[]).is_err());
    }
}
