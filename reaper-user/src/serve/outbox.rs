//! Bounds the memory of answers that wait to be read, and keeps a slow reader from holding up others.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

/// Every client may have one of these under way.
const SMALL_ANSWER_BYTES: usize = 256 << 10;
/// For all larger ones together. One that is larger still has the room to itself.
const ROOM_BYTES: usize = 8 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a reader that takes nothing while others wait for what it holds.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Outbox {
    building: Mutex<()>,
    room: Semaphore,
    waiting: Cell<usize>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { building: <_>::default(), room: Semaphore::new(ROOM_BYTES), waiting: Cell::new(0) }
    }
}

impl Outbox {
    /// Waits for something that a client which does not read can hold, and so puts that on notice.
    pub async fn wait_for<T>(&self, turn: impl Future<Output = T>) -> T {
        self.waiting.update(|waiting| waiting + 1);
        let turn = turn.await;
        self.waiting.update(|waiting| waiting - 1);
        turn
    }

    /// An answer for which there is no room is thrown away, and built again once there is.
    pub async fn send(
        &self,
        stream: &mut (impl AsyncWrite + Unpin),
        has_turn: bool,
        build: impl Fn() -> Result<Vec<u8>>,
    ) -> Result<()> {
        let turn = self.turn_to_build().await;
        let mut answer = build()?;
        drop(turn);
        let size = answer.len().min(ROOM_BYTES) as u32;
        if answer.len() <= SMALL_ANSWER_BYTES {
            return self.write(stream, &answer, has_turn).await;
        }
        let room = match self.room.try_acquire_many(size) {
            Ok(room) => room,
            Err(_) => {
                drop(answer);
                let room = self.wait_for(self.room.acquire_many(size)).await;
                let _turn = self.turn_to_build().await;
                answer = build()?;
                room?
            }
        };
        let written = self.write(stream, &answer, true).await;
        drop((answer, room));
        if self.waiting.get() == 0 {
            crate::allocator::give_back();
        }
        written
    }

    /// The drain and the other clients run between any two.
    async fn turn_to_build(&self) -> impl Sized {
        let turn = self.building.lock().await;
        tokio::task::yield_now().await;
        turn
    }

    pub async fn write(
        &self,
        stream: &mut (impl AsyncWrite + Unpin),
        mut bytes: &[u8],
        has_turn: bool,
    ) -> Result<()> {
        let deadline = Instant::now() + WRITE_TIMEOUT;
        while !bytes.is_empty() {
            ensure!(Instant::now() < deadline, "the client reads too slowly");
            match timeout(STALL_TIMEOUT, stream.write(bytes)).await {
                Ok(written) => bytes = &bytes[written?..],
                Err(_) => {
                    ensure!(!has_turn || self.waiting.get() == 0, "the client does not read")
                }
            }
        }
        Ok(())
    }
}
