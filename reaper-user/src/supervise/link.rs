//! The socket between the front and the keeper. Its closing tells the keeper that the front died.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::signals::{self, SignalQueue};

#[derive(Clone, Copy)]
pub enum Message {
    /// To the keeper: the front received this.
    Signalled { signal: i32, source: Source },
    /// To the front: this stopped the command.
    Stopped { signal: i32 },
    /// To the front: the command is no longer stopped.
    Resumed,
    /// To the front: this ended the command.
    Killed { signal: i32 },
}

/// Where a signal for the front came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Other = 0,
    /// A key, such as Ctrl-C.
    Terminal = 1,
    /// The front's own parent, which for a service is its supervisor.
    Parent = 2,
}

pub struct Link {
    socket: UnixStream,
    is_closed: bool,
}

impl Link {
    pub fn pair() -> io::Result<(Self, Self)> {
        let end = |socket: UnixStream| {
            socket.set_nonblocking(true).map(|()| Self { socket, is_closed: false })
        };
        let (one, other) = UnixStream::pair()?;
        Ok((end(one)?, end(other)?))
    }

    /// Drops the message if the other side is dead or a whole socket buffer behind.
    pub fn send(&self, message: Message) {
        let bytes = match message {
            Message::Signalled { signal, source } => [source as u8, signal as u8],
            Message::Stopped { signal } => [3, signal as u8],
            Message::Resumed => [4, 0],
            Message::Killed { signal } => [5, signal as u8],
        };
        let _ = (&self.socket).write(&bytes);
    }

    pub fn receive(&mut self) -> Option<Message> {
        let mut bytes = [0; 2];
        if let Err(error) = self.socket.read_exact(&mut bytes) {
            self.is_closed = error.kind() != ErrorKind::WouldBlock;
            return None;
        }
        let signal = i32::from(bytes[1]);
        Some(match bytes[0] {
            0 => Message::Signalled { signal, source: Source::Other },
            1 => Message::Signalled { signal, source: Source::Terminal },
            2 => Message::Signalled { signal, source: Source::Parent },
            3 => Message::Stopped { signal },
            4 => Message::Resumed,
            _ => Message::Killed { signal },
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn has_news(&self) -> bool {
        signals::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(Duration::ZERO))
    }

    /// Sleeps until there is a message or a signal, or `other` is ready.
    pub fn wait(
        &self,
        queue: &SignalQueue,
        other: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) {
        let socket = (!self.is_closed).then(|| self.socket.as_fd());
        let sources = [Some(queue.as_fd()), socket, other].into_iter().flatten();
        let mut sources: Vec<_> =
            sources.map(|one| PollFd::from_borrowed_fd(one, PollFlags::IN)).collect();
        signals::poll(&mut sources, timeout);
    }
}
