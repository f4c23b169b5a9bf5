//! Starts the helper process and gathers its reports.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::protocol::{HELPER_COMMAND, Job, Report};
use super::{Collected, Left, Refusal};
use crate::host::handle::Handle;

/// A helper that reports nothing for this long is left to finish by itself. It is never killed.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

pub fn run_helper(job: &Job, must_stop: impl Fn() -> bool) -> Result<Collected, Refusal> {
    let (mut helper, socket) = start()
        .map_err(|error| Refusal::Failed(format!("cannot start reaper's helper: {error}")))?;
    let mut outcome = Collected::default();
    let pass_on_stop = || {
        if must_stop() {
            // It has not been waited for, so the PID is still its own.
            let _ = kill_process(Pid::from_child(&helper), Signal::TERM);
        }
    };
    outcome.cut_short = match converse(socket, job, &mut outcome, pass_on_stop) {
        Ok(end) => end.err(),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Some(Refusal::HelperStalled),
        Err(_) => Some(Refusal::HelperDied),
    };
    if outcome.cut_short == Some(Refusal::HelperStalled) {
        let _ = thread::Builder::new().spawn(move || helper.wait());
    } else {
        let _ = helper.wait();
    }
    // A helper that died may have collected some that it never reported.
    for &zombie in job.zombies.iter().skip(outcome.collected.len() + outcome.left.len()) {
        let is_gone = matches!(Handle::open(zombie), Ok(None));
        outcome.left.push((zombie.pid, if is_gone { Left::Gone } else { Left::NotReached }));
    }
    Ok(outcome)
}

/// A socket, because unlike a pipe it has timeouts.
fn start() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(SILENCE_LIMIT))?;
    ours.set_write_timeout(Some(SILENCE_LIMIT))?;
    let helper = Command::new("/proc/self/exe")
        .arg0("reaper")
        .arg(HELPER_COMMAND)
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .spawn()?;
    Ok((helper, ours))
}

fn converse(
    mut socket: UnixStream,
    job: &Job,
    outcome: &mut Collected,
    after_each_report: impl Fn(),
) -> io::Result<Result<(), Refusal>> {
    socket.write_all(&serde_json::to_vec(job)?)?;
    socket.shutdown(Shutdown::Write)?;
    let mut zombies = job.zombies.iter();
    for line in BufReader::new(socket).lines() {
        after_each_report();
        let (outcomes, pause) = match serde_json::from_str(&line?)? {
            Report::Batch { outcomes, pause } => (outcomes, pause),
            Report::End(end) => return Ok(end),
        };
        for (result, zombie) in outcomes.into_iter().zip(&mut zombies) {
            match result {
                Ok(()) => outcome.collected.push(zombie.pid),
                Err(why) => outcome.left.push((zombie.pid, why)),
            }
        }
        if let Some(pause) = pause {
            outcome.pauses += 1;
            outcome.longest_pause = outcome.longest_pause.max(pause);
            outcome.total_pause += pause;
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}
