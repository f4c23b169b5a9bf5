//! Forwards a service's `sd_notify` messages. systemd takes them only from the unit's main process,
//! which is the front.

use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, UCred,
};
use rustix::process::getuid;

use super::process::{Identity, Process};

pub const VARIABLE: &str = "NOTIFY_SOCKET";
/// systemd's own bounds.
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_DESCRIPTORS: usize = 253;
const MAX_AT_ONCE: usize = 64;
const MAX_DEPTH: usize = 64;

pub struct Notifications {
    socket: OwnedFd,
    manager: SocketAddrUnix,
    front: Identity,
}

impl Notifications {
    /// With the value of [`VARIABLE`] for the command. `None` if no manager listens.
    pub fn open(front: Identity) -> io::Result<Option<(Self, OsString)>> {
        let given = std::env::var_os(VARIABLE).unwrap_or_default();
        let manager = match given.as_bytes() {
            [b'@', name @ ..] => SocketAddrUnix::new_abstract_name(name)?,
            path @ [b'/', ..] => SocketAddrUnix::new(OsStr::from_bytes(path))?,
            _ => return Ok(None),
        };
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        net::sockopt::set_socket_passcred(&socket, true)?;
        // The kernel picks an abstract name, which needs no folder that the unit may write to.
        net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
        let own = SocketAddrUnix::try_from(net::getsockname(&socket)?)?;
        let name = [b"@", own.abstract_name().unwrap_or_default()].concat();
        Ok(Some((Self { socket, manager, front }, OsString::from_vec(name))))
    }

    pub fn forward_waiting(&self) {
        (0..MAX_AT_ONCE).find(|_| self.forward_one().is_err());
    }

    fn forward_one(&self) -> io::Result<()> {
        const ROOM: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1));
        let (mut text, mut room) = ([0; MAX_MESSAGE_BYTES], [MaybeUninit::uninit(); ROOM]);
        let mut extras = RecvAncillaryBuffer::new(&mut room);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let length =
            net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut text)], &mut extras, flags)?
                .bytes;
        let (mut is_from_the_job, mut descriptors) = (false, Vec::new());
        for extra in extras.drain() {
            match extra {
                RecvAncillaryMessage::ScmCredentials(sender) => {
                    is_from_the_job = self.is_in_job(sender)
                }
                RecvAncillaryMessage::ScmRights(more) => descriptors.extend(more),
                _ => {}
            }
        }
        if !is_from_the_job {
            return Ok(());
        }
        // The front must stay the main process, or the unit would end before the sweep.
        let lines = text[..length].split_inclusive(|&byte| byte == b'\n');
        let text: Vec<_> =
            lines.filter(|line| !line.starts_with(b"MAINPID")).flatten().copied().collect();
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut extras = SendAncillaryBuffer::new(&mut room);
        if !descriptors.is_empty() {
            extras.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        // If the manager has gone, the command could not have reached it either.
        let _ = net::sendmsg_addr(
            &self.socket,
            &self.manager,
            &[IoSlice::new(&text)],
            &mut extras,
            SendFlags::empty(),
        );
        Ok(())
    }

    /// Any local process can write to an abstract socket.
    fn is_in_job(&self, sender: UCred) -> bool {
        let Some(process) = Process::open(sender.pid.as_raw_pid() as u32) else {
            // It has exited since, as `systemd-notify` does.
            return sender.uid == getuid();
        };
        let upwards = std::iter::successors(Some(process), |one| Process::open(one.parent));
        upwards.take(MAX_DEPTH).any(|one| one.identity == self.front)
    }
}

impl AsFd for Notifications {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
