//! `reaper` with an allocator that aborts while the process whose status file is named by
//! `ADOPTER_STATUS` is being traced.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;

use rustix::fs::{Mode, OFlags};

struct NotWhileAttached;

#[global_allocator]
static ALLOCATOR: NotWhileAttached = NotWhileAttached;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for NotWhileAttached {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_untraced() != Some(true) {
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
    reaper::main()
}
