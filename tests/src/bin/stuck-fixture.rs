//! Processes that are stuck in the kernel, on a file whose server has stopped answering.
//!
//! `serve` mounts that file as `mnt/file`, and makes `serving`. Killing it frees the others.
//! `memory` gets stuck holding its own memory lock, and `exec` in the middle of an exec.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::{MountFlags, mount};

const FILE: &str = "mnt/file";
const PAGE: usize = 4096;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("serve") => serve(),
        Some("memory") => hold_memory_lock(),
        // The kernel closes the file in the exec, and waits for the server to take note.
        Some("exec") => {
            let _file = File::open(FILE).unwrap();
            panic!("{}", Command::new("sleep").arg("600").exec());
        }
        _ => panic!("usage: stuck-fixture serve | memory | exec"),
    }
}

/// The numbers and layouts are those of the kernel's `fuse.h`, in version 7.19.
fn serve() {
    const LOOKUP: u32 = 1;
    const FORGET: u32 = 2;
    const GETATTR: u32 = 3;
    const OPEN: u32 = 14;
    const READ: u32 = 15;
    const FLUSH: u32 = 25;
    const INIT: u32 = 26;
    const INTERRUPT: u32 = 36;
    const DIRECT_IO: u32 = 1;
    let mut device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    fs::create_dir_all("mnt").unwrap();
    let options = CString::new(options).unwrap();
    mount("stuck", "mnt", "fuse", MountFlags::empty(), options.as_c_str()).unwrap();
    fs::write("serving", "").unwrap();
    let mut request = vec![0; 1 << 18];
    while device.read(&mut request).is_ok() {
        let word = |at: usize| u32::from_ne_bytes(request[at..at + 4].try_into().unwrap());
        let (error, body) = match word(4) {
            INIT => (0, vec![7, 19, 0, 0, 0, PAGE as u32]),
            LOOKUP => (0, [&[2, 0, 0, 0, 600, 0, 600, 0, 0, 0][..], &attributes(2)].concat()),
            GETATTR => (0, [&[600, 0, 0, 0][..], &attributes(word(16))].concat()),
            OPEN => (0, vec![0, 0, DIRECT_IO, 0]),
            READ | FLUSH => {
                fs::write("waiting", "").unwrap();
                continue;
            }
            FORGET | INTERRUPT => continue,
            _ => (-libc::ENOSYS, Vec::new()),
        };
        let header = [16 + 4 * body.len() as u32, error as u32, word(8), word(12)];
        let answer: Vec<_> = header.iter().chain(&body).flat_map(|it| it.to_ne_bytes()).collect();
        let _ = device.write(&answer);
    }
}

/// Of the root, which is node 1, or of the file.
fn attributes(node: u32) -> [u32; 22] {
    let mut words = [0; 22];
    words[0] = node;
    words[2] = PAGE as u32;
    words[15] = if node == 1 { 0o40755 } else { 0o100644 };
    words[16] = 1;
    words
}

/// One thread waits for a page of the file. Mapping a file that is open for direct I/O drops its
/// pages, so the other thread waits for that page too, with the lock taken for writing.
fn hold_memory_lock() {
    let file = File::open(FILE).unwrap();
    let map = || {
        let (anywhere, descriptor) = (std::ptr::null_mut(), file.as_raw_fd());
        // SAFETY: the kernel picks an unused address, and nothing here dereferences it.
        unsafe { libc::mmap(anywhere, PAGE, libc::PROT_READ, libc::MAP_PRIVATE, descriptor, 0) }
    };
    let (address, memory) = (map() as u64, File::open("/proc/self/mem").unwrap());
    let _reader = std::thread::spawn(move || memory.read_at(&mut [0], address));
    while !fs::exists("waiting").unwrap() {
        std::thread::yield_now();
    }
    map();
    loop {
        std::thread::park();
    }
}
