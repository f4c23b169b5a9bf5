//! Boots a guest in software emulation, which needs no /dev/kvm, with no network and no disk.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::debian;
use super::guests::Guest;
use crate::dist::Arch;
use crate::shell;

/// Only a guest that hangs gets this far: each test gives up by itself.
const PATIENCE: &str = "30m";

/// A kernel patches its code, by way of a breakpoint, when a tracepoint is attached or detached.
/// An emulated CPU can still run that breakpoint after it has gone, and the kernel then panics.
const STALE_BREAKPOINT: &str = "Oops: int3";

pub fn machine(arch: Arch) -> Result<Command> {
    let (package, board) = match arch {
        Arch::Amd64 => ("qemu-system-x86", ["-machine", "pc", "-cpu", "max,la57=off"]),
        Arch::Arm64 => ("qemu-system-arm", ["-machine", "virt", "-cpu", "cortex-a57"]),
    };
    let program = format!("qemu-system-{}", arch.cpu());
    let mut qemu = shell::command("timeout");
    qemu.args(["--foreground", PATIENCE]);
    if let Some(installed) = shell::find_program(&program) {
        qemu.arg(installed);
    } else {
        // Installing it can make apt remove another version of QEMU's tools.
        let root = debian::beside_the_system(package)?;
        let system = format!("lib/{}-linux-gnu", Arch::native()?.cpu());
        let libraries = [root.join(&system), root.join("usr").join(&system)];
        qemu.env("QEMU_MODULE_DIR", libraries[1].join("qemu"));
        qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
        qemu.arg(root.join("usr/bin").join(program));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(root.join(firmware));
        }
    }
    qemu.args(board).args(["-accel", "tcg", "-smp", "2", "-m", "1536", "-no-reboot"]);
    qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio"]);
    Ok(qemu)
}

pub struct Boot {
    pub console: String,
    /// The first try hit a stale breakpoint.
    pub is_second_try: bool,
}

pub fn boot(
    mut machine: Command,
    guest: &Guest,
    kernel: &Path,
    more_options: &str,
) -> Result<Boot> {
    let port = if guest.arch == Arch::Arm64 { "ttyAMA0" } else { "ttyS0" };
    // Mitigations guard nothing here, and are slow to emulate.
    let options = format!("console={port} loglevel=3 panic=-1 mitigations=off {}", guest.options);
    machine.arg("-kernel").arg(kernel);
    machine.arg("-append").arg(format!("{options} {more_options}"));
    let console = run(&mut machine)?;
    if !deserves_second_try(&console) {
        return Ok(Boot { console, is_second_try: false });
    }
    eprintln!("{} hit a stale breakpoint, so it is booted again", guest.name);
    Ok(Boot { console: run(&mut machine)?, is_second_try: true })
}

/// A second try must not hide a test that had failed already.
fn deserves_second_try(console: &str) -> bool {
    console.split_once(STALE_BREAKPOINT).is_some_and(|(before, _)| !before.contains("FAILED"))
}

/// Shows the console as it comes, and gives it.
fn run(machine: &mut Command) -> Result<String> {
    let qemu = machine.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut qemu = qemu.context("cannot start QEMU")?;
    let mut console = String::new();
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = format!("{}\n", String::from_utf8_lossy(&line?).trim_end());
        eprint!("{line}");
        console += &line;
    }
    qemu.wait()?;
    Ok(console)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stale_breakpoint_with_no_failure_before_it_gets_a_second_try() {
        assert!(deserves_second_try("test one ... ok\nOops: int3: 0000 [#1]\n"));
        assert!(!deserves_second_try("test one ... FAILED\nOops: int3: 0000 [#1]\n"));
        assert!(!deserves_second_try("test one ... ok\nOops: 0002 [#1]\n"));
    }
}
