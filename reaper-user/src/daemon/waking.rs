//! What the main loop sleeps on: the ring, and the core's next deadline.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use reaper_core::time::Moment;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;
use tokio::task::yield_now;

use crate::host::clock;

/// A descriptor that is never read. Each time that the kernel marks it as readable counts once.
pub struct Bell(AsyncFd<OwnedFd>);

impl Bell {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
        let registered =
            unsafe { AsyncFd::register_with_interest(descriptor, tokio::io::Interest::READABLE) };
        Ok(Self(registered?))
    }

    pub async fn rung(&self) {
        match self.0.readable().await {
            Ok(mut readiness) => readiness.clear_ready(),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }
}

/// tokio's timer would wake the thread twice in a wait of 100 ms, as its wheel has steps of 64 ms.
pub struct Alarm(Bell);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Bell::new(timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?).map(Self)
    }

    /// It can return early, if an earlier wait was given up.
    pub async fn wait_until(&self, deadline: Option<Moment>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        let time = deadline - clock::now();
        // Zero would turn the timer off.
        if time == Duration::ZERO {
            return yield_now().await;
        }
        let it_value = Timespec::try_from(time).expect("a moment holds less than 600 years");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.0.0, TimerfdTimerFlags::empty(), &once)
            .expect("a timer of our own takes any time that a moment can hold");
        self.0.rung().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_alarm_rings_for_each_deadline_in_turn() {
        let alarm = Alarm::new().unwrap();
        for wait in [5, 0, 1, 5].map(Duration::from_millis) {
            let deadline = clock::now() + wait;
            alarm.wait_until(Some(deadline)).await;
            assert!(clock::now() >= deadline);
        }
    }
}
