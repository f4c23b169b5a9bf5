//! The last look at a zombie before its adopter is made to wait for it.

use std::io;

use crate::host::collect::Left;
use crate::host::collect::status::Status;
use crate::host::handle::Handle;
use reaper_core::ids::Identity;

pub enum Zombie {
    /// While the handle is not reaped, `ns_pid` means this zombie and no other process.
    Ready {
        handle: Handle,
        ns_pid: u32,
    },
    Done(Result<(), Left>),
}

impl Zombie {
    /// `depth` is how many PID namespaces the adopter's lies below ours.
    pub fn examine(identity: Identity, adopter: u32, depth: usize) -> Self {
        Self::ready(identity, adopter, depth).unwrap_or_else(|why| Self::Done(Err(why)))
    }

    fn ready(identity: Identity, adopter: u32, depth: usize) -> Result<Self, Left> {
        let handle = Handle::open(identity).map_err(unreadable)?.ok_or(Left::Gone)?;
        let status = Status::of(identity.pid);
        if handle.is_reaped() {
            return Err(Left::Gone);
        }
        let status = status.map_err(unreadable)?;
        let number = |field| status.number(field).map_err(unreadable);
        if !status.is_dead() || number("Threads")? != 1 {
            return Err(Left::Alive);
        }
        if number("PPid")? != adopter {
            return Err(Left::OtherParent);
        }
        if number("TracerPid")? != 0 {
            return Err(Left::Traced);
        }
        // To wait4, zero would mean any child in the adopter's process group.
        let ns_pid = status.numbers("NSpid").nth(depth).filter(|&pid| pid != 0);
        let ns_pid = ns_pid.ok_or(Left::Errno(libc::ENODATA))?;
        handle.announce_collecting();
        Ok(Self::Ready { handle, ns_pid })
    }

    pub fn outcome(&self) -> Option<Result<(), Left>> {
        match self {
            Self::Ready { .. } => None,
            Self::Done(outcome) => Some(*outcome),
        }
    }
}

fn unreadable(error: io::Error) -> Left {
    Left::Errno(error.raw_os_error().unwrap_or(libc::EIO))
}
