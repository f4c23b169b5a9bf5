//! The static binary, for this machine or another.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::{self, Run};
use crate::{ebpf, tools};

const FLAGS: &str = "CARGO_ENCODED_RUSTFLAGS";
const STATIC: &str = "-Ctarget-feature=+crt-static";

/// Spelt as Debian and OCI both do.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn native() -> Result<Self> {
        match std::env::consts::ARCH {
            "x86_64" => Ok(Self::Amd64),
            "aarch64" => Ok(Self::Arm64),
            other => bail!("reaper is packaged for amd64 and arm64, not {other}"),
        }
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.cpu())
    }

    pub fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

pub fn build(arch: Arch) -> Result<PathBuf> {
    build_alone("reaper-user", "reaper", arch)
}

/// In one build with `reaper-kube`, the daemon would get its libraries' features, and grow by a tenth.
pub fn build_alone(package: &str, binary: &str, arch: Arch) -> Result<PathBuf> {
    let mut cargo = static_cargo("build", arch)?;
    // A stripped binary that aborts on a panic has no use for them.
    let mut flags = vec![STATIC, "-Cforce-unwind-tables=no"];
    // Only there is Rust's linker lld, which can merge functions whose code is the same.
    flags.extend((arch == Arch::Amd64).then_some("-Clink-arg=-Wl,--icf=all"));
    if arch == Arch::Amd64 && arch == Arch::native()? && glibc_version()? >= vec![2, 36] {
        // It saves half a megabyte. An older glibc would crash at the start.
        flags.push("-Clink-arg=-Wl,--pack-dyn-relocs=relr");
    }
    cargo.env(FLAGS, flags.join("\x1f"));
    cargo.args(["--release", "--package", package]).run()?;
    Ok(shell::target_directory().join(arch.target()).join("release").join(binary))
}

fn glibc_version() -> Result<Vec<u32>> {
    let printed = shell::command("getconf").arg("GNU_LIBC_VERSION").read()?;
    Ok(printed.trim().split([' ', '.']).filter_map(|part| part.parse().ok()).collect())
}

/// A cargo command whose programs are static, and for `arch`.
pub fn static_cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let mut cargo = shell::cargo();
    cargo.args([subcommand, "--locked", "--target", &arch.target()]);
    // No other source of flags outranks this one, so none can make the binary dynamic.
    cargo.env(FLAGS, STATIC);
    if arch != Arch::native()? {
        cross(&mut cargo, arch, &arch.target())?;
    }
    Ok(cargo)
}

fn cross(cargo: &mut Command, arch: Arch, target: &str) -> Result<()> {
    let system = format!("{}-linux-gnu", arch.cpu());
    let linker = format!("{system}-gcc");
    tools::from_debian(&[
        (&linker, &format!("gcc-{}", system.replace('_', "-"))),
        (&format!("/usr/{system}/lib/libc.a"), &format!("libc6-dev-{arch}-cross")),
    ])?;
    cargo.arg(format!("--config=target.{target}.linker='{linker}'"));

    let rustc = |arguments: &[&str]| shell::command("rustc").args(arguments).read();
    let library = rustc(&["--print=target-libdir", "--target", target])?;
    if Path::new(library.trim()).exists() {
        return Ok(());
    }
    eprintln!("building the standard library too; `rustup target add {target}` would save that");
    let about = rustc(&["--version"])?;
    let version = about.split_whitespace().nth(1).context("`rustc --version` gave no version")?;
    cargo.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
    cargo.envs(ebpf::library_source(version)?.map(|path| ("__CARGO_TESTS_ONLY_SRC_ROOT", path)));
    Ok(())
}
