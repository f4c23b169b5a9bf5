//! The .deb under a real systemd. The guest runs `scenario.sh` as it boots, and then powers off.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reaper_sandbox::{Cgroup, Container, Hierarchies};
use tempfile::TempDir;

use crate::cluster::programs::Folders;
use crate::cluster::{catch_interrupts, wait_long_for};
use crate::dist::{Packages, install};
use crate::shell::{self, Run};
use crate::vm::{self, debian};
use crate::{rules, tools};

const SOURCES: &str = "xtask/src/e2e/systemd";
/// Change the name of the cached root with these.
const PACKAGES: &str = "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,cron,curl,faketime,jq,\
    less,logrotate,openssh-client,openssh-server,procps,prometheus,prometheus-alertmanager,python3,sudo,tini,tmux";
const CACHED_ROOT: &str = "systemd-root-2";
/// The guest installs this itself, as one does on an ordinary day.
const LATER: &str = "nginx-light";
const MAX_TASKS: u32 = 4096;
const USUAL_TIME: Duration = Duration::from_secs(420);
const PASSED: &str = "the scenario has passed";
/// For the rules, in the story of the alerts.
const MINUTE: Duration = Duration::from_secs(2);

pub fn in_namespaces(packages: &Packages, _: &Folders) -> Result<()> {
    boot("systemd", packages)
}

pub fn with_alerts(packages: &Packages, _: &Folders) -> Result<()> {
    boot("host-alerts", packages)
}

fn boot(story: &str, packages: &Packages) -> Result<()> {
    let (folder, root) = prepare(story, packages)?;
    catch_interrupts()?;
    let cgroup = Cgroup::new(Hierarchies::WithControllers, MAX_TASKS)?;
    let mut init = shell::command("unshare");
    init.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    init.args(["--cgroup", "--ipc", "--uts", "bash", &format!("{SOURCES}/init.sh")]).arg(&root);
    let boot_log = folder.path().join("boot.log");
    let log = File::create(&boot_log)?;
    init.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let mut guest = Container::start(&cgroup, init)?;
    let ended = wait_long_for(USUAL_TIME, "the guest to power off", || {
        guest.init.try_wait()?.context("it still runs")
    });
    drop(guest);
    let log = fs::read_to_string(root.join("scenario.log")).or(fs::read_to_string(boot_log))?;
    judge(story, &log).and(ended.map(drop))
}

/// The same with a kernel of its own, and so with cgroup v2 alone.
pub fn under_qemu(packages: &Packages, _: &Folders) -> Result<()> {
    tools::from_debian(&[("mke2fs", "e2fsprogs")])?;
    let (folder, root) = prepare("systemd", packages)?;
    symlink("/dev/ttyS0", root.join("scenario.log"))?;
    let image = folder.path().join("disk.img");
    shell::command("mke2fs")
        .args(["-q", "-t", "ext4", "-d"])
        .arg(&root)
        .arg(&image)
        .arg("2G")
        .run()?;
    judge("systemd-vm", &vm::boot_disk(&image, "systemd.show_status=0 systemd.getty_auto=0")?)
}

fn judge(name: &str, log: &str) -> Result<()> {
    let kept = shell::target_directory().join("e2e").join(format!("{name}.log"));
    fs::create_dir_all(shell::target_directory().join("e2e"))?;
    fs::write(&kept, log)?;
    let lines: Vec<_> = log.lines().collect();
    let last = lines[lines.len().saturating_sub(150)..].join("\n");
    ensure!(log.contains(PASSED), "{last}\nthe whole log is {}", kept.display());
    lines
        .iter()
        .filter_map(|line| line.strip_prefix("passed: "))
        .for_each(|step| println!("{name}: {step}"));
    Ok(())
}

/// A copy of the cached root, with the scenario and the packages in it.
fn prepare(story: &str, packages: &Packages) -> Result<(TempDir, PathBuf)> {
    ensure!(shell::is_root(), "the systemd guest needs root; try `sudo -E env PATH=\"$PATH\" ...`");
    let folder = tempfile::Builder::new().prefix("reaper-guest-").tempdir()?;
    let root = folder.path().join("root");
    let cached = debian::cached(CACHED_ROOT, bootstrap)?.join("root");
    shell::command("cp").args(["--archive", "--reflink=auto"]).arg(cached).arg(&root).run()?;
    shell::command("cp").args(["--recursive", SOURCES]).arg(root.join("scenario")).run()?;
    fs::write(root.join("scenario/story"), story)?;
    fs::write(
        root.join("scenario/hasty.yaml"),
        rules::at_the_pace_of(MINUTE, &rules::as_shipped()?)?,
    )?;
    let audit_log = Path::new("tests/tests/enforce/audit-schema-1.jsonl");
    install(audit_log, &root.join("scenario/audit.jsonl"), 0o600)?;
    install(&packages.deb, &root.join("scenario/reaper.deb"), 0o644)?;
    let units = root.join("etc/systemd/system");
    install(&Path::new(SOURCES).join("scenario.service"), &units.join("scenario.service"), 0o644)?;
    symlink("../scenario.service", units.join("multi-user.target.wants/scenario.service"))?;
    Ok((folder, root))
}

fn bootstrap(folder: &Path) -> Result<()> {
    let download = format!(
        r#"mkdir -p "$1/later/partial" && apt-get -o Dir::Cache::Archives="$1/later" install -qq --download-only {LATER}"#
    );
    let options = [
        format!("--include={PACKAGES}"),
        format!(r#"--customize-hook=export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; {download}"#),
        format!(r#"--customize-hook=sh {SOURCES}/tame.sh "$1""#),
    ];
    debian::bootstrap(&folder.join("root"), &options)
}
