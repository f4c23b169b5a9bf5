//! The options that every observing command has.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use log::LevelFilter;

use crate::host::config_file::ConfigFile;
use crate::host::kernel::{Mounts, Scope};
use reaper_core::config::Access;
use reaper_core::duration;
use reaper_output::logger::LogFormat;

pub const DEFAULT_STATE_DIR: &str = "/var/lib/reaper";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Observing")]
pub struct Options {
    /// Observe and act only below this cgroup directory (v2, or v1 pids)
    #[arg(long, value_name = "DIR", env = "REAPER_CGROUP")]
    cgroup: Option<PathBuf>,

    /// The daemon's control socket
    #[arg(
        long,
        value_name = "PATH",
        env = "REAPER_SOCKET",
        default_value = "/run/reaper/reaper.sock"
    )]
    pub socket: PathBuf,

    /// The configuration file [default: /etc/reaper/reaper.toml, if present]
    #[arg(long, value_name = "FILE", env = "REAPER_CONFIG")]
    pub config: Option<PathBuf>,

    /// A younger zombie is not counted [default: 15s]
    #[arg(long, value_name = "D", env = "REAPER_ZOMBIE_GRACE", value_parser = duration::parse)]
    pub zombie_grace: Option<Duration>,

    /// A younger live orphan raises no finding [default: 60s]
    #[arg(long, value_name = "D", env = "REAPER_ORPHAN_GRACE", value_parser = duration::parse)]
    pub orphan_grace: Option<Duration>,

    /// Where actions are recorded [default: /var/log/reaper/audit.jsonl]
    #[arg(long, value_name = "FILE", env = "REAPER_AUDIT_LOG")]
    pub audit_log: Option<PathBuf>,

    /// Where the daemon keeps its checkpoint and its history
    #[arg(long, value_name = "DIR", env = "REAPER_STATE_DIR", default_value = DEFAULT_STATE_DIR)]
    pub state_dir: PathBuf,

    /// The most that reaper may do: observe, terminate, or full, which adds collect
    #[arg(long, value_name = "LEVEL", env = "REAPER_ACCESS", default_value = "full")]
    pub access: Access,

    /// Where the host's /sys/fs/cgroup is mounted, if reaper does not find it
    #[arg(long, value_name = "DIR", env = "REAPER_CGROUP_ROOT")]
    cgroup_root: Option<PathBuf>,

    /// What goes to stderr: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "REAPER_LOG")]
    log: Option<LevelFilter>,

    /// How the log is written
    #[arg(long, value_name = "FORMAT", env = "REAPER_LOG_FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
}

#[derive(clap::Args)]
pub struct Listen {
    /// Where the daemon serves /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", env = "REAPER_LISTEN", default_value = "127.0.0.1:9847")]
    #[arg(value_parser = address)]
    pub listen: String,
}

impl Options {
    /// Call once, before anything is logged or any thread starts.
    pub fn begin(&self, usual_level: LevelFilter) -> Result<()> {
        crate::allocator::configure();
        reaper_output::logger::start(self.log.unwrap_or(usual_level), self.log_format)
    }

    pub fn config_file(&self) -> ConfigFile {
        ConfigFile {
            given: self.config.clone(),
            zombie_grace: self.zombie_grace,
            orphan_grace: self.orphan_grace,
            audit_log: self.audit_log.clone(),
            access: self.access,
        }
    }

    pub fn find_cgroups(&self) -> Result<(Mounts, Option<Scope>)> {
        let mounts = Mounts::find(self.cgroup_root.as_deref())?;
        let scope = self.cgroup.as_ref().map(|directory| mounts.scope(directory)).transpose()?;
        Ok((mounts, scope))
    }
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("write an address and a port, like 127.0.0.1:9847")
}
