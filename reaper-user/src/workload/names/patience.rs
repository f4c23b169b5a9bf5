//! A time limit for reads that cannot be cancelled, as on a dead NFS server.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A host root and a path below it.
pub type Place = (PathBuf, PathBuf);

/// Workers that ran out of time: at most one for each configured path and calling thread.
fn overdue() -> MutexGuard<'static, Vec<(Place, JoinHandle<()>)>> {
    static OVERDUE: Mutex<Vec<(Place, JoinHandle<()>)>> = Mutex::new(Vec::new());
    let mut overdue = OVERDUE.lock().unwrap_or_else(PoisonError::into_inner);
    overdue.retain(|(_, worker)| !worker.is_finished());
    overdue
}

/// The result of `work`, unless it takes too long or earlier work on `place` is still stuck.
pub fn within<T: Send + 'static>(
    patience: Duration,
    place: Place,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if overdue().iter().any(|(stuck, _)| *stuck == place) {
        return None;
    }
    let (report, result) = mpsc::channel();
    let worker = thread::Builder::new().name("names".into());
    let worker = worker.spawn(move || drop(report.send(work()))).ok()?;
    let result = result.recv_timeout(patience).ok();
    if result.is_none() {
        log::warn!("{} is slow to read, so names from it will be late", place.1.display());
        overdue().push((place, worker));
    }
    result
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn a_hung_place_is_skipped_until_it_recovers_and_others_are_not() {
        let place = |path: &str| (PathBuf::from("/patience"), PathBuf::from(path));
        let (release, released) = mpsc::channel::<()>();
        let hang = move || released.recv().is_ok();
        assert_eq!(within(Duration::from_millis(10), place("hung"), hang), None);
        assert_eq!(within(LONG, place("hung"), || 1), None);
        assert_eq!(within(LONG, place("well"), || 2), Some(2));

        drop(release);
        let deadline = Instant::now() + LONG;
        while within(LONG, place("hung"), || 3) != Some(3) {
            assert!(Instant::now() < deadline, "the place was never tried again");
            thread::yield_now();
        }
    }
}
