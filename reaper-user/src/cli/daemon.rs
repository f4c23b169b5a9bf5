//! `reaper daemon`

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use reaper_core::Setup;
use reaper_core::diagnose::Coverage;
use reaper_core::report::AnsweredBy;
use reaper_core::text::shown_path;
use reaper_core::workload::is_name;
use sd_notify::NotifyState;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use super::options::{Listen, Options};
use crate::daemon::{Engine, Launch};
use crate::host::kernel::{EventSource, Programs, Scope};
use crate::serve::control::Caller;
use crate::serve::metrics::Placement;
use crate::serve::{control, http, socket};

/// Observe in the foreground: serve metrics, log findings and apply the policy
#[derive(clap::Args)]
#[command(
    after_help = "`reaper reload` or SIGHUP reloads the configuration file. SIGTERM and SIGINT end the daemon."
)]
pub struct Args {
    #[command(flatten)]
    listen: Listen,

    /// Reload when the configuration file changes, or a link to it does
    #[arg(long, env = "REAPER_WATCH_CONFIG", value_parser = BoolishValueParser::new())]
    watch_config: bool,

    /// A second socket, for the reaper-kube sidecar. Whoever can enter its folder may read findings and set pods' labels
    #[arg(long, value_name = "PATH", env = "REAPER_KUBE_SOCKET")]
    kube_socket: Option<PathBuf>,

    /// The pod that it runs in, so that alerts can say how to reach it
    #[arg(long, value_name = "NAMESPACE/NAME", env = "REAPER_POD", value_parser = pod)]
    pod: Option<(String, String)>,

    #[command(flatten)]
    options: Options,
}

fn pod(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok((namespace.into(), name.into()))
        }
        _ => Err("write a namespace and a name, like reaper/reaper-x2x9z"),
    }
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

async fn serve(Args { listen, watch_config, kube_socket, pod, options }: &Args) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Handlers run in this order, so the flag is set by the time that the reload clears it.
    let reload_request = Arc::default();
    signal_hook::flag::register(libc::SIGHUP, Arc::clone(&reload_request))?;
    let hang_up = signal(SignalKind::hangup())?;
    let config_file = options.config_file();
    let (config_version, config) = (config_file.version(), config_file.load()?);
    let (mounts, scope) = options.find_cgroups()?;
    let (programs, viewpoint) = Programs::attach(&mounts, scope.as_ref())?;
    let (control, _socket_file) = socket::bind(&options.socket, Caller::Root)?;
    let for_sidecar = kube_socket.as_ref().map(|path| socket::bind(path, Caller::Sidecar));
    let (for_sidecar, _its_file) = for_sidecar.transpose()?.unzip();
    let web = TcpListener::from_std(http::bind(&listen.listen)?)?;
    let placement = Placement { pod: pod.clone(), has_sidecar: kube_socket.is_some() };
    let (address, site) = (web.local_addr()?, Rc::new(http::Site::new(placement)));
    spawn_local(http::serve(site.clone(), web));

    let setup =
        Setup { viewpoint, config, coverage: Coverage::Continuous, role: AnsweredBy::Daemon };
    let source = EventSource::Ebpf(Box::new(programs));
    let state_dir = options.state_dir.clone();
    let engine =
        Engine::start(Launch { source, setup, config_file, state_dir, reload_request }).await?;
    engine.log_config_warnings().await;
    engine.listens_at.set(Some(address));
    site.engine.get_or_init(|| engine.clone());
    spawn_local(keep_reloading(engine.clone(), hang_up));
    if *watch_config {
        spawn_local(engine.clone().watch_config(config_version));
    }
    spawn_local(control::serve(engine.clone(), UnixListener::from_std(control)?, Caller::Root));
    if let Some(listener) = for_sidecar {
        let listener = UnixListener::from_std(listener)?;
        spawn_local(control::serve(engine.clone(), listener, Caller::Sidecar));
    }
    let place = scope.map_or("the whole host".into(), |Scope(mount)| shown_path(&mount.directory));
    log::info!("reaper {} is watching {place}; {}", env!("CARGO_PKG_VERSION"), engine.settings());
    log::info!(
        "ready: metrics at http://{address}/metrics, control socket at {}",
        shown_path(&options.socket)
    );
    // It fails only if the service manager has gone.
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    engine.finish().await;
    log::info!("stopped");
    Ok(())
}

async fn keep_reloading(engine: Rc<Engine>, mut hang_up: Signal) {
    while hang_up.recv().await.is_some() {
        // It has logged any failure.
        let _ = engine.reload().await;
    }
}
