//! The socket between the front and the keeper. Its closing tells the keeper that the front died.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::signals::{self, SignalQueue};

#[derive(Clone, Copy)]
pub enum Message {
    /// To the keeper: the front received this.
    Signalled { signal: i32, typed: bool },
    /// To the front: this stopped the command.
    Stopped { signal: i32 },
    /// To the front: the command is no longer stopped.
    Resumed,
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
            Message::Signalled { signal, typed } => [u8::from(typed), signal as u8],
            Message::Stopped { signal } => [2, signal as u8],
            Message::Resumed => [3, 0],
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
            kind @ (0 | 1) => Message::Signalled { signal, typed: kind == 1 },
            2 => Message::Stopped { signal },
            _ => Message::Resumed,
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn has_news(&self) -> bool {
        signals::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(Duration::ZERO))
    }

    /// Sleeps until there is a message or a signal.
    pub fn wait(&self, queue: &SignalQueue, timeout: Option<Duration>) {
        let mut sources =
            [PollFd::new(queue, PollFlags::IN), PollFd::new(&self.socket, PollFlags::IN)];
        signals::poll(&mut sources[..if self.is_closed { 1 } else { 2 }], timeout);
    }
}
