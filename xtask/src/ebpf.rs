//! `cargo xtask ebpf`: the one job that needs more than stable Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell::{self, Run};
use crate::tools;

const OBJECT: &str = "reaper-user/src/host/kernel/programs.o";
/// Holds the digest of the sources that the object was built from.
const STAMP: &str = "reaper-user/src/host/kernel/programs.sources.sha256";
const SOURCES: [&str; 4] =
    ["reaper-common/src", "reaper-ebpf/src", "reaper-ebpf/Cargo.toml", "reaper-ebpf/Cargo.lock"];
const LINKER_VERSION: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint the sources, and fail if the committed object differs from a new build
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let toolchain = Toolchain::set_up()?;
    toolchain.cargo("build")?.run()?;
    let built = build_directory().join(TARGET).join("release/reaper-ebpf");
    let (object, committed) = (toolchain.normalise(&built)?, shell::root().join(OBJECT));
    if args.check {
        toolchain.cargo("clippy")?.args(["--", "-D", "warnings"]).run()?;
        ensure!(object == fs::read(committed)?, "{OBJECT} is stale; run `cargo xtask ebpf`");
        println!("{OBJECT} matches its sources");
    } else {
        fs::write(committed, &object)?;
        fs::write(shell::root().join(STAMP), digest_of_sources()?)?;
        println!("wrote {OBJECT}, {} bytes", object.len());
    }
    Ok(())
}

struct Toolchain {
    llvm: PathBuf,
    linker: PathBuf,
    /// The standard library's source, where rustup could not supply it.
    library: Option<PathBuf>,
}

impl Toolchain {
    fn set_up() -> Result<Self> {
        let about = shell::command("rustc").arg("-vV").read()?;
        let field = |name| {
            let value = about.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("`rustc -vV` has no {name}"))
        };
        let major = field("LLVM version: ")?.split('.').next().unwrap_or_default();
        let llvm = PathBuf::from(format!("/usr/lib/llvm-{major}/bin"));
        tools::from_debian(&[
            (&format!("/usr/lib/llvm-{major}/include/llvm-c"), &format!("llvm-{major}-dev")),
            (&format!("/usr/lib/llvm-{major}/bin/llvm-objcopy"), &format!("llvm-{major}")),
        ])?;
        let prefix = shell::cache().join(format!("bpf-linker-{LINKER_VERSION}-llvm-{major}"));
        if !prefix.join("bin/bpf-linker").exists() {
            let mut install = shell::cargo();
            install.args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked"]);
            // LLVM does its work, so optimising it would only make it slower to build.
            install.arg("--debug");
            install.args(["--no-default-features", "--features", &format!("llvm-{major}")]);
            install.arg("--root").arg(&prefix).env("PATH", path_with(&llvm)?).run()?;
        }
        Ok(Self { llvm, linker: prefix.join("bin"), library: library_source(field("release: ")?)? })
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut cargo = shell::cargo();
        cargo.current_dir(shell::root().join("reaper-ebpf"));
        cargo.args([subcommand, "--release", "--target", TARGET, "-Zbuild-std=core"]);
        cargo.arg("--target-dir").arg(build_directory());
        cargo.env("PATH", path_with(&self.linker)?).env("RUSTC_BOOTSTRAP", "1");
        // aya-ebpf wants an architecture, though nothing that the programs use depends on one.
        // The object gets no BTF of its own: no program needs it, and it holds this machine's paths.
        let flags = r#"--cfg=bpf_target_arch="x86_64" -Csymbol-mangling-version=v0"#;
        cargo.env("RUSTFLAGS", flags).env_remove("CARGO_ENCODED_RUSTFLAGS");
        cargo.envs(self.library.iter().map(|library| ("__CARGO_TESTS_ONLY_SRC_ROOT", library)));
        Ok(cargo)
    }

    /// A build must be the same anywhere, and mangled names hold a hash of the checkout's path.
    fn normalise(&self, built: &Path) -> Result<Vec<u8>> {
        let symbols = |spelling| {
            let mut list = shell::command(self.llvm.join("llvm-nm"));
            list.args(["--no-sort", "--format=just-symbols", spelling]).arg(built).read()
        };
        let (mangled, plain) = (symbols("--no-demangle")?, symbols("--demangle")?);
        let renamed = mangled.lines().zip(plain.lines()).filter(|(old, new)| old != new);
        let normalised = build_directory().join("programs.o");
        let mut copy = shell::command(self.llvm.join("llvm-objcopy"));
        copy.args(renamed.map(|(old, new)| format!("--redefine-sym={old}={new}")));
        // The name of the source file's symbol holds a hash too.
        copy.args(["--strip-debug", "--wildcard", "--strip-symbol=*-cgu.*"]);
        copy.arg(built).arg(&normalised).run()?;
        Ok(fs::read(normalised)?)
    }
}

pub fn library_source(rust_version: &str) -> Result<Option<PathBuf>> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = shell::command("rustc").args(["--print", "sysroot"]).read()?;
    let was_fetched = shell::cache().join(format!("rust-src-{rust_version}")).exists();
    let add = || shell::command("rustup").args(["component", "add", "rust-src"]).run().is_ok();
    if Path::new(sysroot.trim()).join(LIBRARY).exists() || (!was_fetched && add()) {
        return Ok(None);
    }
    Ok(Some(tools::from_conda_forge("rust-src", rust_version)?.join(LIBRARY)))
}

fn build_directory() -> PathBuf {
    shell::target_directory().join("ebpf")
}

fn path_with(folder: &Path) -> Result<std::ffi::OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths([folder.to_owned()].into_iter().chain(std::env::split_paths(&path)))?)
}

fn digest_of_sources() -> Result<String> {
    fn add(path: &Path, digest: &mut Sha256) -> Result<()> {
        if !path.is_dir() {
            digest.update(fs::read(path).with_context(|| path.display().to_string())?);
            return Ok(());
        }
        let mut entries: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
        entries.retain(|entry| entry.is_dir() || entry.extension() == Some("rs".as_ref()));
        entries.sort();
        entries.iter().try_for_each(|entry| add(entry, digest))
    }
    let mut digest = Sha256::new();
    SOURCES.iter().try_for_each(|source| add(&shell::root().join(source), &mut digest))?;
    Ok(format!("{:x}\n", digest.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_object_is_as_new_as_its_sources() {
        let stamp = fs::read_to_string(shell::root().join(STAMP)).unwrap();
        assert_eq!(stamp, digest_of_sources().unwrap(), "run `cargo xtask ebpf`");
    }
}
