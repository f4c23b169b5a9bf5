//! `cargo xtask dist`: everything that users install, made with no container engine.

mod binary;
mod deb;
pub mod image;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use self::binary::{Arch, build as build_binary, static_cargo};
use self::image::Image;
use crate::shell::{self, Run};
use crate::{deploy, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_IMAGE_BYTES: u64 = 15_000_000;
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

#[derive(clap::Args)]
pub struct Args {
    /// Build for this architecture instead of the machine's own
    #[arg(long, value_enum)]
    arch: Option<Arch>,
}

pub struct Packages {
    pub binary: PathBuf,
    pub tarball: PathBuf,
    pub deb: PathBuf,
    pub image: PathBuf,
    pub plugin: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let Packages { tarball, deb, image, plugin, .. } =
        build(args.arch.map_or_else(Arch::native, Ok)?)?;
    for package in [tarball, deb, image, plugin] {
        println!("{:>9} bytes  {}", fs::metadata(&package)?.len(), package.display());
    }
    Ok(())
}

pub fn image_name() -> String {
    format!("localhost/reaper:{VERSION}")
}

pub fn build(arch: Arch) -> Result<Packages> {
    tools::from_debian(&[("dpkg-deb", "dpkg"), ("gzip", "gzip"), ("tar", "tar")])?;
    let folder = shell::target_directory().join("dist");
    fs::create_dir_all(&folder)?;
    let stem = format!("reaper-{VERSION}-linux-{arch}");
    let packages = Packages {
        binary: build_binary(arch)?,
        tarball: folder.join(format!("{stem}.tar.gz")),
        deb: folder.join(format!("reaper_{VERSION}_{arch}.deb")),
        image: folder.join(format!("{stem}.image.tar")),
        plugin: folder.join(format!("kubectl-{stem}")),
    };

    // One tree grows: the image's files, then the tarball's, then the .deb's.
    let stage = tempfile::tempdir()?;
    let root = stage.path().join("root");
    let usr = root.join("usr");
    install(&packages.binary, &usr.join("bin/reaper"), 0o755)?;
    for licence in LICENCES {
        install(Path::new(licence), &usr.join("share/doc/reaper").join(licence), 0o644)?;
    }
    let kube = binary::build_alone("reaper-kube", "reaper-kube", arch)?;
    let kube_in_image = usr.join("bin/reaper-kube");
    install(&kube, &packages.plugin, 0o755)?;
    install(&kube, &kube_in_image, 0o755)?;
    let name = image_name();
    Image { name: &name, arch, entrypoint: &["reaper"], command: &["daemon"] }
        .write(&root, &packages.image)?;
    let size = fs::metadata(&packages.image)?.len();
    ensure!(size <= MAX_IMAGE_BYTES, "the image is {size} bytes; {MAX_IMAGE_BYTES} is the most");
    fs::remove_file(kube_in_image)?;

    shell::command(example("manual")?).arg(usr.join("share")).run()?;
    let mut gzip = shell::command("gzip");
    gzip.args(["--recursive", "--no-name", "--best"]).arg(usr.join("share/man")).run()?;
    let unit = usr.join("lib/systemd/system/reaper.service");
    install(Path::new("deploy/systemd/reaper.service"), &unit, 0o644)?;
    install_monitoring(&usr.join("share/reaper"))?;
    let top_folder = format!("--transform=s,^usr,{stem},");
    tar(&root, &packages.tarball).args(["--gzip", &top_folder, "usr"]).run()?;

    deb::write(&root, arch, &packages.deb)?;

    let mut sums = String::new();
    for package in [&packages.tarball, &packages.deb, &packages.image, &packages.plugin] {
        let name = package.strip_prefix(&folder)?.display();
        sums += &format!("{}  {name}\n", sha256(&fs::read(package)?));
    }
    fs::write(folder.join(format!("{stem}.sha256")), sums)?;
    Ok(packages)
}

/// The rules' links to their runbooks start from this folder.
fn install_monitoring(folder: &Path) -> Result<()> {
    install(Path::new(deploy::ALERTS), &folder.join("alerts.yaml"), 0o644)?;
    install(Path::new(deploy::DASHBOARD), &folder.join("dashboard.json"), 0o644)?;
    for page in fs::read_dir(shell::root().join("docs"))? {
        let page = page?;
        install(&page.path(), &folder.join("docs").join(page.file_name()), 0o644)?;
    }
    Ok(())
}

/// Builds one of the helper programs in `reaper-user/examples`, and gives its path.
fn example(name: &str) -> Result<PathBuf> {
    // With the whole workspace, the libraries are those that the tests have already built.
    shell::cargo().args(["build", "--locked", "--workspace", "--example", name]).run()?;
    Ok(shell::target_directory().join("debug/examples").join(name))
}

/// Copies a file, making folders on the way. A relative `source` is in the checkout.
pub fn install(source: &Path, destination: &Path, mode: u32) -> Result<()> {
    destination.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(shell::root().join(source), destination)
        .with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(fs::set_permissions(destination, Permissions::from_mode(mode))?)
}

/// A tar whose output depends on neither the time, the user nor the umask.
fn tar(from: &Path, archive: &Path) -> Command {
    let mut tar = shell::command("tar");
    tar.args(["--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.args(["--mode=go+rX,go-w", &format!("--mtime=@{}", timestamp())]);
    tar.arg("--file").arg(archive).arg("--directory").arg(from);
    tar
}

/// `SOURCE_DATE_EPOCH`, else the time of the last commit, else 0.
fn timestamp() -> u64 {
    let of_commit = || shell::command("git").args(["log", "-1", "--format=%ct"]).read().ok();
    let text = std::env::var("SOURCE_DATE_EPOCH").ok().or_else(of_commit);
    text.and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
