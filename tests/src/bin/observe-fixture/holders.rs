//! Processes that use up a user's limit, or hold a lock.

use std::fs::File;
use std::net::TcpListener;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::process::{fork, idle, reap, stay, try_fork};

pub fn fill_user_limit(uid: u32) {
    fork(|| {
        setrlimit(Resource::Nproc, Rlimit { current: Some(20), maximum: Some(20) }).unwrap();
        // SAFETY: the call takes no pointer.
        assert_eq!(unsafe { libc::setuid(uid) }, 0);
        while try_fork(idle).is_some() {}
        idle();
    });
    stay();
}

/// A job takes a lock and leaves a server with it. The next job then waits.
pub fn inherit_lock() {
    let take = || {
        let file = File::create("lock").unwrap();
        file.lock().unwrap();
        file
    };
    reap(fork(|| {
        let _held = (take(), TcpListener::bind("127.0.0.1:8000").unwrap());
        fork(idle);
    }));
    fork(|| drop(take()));
    stay();
}
