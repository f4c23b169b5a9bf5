//! A program of its own, not a module: the test node's pod sandbox. Like Kubernetes's, it
//! collects what it adopts and ends on SIGTERM.

use std::ffi::c_int;

const SIGTERM: c_int = 15;
const SIGCHLD: c_int = 17;
const WNOHANG: c_int = 1;

// SAFETY: these are libc's signatures, and no argument of these types can make a call unsound.
unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
    safe fn pause() -> c_int;
    safe fn waitpid(pid: c_int, status: Option<&mut c_int>, options: c_int) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
}

extern "C" fn on_signal(number: c_int) {
    if number == SIGTERM {
        _exit(0);
    }
    while waitpid(-1, None, WNOHANG) > 0 {}
}

fn main() {
    for number in [SIGTERM, SIGCHLD] {
        // SAFETY: the handler calls only async-signal-safe functions.
        unsafe { signal(number, on_signal) };
    }
    loop {
        pause();
    }
}
