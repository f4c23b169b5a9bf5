//! `reaper doctor`

mod daemon;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use reaper_common::record::PIDS_V1;

use super::client::Client;
use super::options::{Listen, Options};
use crate::host::files::{check_writable, read_short};
use crate::host::kernel::{
    Layout, Mounts, Programs, Record, Scope, require_privilege, require_release,
};
use crate::host::names;
use crate::serve::http;
use reaper_core::config::{Access, Config};
use reaper_core::kind::ActionKind;
use reaper_core::protocol::Welcome;
use reaper_core::report::{Check, Checkup, SCHEMA, Verdict};
use reaper_core::text::{counted, printable, shown_path};
use reaper_output::{Format, Page};
use rustix::thread::CapabilitySet;

/// Check the kernel, privilege, cgroups and runtimes, and say how to fix each failure
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 1 if the daemon could not start here, or if one should be running and does not answer."
)]
pub struct Args {
    /// Check only the configuration file
    #[arg(long)]
    config_only: bool,

    /// Fail if no daemon answers, even if none has ever run here
    #[arg(long, conflicts_with = "config_only")]
    daemon: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    listen: Listen,

    #[command(flatten)]
    options: Options,
}

pub fn run(Args { config_only, daemon, format, listen, options }: &Args) -> Result<ExitCode> {
    options.begin(log::LevelFilter::Warn)?;
    let mut checkup = Checkup { schema: SCHEMA, checks: Vec::new() };
    let mut check = |name: &str, if_not: Verdict, outcome: Result<String>| {
        let (verdict, detail) = outcome
            .map_or_else(|error| (if_not, format!("{error:#}")), |detail| (Verdict::Ok, detail));
        checkup.checks.push(Check { name: name.into(), verdict, detail });
        verdict == Verdict::Ok
    };
    let config = options.config_file().load();
    if *config_only {
        let (if_not, outcome) = check_config(&config);
        check("configuration", if_not, outcome);
        return conclude(&checkup, format);
    }
    let cgroups = options.find_cgroups();
    let can_load = [
        check(
            "kernel",
            Verdict::Failed,
            require_release().map(|release| format!("Linux {release}")),
        ),
        check(
            "BTF",
            Verdict::Failed,
            Layout::of_running_kernel().map(|_| "it has every field that reaper reads".into()),
        ),
        check(
            "privilege",
            Verdict::Failed,
            require_privilege().map(|()| "eBPF programs may be loaded".into()),
        ),
    ];
    if is_locked_down() {
        let why = "the kernel is in confidentiality lockdown, and lets no eBPF program read its memory. Boot with lockdown=integrity; Talos with Secure Boot needs that";
        check("lockdown", Verdict::Failed, Err(anyhow::anyhow!(why)));
    }
    match &cgroups {
        Ok((mounts, scope)) => {
            check("cgroups", Verdict::Warning, describe_cgroups(mounts));
            if can_load == [true; 3] {
                check("programs", Verdict::Failed, try_programs(mounts, scope.as_ref()));
            }
        }
        Err(error) => {
            check("cgroups", Verdict::Failed, Err(anyhow::anyhow!("{error:#}")));
        }
    }
    check("PID namespace", Verdict::Warning, describe_namespace());
    check("runtimes", Verdict::Warning, Ok(describe_runtimes(config.as_ref().ok())));
    for action in [ActionKind::Terminate, ActionKind::Collect] {
        check(action.label(), Verdict::Warning, describe_action(action, options.access));
    }
    let (if_not, outcome) = check_config(&config);
    check("configuration", if_not, outcome);
    if let Ok(Config { enforce, .. }) = &config {
        let is_writable = crate::host::audit::check(&enforce.audit_log);
        let path = shown_path(&enforce.audit_log);
        check(
            "audit log",
            Verdict::Warning,
            is_writable.map(|()| format!("{path} can be written")),
        );
    }
    let welcome = Client::greet(options, None).map(|greeted| greeted.map(|(_, welcome)| welcome));
    check(
        "state",
        Verdict::Warning,
        describe_state(options, welcome.as_ref().ok().and_then(Option::as_ref)),
    );
    // A daemon that runs has the port itself.
    if matches!(welcome, Ok(None)) {
        let is_free = http::bind(&listen.listen)
            .map(|_| format!("{} is free", printable(listen.listen.as_bytes())));
        check("port", Verdict::Failed, is_free);
    }
    if let Ok(Some(Welcome { listen: Some(address), .. })) = &welcome {
        check("metrics", Verdict::Ok, Ok(daemon::describe_metrics(*address)));
    }
    let (if_not, outcome) = daemon::examine(options, welcome, *daemon);
    check("daemon", if_not, outcome);
    conclude(&checkup, format)
}

fn conclude(checkup: &Checkup, format: &Format) -> Result<ExitCode> {
    reaper_output::print(checkup, format, Page::checkup)?;
    Ok(super::exit_code(checkup.checks.iter().all(|check| check.verdict != Verdict::Failed)))
}

/// With the verdict that an error gets.
fn check_config(config: &Result<Config>) -> (Verdict, Result<String>) {
    match config {
        Ok(Config { enforce, .. }) => match enforce.warnings().join("; ") {
            warnings if warnings.is_empty() => (Verdict::Ok, Ok(format!("sound; {enforce}"))),
            warnings => (Verdict::Warning, Err(anyhow::anyhow!(warnings))),
        },
        Err(error) => (Verdict::Failed, Err(anyhow::anyhow!("{error:#}"))),
    }
}

fn try_programs(mounts: &Mounts, scope: Option<&Scope>) -> Result<String> {
    let mut seen = 0;
    Programs::attach(mounts, scope)?
        .0
        .snapshot(|record| seen += usize::from(matches!(record, Record::Sighting(_))))?;
    Ok(format!("they load and attach, and see {}", counted(seen, "process")))
}

fn is_locked_down() -> bool {
    // A container has no securityfs of its own.
    let files = ["", "/proc/1/root"].map(|root| format!("{root}/sys/kernel/security/lockdown"));
    let mut modes = files.iter().filter_map(|file| read_short(file.as_ref()));
    modes.any(|modes| modes.contains("[confidentiality]"))
}

fn describe_cgroups(mounts: &Mounts) -> Result<String> {
    let has_controller = |mount: &&crate::host::kernel::Mount| {
        let controllers =
            read_short(&mount.directory.join("cgroup.controllers")).unwrap_or_default();
        mount.hierarchy == PIDS_V1 || controllers.split_whitespace().any(|name| name == "pids")
    };
    let mount = mounts.list.iter().find(has_controller).context(
        "no pids controller is mounted here, so PID limits and refused forks go unseen. Mount the host's /sys/fs/cgroup, and give it as --cgroup-root",
    )?;
    let version = if mount.hierarchy == PIDS_V1 { "v1" } else { "v2" };
    Ok(format!("the pids controller is on {version}, at {}", shown_path(&mount.directory)))
}

fn describe_namespace() -> Result<String> {
    const ROOT_NAMESPACE: &str = "pid:[4026531836]";
    let own = std::fs::read_link("/proc/self/ns/pid")
        .context("/proc is not this PID namespace's. Mount its own")?;
    ensure!(
        own.as_os_str() == ROOT_NAMESPACE,
        "nested: reaper sees only the processes that ps shows here. That is right on a kind node; in a container, use hostPID: true or --pid=host"
    );
    Ok("the host's".into())
}

fn describe_runtimes(config: Option<&Config>) -> String {
    let found = names::present(&config.map(|config| config.names.clone()).unwrap_or_default());
    if found.is_empty() {
        return "none found, so containers go by their ids. [names] in the configuration sets other paths".into();
    }
    format!(
        "container names come from {}",
        found.iter().map(|path| shown_path(path)).collect::<Vec<_>>().join(", ")
    )
}

fn describe_action(action: ActionKind, access: Access) -> Result<String> {
    if let Some(refusal) = access.refusal(action) {
        return Ok(format!("switched off: {refusal}"));
    }
    let mut needs = vec![(CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE, for other users' processes")];
    let mut lacks = Vec::new();
    match action {
        ActionKind::Terminate => needs.push((CapabilitySet::KILL, "CAP_KILL, to signal them")),
        ActionKind::Collect => {
            ensure!(cfg!(target_arch = "x86_64"), "it needs x86-64; everything else works");
            let yama =
                read_short("/proc/sys/kernel/yama/ptrace_scope".as_ref()).unwrap_or_default();
            ensure!(
                yama.trim() != "3",
                "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot"
            );
            needs.push((CapabilitySet::DAC_OVERRIDE, "CAP_DAC_OVERRIDE, for their memory"));
            needs.push((CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN, for an adopter under seccomp"));
            if procfs::process::Process::myself()?.status()?.seccomp.is_some_and(|mode| mode != 0) {
                lacks.push("no seccomp filter on reaper itself, for an adopter under seccomp");
            }
        }
    }
    let held = rustix::thread::capabilities(None)?.effective;
    lacks
        .splice(..0, needs.into_iter().filter(|&(one, _)| !held.contains(one)).map(|(_, why)| why));
    ensure!(lacks.is_empty(), "it needs {}", lacks.join("; "));
    Ok("reaper has every capability that it needs".into())
}

fn describe_state(options: &Options, welcome: Option<&Welcome>) -> Result<String> {
    if let Some(Welcome { state_dir: Some(folder), state_trouble, .. }) = welcome {
        return match state_trouble {
            Some(trouble) => bail!("{trouble}"),
            None => Ok(format!("the daemon keeps it in {folder}")),
        };
    }
    let shown = shown_path(&options.state_dir);
    // A file that is never made stands for those that the daemon will make.
    check_writable(&options.state_dir.join("new")).with_context(|| {
        format!("the daemon would forget everything at a restart: {shown} cannot be written (choose another with --state-dir)")
    })?;
    Ok(format!("{shown} can be written"))
}
