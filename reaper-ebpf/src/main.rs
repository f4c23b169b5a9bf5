//! reaper's kernel programs. `cargo xtask ebpf` builds them into the committed object.
//!
//! They only report. Every loop has a fixed bound, for Linux 5.10. A function that builds a record
//! is kept out of line where its caller builds another, since the stack has room for only one: new
//! kernels give each function 512 bytes, but older ones give that to a whole chain of calls.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod activity;
mod blank;
mod cgroup;
mod claim;
mod credentials;
mod descriptors;
mod exec;
mod lifecycle;
mod limits;
mod locks;
mod memory;
mod output;
mod pid;
mod scope;
mod signal_rate;
mod signals;
mod snapshot;
mod sockets;
mod stand_in;
mod task;
mod traffic;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can get here.
    loop {}
}
