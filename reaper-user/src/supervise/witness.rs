//! Tells whether a signal went to the caller's whole process group.
//!
//! The command is in that group, so passing such a signal on would deliver it twice, and many
//! programs take a second SIGINT as an order to skip their clean-up. A signal does not say how
//! it was addressed. So an idle member of the group is asked whether it got the signal too.
//! The kernel signals a group's newest member first, and the witness is newer than the front.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::launch::{self, Child};
use super::process::WITNESS;
use super::signals::{self, SignalSet};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it ends and collects the process.
pub struct Witness {
    child: Child,
    socket: UnixStream,
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let (socket, mut questions) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        if let Some(pid) = launch::fork()? {
            return Ok(Self { child: Child::open(pid)?, socket });
        }
        drop(socket);
        let _ = rustix::thread::set_name(WITNESS);
        let mut signal = [0];
        while questions.read_exact(&mut signal).is_ok() {
            let received = SignalSet::of(&[signal[0].into()]).take_pending();
            let _ = questions.write_all(&[received.into()]);
        }
        launch::exit(0)
    }

    /// After an error, later answers may belong to earlier questions.
    pub fn received(&mut self, signal: i32) -> io::Result<bool> {
        let mut answer = [0];
        self.socket.write_all(&[signal as u8])?;
        self.socket.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if signals::send(&self.child.pidfd, libc::SIGKILL).is_ok() {
            let _ = waitid(WaitId::PidFd(self.child.pidfd.as_fd()), WaitIdOptions::EXITED);
        }
    }
}
