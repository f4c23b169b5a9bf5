//! Debian's packages, unpacked into the cache. The machine's own apt state is never changed, and
//! its kernel and architecture need not be the guest's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::guests::Guest;
use crate::dist::Arch;
use crate::shell::{self, Run};
use crate::tools;

pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The image of the guest's kernel.
pub fn kernel(&Guest { arch, suite, series, .. }: &Guest) -> Result<PathBuf> {
    let folder = cached(&format!("linux-{series}-{arch}"), |folder| {
        let apt = Apt::open(suite, arch)?;
        // From 6.19 on, the image is in a package apart from its modules.
        let pattern =
            format!("^linux-(image|binary)-{series}[.][0-9][^a-z]*(deb[0-9]+)?-cloud-{arch}$");
        let found = apt.command("apt-cache").args(["search", "--names-only", &pattern]).read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let newest = names.max_by_key(|name| (numbers(name), name.contains("binary")));
        let package = newest.with_context(|| format!("Debian {suite} has no Linux {series}"))?;
        let unpacked = apt.state.path().join("unpacked");
        apt.unpack(package, &unpacked)?;
        let mut find = shell::command("find");
        let images = find.arg(&unpacked).args(["-type", "f", "-name", "vmlinuz*"]).read()?;
        let image = images.lines().next().with_context(|| format!("{package} has no image"))?;
        Ok(fs::rename(image, folder.join("vmlinuz"))?)
    })?;
    Ok(folder.join("vmlinuz"))
}

pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let fetch = |folder: &Path| Apt::open("bookworm", arch)?.unpack("busybox-static", folder);
    Ok(cached(&format!("busybox-{arch}"), fetch)?.join("bin/busybox"))
}

/// A root with a package for this machine, and whatever it needs that is not installed.
pub fn beside_the_system(package: &str) -> Result<PathBuf> {
    cached(package, |folder| {
        let release = fs::read_to_string("/etc/os-release")?;
        let suite = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
        let apt = Apt::open(suite.context("this is not a release of Debian")?, Arch::native()?)?;
        fs::copy("/var/lib/dpkg/status", apt.state.path().join("status"))?;
        let mut download = apt.command("apt-get");
        download.args(["install", "-y", "--download-only", "--no-install-recommends", package]);
        download.run()?;
        apt.unpack_downloads(folder)
    })
    .with_context(|| format!("cannot fetch {package}; install it"))
}

/// Makes a small Debian 12 in `root`. The options are mmdebstrap's.
pub fn bootstrap(root: &Path, options: &[String]) -> Result<()> {
    tools::from_debian(&[("mmdebstrap", "mmdebstrap"), (KEYRING, "debian-archive-keyring")])?;
    let mut bootstrap = contained("mmdebstrap");
    bootstrap.args(["--quiet", "--mode=root", "--variant=apt", "--dpkgopt=force-unsafe-io"]);
    bootstrap.args(options).arg("bookworm").arg(root).arg(mirror()?).run()
}

/// In namespaces of its own, no mount or process of an installation can stay behind.
pub fn contained(program: &str) -> Command {
    let mut unshare = shell::command("unshare");
    unshare.args(["--mount", "--pid", "--uts", "--ipc", "--kill-child", "--mount-proc", program]);
    unshare
}

/// A folder that `fill` has filled, now or on an earlier run.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    if !folder.exists() {
        eprintln!("fetching {name}");
        let unfinished = tempfile::tempdir_in(cache()?)?;
        fill(unfinished.path())?;
        // Another run may have been quicker.
        if let Err(error) = fs::rename(&unfinished, &folder)
            && !folder.exists()
        {
            return Err(error.into());
        }
    }
    Ok(folder)
}

fn cache() -> Result<PathBuf> {
    let cache = shell::cache().join("vm");
    fs::create_dir_all(&cache)?;
    Ok(cache)
}

fn numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

/// One suite, with its index in a folder that goes with this.
struct Apt {
    state: tempfile::TempDir,
    arch: Arch,
}

impl Apt {
    fn open(suite: &str, arch: Arch) -> Result<Self> {
        tools::from_debian(&[(KEYRING, "debian-archive-keyring")])?;
        let apt = Self { state: tempfile::tempdir_in(cache()?)?, arch };
        let state = apt.state.path();
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir_all(state.join("archives/partial"))?;
        fs::write(state.join("status"), "")?;
        let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
        fs::write(state.join("sources.list"), source)?;
        apt.command("apt-get").args(["update", "--error-on=any"]).run()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, state) = (shell::command(program), self.state.path().display());
        command.current_dir(self.state.path().join("archives")).arg("-qq");
        for option in [
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::State::Status={state}/status"),
            format!("Dir::State::Extended_States={state}/extended"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::SourceList={state}/sources.list"),
            format!("Dir::Etc::SourceParts={state}/archives/partial"),
            format!("APT::Architecture={}", self.arch),
            format!("APT::Architectures={}", self.arch),
            // The folder is private, and the system's lock guards nothing in it.
            "APT::Sandbox::User=root".into(),
            "Debug::NoLocking=true".into(),
        ] {
            command.arg("-o").arg(option);
        }
        command
    }

    fn unpack(&self, package: &str, root: &Path) -> Result<()> {
        self.command("apt-get").args(["download", package]).run()?;
        self.unpack_downloads(root)
    }

    fn unpack_downloads(&self, root: &Path) -> Result<()> {
        let files = fs::read_dir(self.state.path().join("archives"))?.flatten();
        let paths = files.map(|file| file.path());
        paths
            .filter(|path| path.extension() == Some("deb".as_ref()))
            .try_for_each(|path| shell::command("dpkg-deb").arg("-x").arg(path).arg(root).run())
    }
}

pub fn mirror() -> Result<String> {
    if let Ok(given) = std::env::var("DEBIAN_MIRROR") {
        return Ok(given);
    }
    let mut sources = shell::command("apt-get");
    let sources =
        sources.args(["indextargets", "--no-release-info", "--format=$(REPO_URI)"]).read()?;
    let mirror = sources.lines().find(|source| source.ends_with("/debian/"));
    mirror.map(Into::into).context("apt knows no mirror of Debian here; set DEBIAN_MIRROR to one")
}
