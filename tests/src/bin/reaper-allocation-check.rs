//! `reaper` with an allocator that aborts the helper while the process whose status file is named by
//! `ADOPTER_STATUS` is being traced.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags};

/// The helper's caller reads one batch's report during the next batch, and holds nobody up.
static IS_CALLER: AtomicBool = AtomicBool::new(false);

struct NotWhileAttached;

#[global_allocator]
static ALLOCATOR: NotWhileAttached = NotWhileAttached;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for NotWhileAttached {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_CALLER.load(Ordering::Relaxed) && is_untraced() != Some(true) {
            std::process::abort();
        }
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the block came from the same allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn is_untraced() -> Option<bool> {
    // SAFETY: nothing changes the environment, and its values end in a zero byte.
    let path = unsafe { CStr::from_ptr(libc::getenv(c"ADOPTER_STATUS".as_ptr()).as_ref()?) };
    let file = rustix::fs::open(path, OFlags::RDONLY, Mode::empty()).ok()?;
    let mut status = [0; 512];
    rustix::io::read(file, &mut status).ok()?;
    Some(status.split(|&byte| byte == b'\n').any(|line| line == b"TracerPid:\t0"))
}

fn main() -> std::process::ExitCode {
    IS_CALLER.store(std::env::args().any(|one| one == "--call"), Ordering::Relaxed);
    reaper_tests::collect_caller()
}
