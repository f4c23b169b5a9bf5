//! `reaper doctor`

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use reaper_common::record::PIDS_V1;

use super::client::Client;
use super::options::{Format, Listen, Options};
use super::render::{self, Page};
use crate::host::files::{check_writable, read_short};
use crate::host::kernel::{
    Layout, Mounts, Programs, Record, Scope, require_privilege, require_release,
};
use crate::host::names;
use crate::serve::http;
use crate::serve::protocol::Welcome;
use reaper_core::config::Config;
use reaper_core::report::{Check, Checkup, SCHEMA, Verdict, describe_enforcement};
use reaper_core::text::{counted, printable, shown_path};

/// Check the kernel, privilege, cgroups and runtimes, and say how to fix each failure
#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 if the daemon could not start here.")]
pub struct Args {
    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    listen: Listen,

    #[command(flatten)]
    options: Options,
}

pub fn run(Args { format, listen, options }: &Args) -> Result<ExitCode> {
    options.begin(log::LevelFilter::Warn)?;
    let mut checkup = Checkup { schema: SCHEMA, checks: Vec::new() };
    let mut check = |name: &str, if_not: Verdict, outcome: Result<String>| {
        let (verdict, detail) = outcome
            .map_or_else(|error| (if_not, format!("{error:#}")), |detail| (Verdict::Ok, detail));
        checkup.checks.push(Check { name: name.into(), verdict, detail });
        verdict == Verdict::Ok
    };
    let (config, cgroups) = (options.config_file().load(), options.find_cgroups());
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
    check("collect", Verdict::Warning, describe_ptrace());
    match &config {
        Ok(Config { enforce, .. }) => {
            let warnings = enforce.warnings().join("; ");
            let verdict = if warnings.is_empty() {
                Ok(format!("sound; {enforce}"))
            } else {
                Err(anyhow::anyhow!(warnings))
            };
            check("configuration", Verdict::Warning, verdict);
            let path = shown_path(&enforce.audit_log);
            check(
                "audit log",
                Verdict::Warning,
                crate::host::audit::check(&enforce.audit_log)
                    .map(|()| format!("{path} can be written")),
            );
        }
        Err(error) => {
            check("configuration", Verdict::Failed, Err(anyhow::anyhow!("{error:#}")));
        }
    }
    let socket = shown_path(&options.socket);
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
    let daemon =
        welcome.with_context(|| socket.clone()).and_then(|one| describe_daemon(&socket, one));
    check("daemon", Verdict::Warning, daemon);
    render::print(&checkup, format, Page::checkup)?;
    Ok(super::exit_code(checkup.checks.iter().all(|check| check.verdict != Verdict::Failed)))
}

fn try_programs(mounts: &Mounts, scope: Option<&Scope>) -> Result<String> {
    let mut seen = 0;
    Programs::attach(mounts, scope)?
        .0
        .snapshot(|record| seen += usize::from(matches!(record, Record::Sighting(_))))?;
    Ok(format!("they load and attach, and see {}", counted(seen, "process")))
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

fn describe_ptrace() -> Result<String> {
    ensure!(cfg!(target_arch = "x86_64"), "it needs x86-64; everything else works");
    let yama = read_short("/proc/sys/kernel/yama/ptrace_scope".as_ref()).unwrap_or_default();
    ensure!(
        yama.trim() != "3",
        "kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot"
    );
    let capabilities = rustix::thread::capabilities(None)?.effective;
    ensure!(
        capabilities.contains(rustix::thread::CapabilitySet::SYS_PTRACE),
        "it needs root, or CAP_SYS_PTRACE"
    );
    Ok("ptrace is allowed".into())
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

fn describe_daemon(socket: &str, welcome: Option<Welcome>) -> Result<String> {
    let Some(welcome) = welcome else {
        ensure!(
            !service_has_failed(),
            "none at {socket}: reaper.service has failed, and `journalctl -u reaper -p err` says why"
        );
        return Ok(format!("none at {socket}; `reaper daemon` starts one"));
    };
    let answers = format!("version {} answers at {socket}", printable(welcome.version.as_bytes()));
    let Some(daemon) = welcome.daemon else { return Ok(answers) };
    let answers = format!("{answers}; {}", describe_enforcement(daemon.mode, daemon.rules));
    match daemon.reload_error {
        Some(error) => {
            bail!("{answers}. Its last reload failed, so an older configuration applies: {error}")
        }
        None => Ok(answers),
    }
}

/// Its settings, such as another port, may differ from this command's.
fn service_has_failed() -> bool {
    let mut systemctl = std::process::Command::new("systemctl");
    systemctl
        .args(["is-failed", "reaper.service"])
        .output()
        .is_ok_and(|output| output.status.success())
}
