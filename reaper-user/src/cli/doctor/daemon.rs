//! Whether the daemon answers, and what to do if it does not.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, anyhow, bail};
use reaper_core::protocol::Welcome;
use reaper_core::report::{Verdict, describe_enforcement};
use reaper_core::text::{printable, shown_path};

use crate::cli::client::NotRoot;
use crate::cli::options::Options;
use crate::store::CHECKPOINT;

/// With the verdict that an error gets. `is_required` makes its absence a failure in any case.
pub fn examine(
    options: &Options,
    greeting: Result<Option<Welcome>>,
    is_required: bool,
) -> (Verdict, Result<String>) {
    let socket = shown_path(&options.socket);
    match greeting {
        Ok(Some(welcome)) => (Verdict::Warning, describe(&socket, welcome)),
        Ok(None) => (Verdict::Failed, describe_absence(options, is_required)),
        Err(error) if error.is::<NotRoot>() && !is_required => {
            (Verdict::Warning, Err(error.context(socket)))
        }
        Err(error) if error.is::<NotRoot>() => {
            (Verdict::Failed, Err(anyhow!("{socket}: {error}. Run this with sudo")))
        }
        Err(error) => {
            let restart = match Unit::find() {
                Unit::Other => "restart it",
                _ => "run `systemctl restart reaper`",
            };
            let fix =
                format!("If it was stopped or its cgroup frozen, resume it; otherwise {restart}");
            (Verdict::Failed, Err(anyhow!("{socket}: {error:#}. {fix}")))
        }
    }
}

pub fn describe_metrics(address: SocketAddr) -> String {
    let served = format!("the daemon listens on {address}");
    if !address.ip().is_loopback() {
        return served;
    }
    format!(
        "{served}, which only this host can reach. For a Prometheus elsewhere, start it with REAPER_LISTEN=0.0.0.0:{}",
        address.port()
    )
}

fn describe(socket: &str, welcome: Welcome) -> Result<String> {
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

fn describe_absence(options: &Options, is_required: bool) -> Result<String> {
    let none = format!("none at {}", shown_path(&options.socket));
    let has_run = options.socket.exists() || options.state_dir.join(CHECKPOINT).exists();
    match Unit::find() {
        Unit::Failed => {
            bail!("{none}: reaper.service has failed, and `journalctl -u reaper -p err` says why")
        }
        Unit::Stopped => bail!("{none}: reaper.service is stopped. Run `systemctl start reaper`"),
        Unit::Starting if !is_required => Ok(format!("{none}; reaper.service is starting")),
        _ if has_run => {
            bail!("{none}, although one has run here. Start it again with `reaper daemon`")
        }
        _ if is_required => bail!("{none}. Start one with `reaper daemon`"),
        _ => Ok(format!("{none}; `reaper daemon` starts one")),
    }
}

/// The state of reaper.service. Its settings, such as another port, may differ from this command's.
enum Unit {
    Failed,
    /// Although it is enabled.
    Stopped,
    Starting,
    Running,
    Other,
}

impl Unit {
    fn find() -> Self {
        let mut systemctl = Command::new("systemctl");
        let output = systemctl
            .args(["show", "--property=ActiveState,UnitFileState", "reaper.service"])
            .output();
        let properties = output.map(|output| printable(&output.stdout)).unwrap_or_default();
        let states = [
            ("=failed", Self::Failed),
            ("=activating", Self::Starting),
            ("=active", Self::Running),
            ("=enabled", Self::Stopped),
        ];
        let state = states.into_iter().find(|(value, _)| properties.contains(value));
        state.map_or(Self::Other, |(_, state)| state)
    }
}
