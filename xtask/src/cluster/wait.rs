//! Waiting for a condition, in a way that Ctrl-C turns into an orderly teardown.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Long enough for a loaded machine; only a failing run waits it out.
const PATIENCE: Duration = Duration::from_secs(180);
/// Most looks start a kubectl, which would otherwise take a core from the cluster.
const PAUSE: Duration = Duration::from_millis(300);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on these signals fail the next wait, so that destructors run.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Calls `look` until it succeeds. If it never does, its last error says why.
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Result<T>) -> Result<T> {
    wait_long_for(Duration::ZERO, what, look)
}

/// The same, for something that takes about `expected` even on an idle machine.
pub fn wait_long_for<T>(
    expected: Duration,
    what: &str,
    mut look: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut last = anyhow!("never looked");
    let outcome = reaper_sandbox::poll(expected + PATIENCE, || {
        if is_interrupted() {
            return Some(Err(anyhow!("interrupted")));
        }
        let found = look().map_err(|error| last = error).ok();
        if found.is_none() {
            std::thread::sleep(PAUSE + expected / 500);
        }
        found.map(Ok)
    });
    outcome.unwrap_or(Err(last)).with_context(|| format!("gave up waiting for {what}"))
}
