//! The helper process: it shields itself from its caller's fate, then does one job.

use std::io::{self, Write};
use std::thread;

use super::Refusal;
#[cfg(target_arch = "x86_64")]
use super::inject::work;
use super::protocol::{Job, Report};

/// The whole life of the helper. An error means that its reports could not be written.
pub fn serve() -> io::Result<()> {
    let mut unsent = None;
    let end = Job::from_stdin().and_then(|job| work_shielded(&job, &mut unsent));
    unsent.into_iter().chain([Report::End(end)]).try_for_each(|last| report(&last))
}

fn work_shielded(job: &Job, unsent: &mut Option<Report>) -> Result<(), Refusal> {
    block_signals();
    // Out of reach of the terminal, and of a SIGKILL or SIGSTOP to the caller's process group.
    let _ = rustix::process::setsid();
    // The adopter waits whenever the helper waits for a CPU.
    let _ = rustix::process::setpriority_process(None, -20);
    // A tracee that never stopped can be released only by its tracer's exit. With a thread as
    // the tracer, that comes before the last reports, whose write can block.
    thread::scope(|scope| {
        let trace = || work(job, |batch| report(batch).is_ok() && !is_asked_to_stop(), unsent);
        let tracer = thread::Builder::new()
            .spawn_scoped(scope, trace)
            .map_err(|error| Refusal::Failed(format!("cannot start a thread: {error}")))?;
        tracer.join().unwrap_or(Err(Refusal::HelperDied))
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn work(_: &Job, _: impl FnMut(&Report) -> bool, _: &mut Option<Report>) -> Result<(), Refusal> {
    Err(Refusal::UnsupportedArchitecture)
}

fn report(report: &Report) -> io::Result<()> {
    let mut line = serde_json::to_vec(report)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

fn block_signals() {
    // SAFETY: all zeroes is a valid set, it outlives the calls, and no handler is installed.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
        // An inherited SIG_IGN would silence the notice of each ptrace stop.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
}

fn is_asked_to_stop() -> bool {
    // SAFETY: all zeroes is a valid set, and it outlives the calls.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending);
        let requests = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];
        requests.into_iter().any(|signal| libc::sigismember(&pending, signal) == 1)
    }
}
