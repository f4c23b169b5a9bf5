//! The guest's only file system: busybox, reaper as it is packaged, the tests and their fixture.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::debian;
use crate::dist::{self, Arch};
use crate::shell::{self, Run};
use crate::tools;

/// Each is a target of `reaper-tests`, and its place. A test looks for the others above itself.
const PROGRAMS: [(&str, &str); 3] = [
    ("observe", "tests/deps/observe"),
    ("observe-fixture", "tests/observe-fixture"),
    ("storm-fixture", "tests/storm-fixture"),
];
const REAPER: &str = "tests/reaper-under-test";

pub fn build(arch: Arch, has_browser: bool) -> Result<PathBuf> {
    tools::from_debian(&[("cpio", "cpio")])?;
    let root = tempfile::tempdir_in(shell::target_directory())?;
    dist::install(&dist::build_binary(arch)?, &root.path().join(REAPER), 0o755)?;
    add_tests(arch, root.path())?;
    if has_browser {
        ensure!(
            arch == Arch::native()?,
            "only a guest of this machine's kind can have its browser"
        );
        add_browser(root.path())?;
    }
    dist::install(&debian::busybox(arch)?, &root.path().join("bin/busybox"), 0o755)?;
    dist::install(&shell::root().join("xtask/src/vm/init.sh"), &root.path().join("init"), 0o755)?;

    let mut names = tempfile::tempfile()?;
    let mut find = shell::command("find");
    names.write_all(find.current_dir(&root).args([".", "-mindepth", "1"]).read()?.as_bytes())?;
    names.rewind()?;
    let unfinished = tempfile::NamedTempFile::new_in(shell::target_directory())?;
    let mut cpio = shell::command("cpio");
    cpio.current_dir(&root).args(["--create", "--format=newc", "--owner=0:0", "--quiet"]);
    cpio.stdin(names).stdout(File::create(&unfinished)?).run()?;
    let archive = shell::target_directory().join(format!("initramfs-{arch}.cpio"));
    fs::rename(unfinished, &archive)?;
    Ok(archive)
}

/// For this machine's architecture, they are the build that `cargo xtask test` runs.
fn add_tests(arch: Arch, root: &Path) -> Result<()> {
    let is_native = arch == Arch::native()?;
    let mut cargo;
    if is_native {
        cargo = shell::cargo();
        cargo.args(["test", "--locked", "--workspace"]);
    } else {
        cargo = dist::static_cargo("test", arch)?;
        cargo.arg("--package=reaper-tests");
    }
    cargo.args(["--no-run", "--test=observe", "--message-format=json-render-diagnostics"]);
    let messages: Vec<Value> = cargo.read()?.lines().flat_map(serde_json::from_str).collect();
    for (target, place) in PROGRAMS {
        let mut built = messages.iter().filter(|message| message["target"]["name"] == target);
        let built = built.find_map(|message| message["executable"].as_str());
        let built = built.with_context(|| format!("cargo built no {target}"))?;
        dist::install(Path::new(built), &root.join(place), 0o755)?;
        if is_native {
            add_libraries(built, root)?;
        }
    }
    Ok(())
}

fn add_browser(root: &Path) -> Result<()> {
    const FOLDER: &str = "usr/lib/chromium";
    tools::from_debian(&[("chromium", "chromium")])?;
    // It opens the first two by name as it runs, and cannot draw without a font.
    let parts = "usr/lib/*/libsoftokn3.so usr/lib/*/libfreebl*.so etc/fonts usr/share/fonts/truetype/dejavu";
    let copy = format!("cp -rL --parents {FOLDER} {parts} \"$0\"");
    shell::command("sh").current_dir("/").args(["-c", &copy]).arg(root).run()?;
    for program in ["chromium", "chrome_crashpad_handler", "../*/libsoftokn3.so"] {
        let found =
            shell::command("sh").args(["-c", &format!("realpath /{FOLDER}/{program}")]).read()?;
        add_libraries(found.trim(), root)?;
    }
    fs::create_dir_all(root.join("bin"))?;
    Ok(std::os::unix::fs::symlink(
        Path::new("/").join(FOLDER).join("chromium"),
        root.join("bin/chromium"),
    )?)
}

fn add_libraries(program: &str, root: &Path) -> Result<()> {
    let listing = shell::command("ldd").arg(program).read()?;
    for library in listing.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        dist::install(&Path::new("/").join(library), &root.join(library), 0o755)?;
    }
    Ok(())
}
