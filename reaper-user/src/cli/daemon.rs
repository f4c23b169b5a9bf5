//! `reaper daemon`

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::options::Options;
use crate::config::{Config, Mode};
use crate::diagnose::Sight;
use crate::duration::brief;
use crate::engine::{Engine, State};
use crate::kernel::{Programs, Scope, Source};
use crate::report;
use crate::serve::{control, http, socket};
use crate::text::shown_path;

/// Observe in the foreground: serve metrics, log findings and apply the policy
#[derive(clap::Args)]
#[command(after_help = "SIGHUP reloads the configuration file. SIGTERM and SIGINT end the daemon.")]
pub struct Args {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", env = "REAPER_LISTEN", default_value = "127.0.0.1:9847")]
    #[arg(value_parser = address)]
    listen: String,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.options.begin(log::LevelFilter::Info)?;
    on_this_thread(serve(args)).map(|()| ExitCode::SUCCESS)
}

/// Runs `work` and the tasks that it spawns, until it returns.
pub fn on_this_thread(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, work)
}

async fn serve(Args { listen, options }: &Args) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let config = options.load_config()?;
    let (mounts, scope) = options.find_cgroups()?;
    let (programs, viewpoint) = Programs::attach(&mounts, scope.as_ref())?;
    let (control, _socket_file) = socket::bind(&options.socket)?;
    let web = TcpListener::from_std(http::bind(listen)?)?;
    let (address, site) = (web.local_addr()?, Rc::new(http::Site::default()));
    spawn_local(http::serve(site.clone(), web));

    let settings = describe(&config);
    warn_of_doubts(&config);
    let state = State::new(
        Source::Ebpf(Box::new(programs)),
        &viewpoint,
        config,
        Sight::History,
        report::Source::Daemon,
    );
    let engine = Engine::start(state).await?;
    site.engine.get_or_init(|| engine.clone());
    spawn_local(control::serve(engine.clone(), UnixListener::from_std(control)?));
    let place = scope.map_or("the whole host".into(), |Scope(mount)| shown_path(&mount.directory));
    log::info!("reaper {} is watching {place}; {settings}", env!("CARGO_PKG_VERSION"));
    log::info!(
        "ready: metrics at http://{address}/metrics, control socket at {}",
        shown_path(&options.socket)
    );
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => reload(&engine, options),
        }
    }
    engine.finish().await;
    log::info!("stopped");
    Ok(())
}

fn reload(engine: &Engine, options: &Options) {
    match options.load_config() {
        Ok(config) => {
            log::info!("reloaded the configuration: {}", describe(&config));
            warn_of_doubts(&config);
            engine.state.borrow_mut().model.config = config;
        }
        Err(error) => log::error!("keeping the old configuration: {error:#}"),
    }
}

fn warn_of_doubts(Config { enforce, .. }: &Config) {
    enforce.doubts().iter().for_each(|doubt| log::warn!("{doubt}"));
    if enforce.mode != Mode::Off
        && let Err(error) = crate::enforce::audit::check(&enforce.audit_log)
    {
        log::warn!("{error:#}");
    }
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("write an address and a port, like 127.0.0.1:9847")
}

fn describe(Config { observe, enforce, .. }: &Config) -> String {
    let (zombies, orphans) = (brief(observe.zombie_grace), brief(observe.orphan_grace));
    format!("zombies count after {zombies} and orphans after {orphans}; {enforce}")
}
