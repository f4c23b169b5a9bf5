//! `reaper daemon`

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, ensure};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::options::Options;
use crate::config::{Config, DEFAULT_PATH, Mode};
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
    let hang_up = signal(SignalKind::hangup())?;
    let config = options.load_config()?;
    let (mounts, scope) = options.find_cgroups()?;
    let (programs, viewpoint) = Programs::attach(&mounts, scope.as_ref())?;
    let (control, _socket_file) = socket::bind(&options.socket)?;
    let web = TcpListener::from_std(http::bind(listen)?)?;
    let (address, site) = (web.local_addr()?, Rc::new(http::Site::default()));
    spawn_local(http::serve(site.clone(), web));

    let settings = describe(&config);
    let state = State::new(
        Source::Ebpf(Box::new(programs)),
        &viewpoint,
        config,
        Sight::History,
        report::Source::Daemon,
    );
    let engine = Engine::start(state).await?;
    signal_hook::flag::register(libc::SIGHUP, engine.reload_request())?;
    warn_of_doubts(&engine).await;
    site.engine.get_or_init(|| engine.clone());
    spawn_local(keep_reloading(engine.clone(), options.clone(), hang_up));
    spawn_local(control::serve(engine.clone(), UnixListener::from_std(control)?));
    let place = scope.map_or("the whole host".into(), |Scope(mount)| shown_path(&mount.directory));
    log::info!("reaper {} is watching {place}; {settings}", env!("CARGO_PKG_VERSION"));
    log::info!(
        "ready: metrics at http://{address}/metrics, control socket at {}",
        shown_path(&options.socket)
    );
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    engine.finish().await;
    log::info!("stopped");
    Ok(())
}

async fn keep_reloading(engine: Rc<Engine>, options: Options, mut hang_up: Signal) {
    while hang_up.recv().await.is_some() {
        let options = options.clone();
        match engine.reload(move || load_again(&options)).await {
            Ok(()) => {
                let settings = describe(&engine.state.borrow().model.config);
                log::info!("reloaded the configuration: {settings}");
                warn_of_doubts(&engine).await;
            }
            Err(error) => log::error!("keeping the old configuration: {error:#}"),
        }
    }
}

fn load_again(options: &Options) -> Result<Config> {
    let path = options.config.as_deref().unwrap_or(Path::new(DEFAULT_PATH));
    // With no writer it would hang, and one that has been read already would seem empty.
    let is_pipe = path.metadata().is_ok_and(|found| found.file_type().is_fifo());
    ensure!(!is_pipe, "{} is a pipe, which cannot be read again", shown_path(path));
    options.load_config()
}

async fn warn_of_doubts(engine: &Engine) {
    let mode = {
        let enforce = &engine.state.borrow().model.config.enforce;
        enforce.doubts().iter().for_each(|doubt| log::warn!("{doubt}"));
        enforce.mode
    };
    if mode != Mode::Off
        && let Err(error) = engine.check_audit_log().await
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
